"""Reviews the catalogue: what makes a tool hard to find, costly to send, or unacceptable to a provider."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import jsonschema_rs

from toolbridge.config import Config
from toolbridge.core import schemas
from toolbridge.core.json import Json, count_tokens
from toolbridge.core.tools import Catalogue, Tool
from toolbridge.policy.access import is_asked_for, needs_admin, needs_approval
from toolbridge.profiles.providers import Profile, profile_for
from toolbridge.selection.ranking.terms import terms
from toolbridge_server.cli.doctor.findings import Finding
from toolbridge_server.cli.doctor.likeness import Embed, look_alikes
from toolbridge_server.cli.wording import counted, listed

_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "enum", "not")
# Checked whatever the upstream, as an IDE may take the schema to Anthropic.
_PROPERTY_NAME = profile_for(api="messages").property_name or ".*"
# Leaving these out loses nothing that a model needs, and a `$ref` is expanded first.
_HARMLESS = {"$schema", "$id", "$comment", "$ref", "$defs", "definitions", "title", "additionalProperties"}

_BLOATED_TOKENS = 300
_COSTLIEST = 5


def review(
    tools: Catalogue, config: Config, profiles: Mapping[str, Profile], embed: Embed | None
) -> Iterator[Finding]:
    if not tools:
        return
    everything = list(tools.values())
    yield from _look_alikes(everything, embed)
    by_server = defaultdict(list)
    for tool in everything:
        by_server[tool.server].append(tool)
    for check in (_descriptions, _schemas):
        for own in by_server.values():
            yield from check(own)
    for upstream, profile in profiles.items():
        yield from _keywords(everything, upstream, profile)
    for own in by_server.values():
        yield from _annotations(own, config)
    yield _costs(tools, config)


def _look_alikes(tools: Sequence[Tool], embed: Embed | None) -> Iterator[Finding]:
    for group in look_alikes(tools, embed):
        spare = max(group, key=lambda tool: tool.tokens)
        fix = f'Say when to use which in "tool_descriptions", or hide one: {_hiding(spare)}.'
        yield Finding("warning", "look_alike", f"{listed(_names(group))} look alike.", fix, _names(group))


def _descriptions(tools: Sequence[Tool]) -> Iterator[Finding]:
    """For the tools of one server."""
    if missing := [tool for tool in tools if not tool.description]:
        message = f"No description, so found by name alone: {listed(_names(missing))}."
        yield Finding(
            "warning", "missing_description", message, f"Write one: {_wording(missing[0])}.", _names(missing)
        )
    if hollow := [tool for tool in tools if _only_repeats_name(tool)]:
        message = f"A description that only repeats the name: {listed(_names(hollow))}."
        fix = f"Add the words that a user would ask in: {_wording(hollow[0])}."
        yield Finding("note", "thin_description", message, fix, _names(hollow))
    sizes = {tool: size for tool in tools if (size := count_tokens(tool.description)) > _BLOATED_TOKENS}
    if bloated := sorted(sizes, key=sizes.__getitem__, reverse=True):
        shown = listed(f"{tool.name} ({sizes[tool]:,})" for tool in bloated)
        message = f"A description of over {_BLOATED_TOKENS} tokens: {shown}."
        fix = f"Write a shorter one: {_wording(bloated[0])}."
        yield Finding("warning", "bloated_description", message, fix, _names(bloated))


def _only_repeats_name(tool: Tool) -> bool:
    said = set(terms(tool.description[:200]))
    return 0 < len(said) <= 2 and said <= {*terms(tool.tool), *terms(tool.server), "tool"}


def _schemas(tools: Sequence[Tool]) -> Iterator[Finding]:
    """For the tools of one server."""
    faults: defaultdict[str, dict[Tool, str]] = defaultdict(dict)
    for tool in tools:
        for fault, place in _schema_faults(tool):
            faults[fault].setdefault(tool, place[:80])
    for fault, places in faults.items():
        shown = listed(f"{tool.name} ({place})" if place else tool.name for tool, place in places.items())
        fix = (
            "The sidecar sends a mended copy, which may say less. "
            f"Ask the server's author to correct it, or hide the tool: {_hiding(next(iter(places)))}."
        )
        yield Finding("warning", "schema", f"The schema of {shown}: {fault}.", fix, _names(list(places)))


def _keywords(tools: Sequence[Tool], upstream: str, profile: Profile) -> Iterator[Finding]:
    if refused := {tool: used for tool in tools if (used := _refused_keywords(tool, profile))}:
        names, keywords = _names(list(refused)), listed(sorted(set().union(*refused.values())))
        message = f"Upstream {upstream} refuses {keywords} in a schema, so it gets a looser one for {listed(names)}."
        fix = 'Arguments are still checked in full. If the model gets one wrong, give the rule in "tool_descriptions".'
        yield Finding("note", "schema_keywords", message, fix, names)


def _annotations(tools: Sequence[Tool], config: Config) -> Iterator[Finding]:
    """For the tools of one server."""
    held = [
        tool
        for tool in tools
        if not tool.listing.get("annotations")
        and needs_approval(config.policy, tool)
        and not is_asked_for(config.policy, tool)
        and not needs_admin(config.policy, tool)
    ]
    if held:
        message = f"Held for approval, as the server does not say what they change: {listed(_names(held))}."
        # No example: only the user can tell which are safe, and an example gets pasted.
        fix = 'Add those that are safe to run without asking to "allow" in "policy".'
        yield Finding("note", "unannotated", message, fix, _names(held))


def _costs(tools: Catalogue, config: Config) -> Finding:
    costliest = sorted(tools.values(), key=lambda tool: -tool.tokens)[:_COSTLIEST]
    budget = config.selection.budget_tokens
    message = (
        f"Sending {counted(len(tools), 'tool')} would take about {tools.tokens:,} tokens; "
        f"the budget for a turn is {budget:,}. The costliest:"
    )
    table = "\n".join(f"{tool.tokens:6,}  {tool.name}" for tool in costliest)
    if tools.tokens <= budget:
        return Finding("ok", "costliest", message, None, _names(costliest), table)
    fix = f"Hide any that you never use: {_hiding(costliest[0])}."
    return Finding("note", "costliest", message, fix, _names(costliest), table)


def _names(tools: Sequence[Tool]) -> list[str]:
    return [tool.name for tool in tools]


def _hiding(tool: Tool) -> str:
    return f'add "exclude_tools": {json.dumps([tool.tool])} to the entry of {tool.server}'


def _wording(tool: Tool) -> str:
    return f'add "tool_descriptions": {json.dumps({tool.tool: "..."})} to the entry of {tool.server}'


def _schema_faults(tool: Tool) -> Iterator[tuple[str, str]]:
    """Each kind of fault, with where it is."""
    root = tool.input_schema
    if root.get("type") != "object":
        yield "its root is not of type object, which every provider demands", ""
    for keyword in _REFUSED_AT_ROOT:
        if keyword in root:
            yield "it has a choice of schemas at its root, which OpenAI and Anthropic refuse", keyword
    try:
        jsonschema_rs.meta.validate({key: value for key, value in root.items() if key != "$schema"})
    except jsonschema_rs.ValidationError as error:
        yield (
            "it is not valid JSON Schema 2020-12, which providers check",
            "/".join(map(str, error.instance_path)),
        )
    for node in _nodes(root):
        reference, properties = node.get("$ref"), node.get("properties")
        if isinstance(reference, str) and schemas.resolve(root, reference) is None:
            yield "it has a $ref that leads outside the schema or nowhere", reference
        for name, child in properties.items() if isinstance(properties, dict) else ():
            if not re.fullmatch(_PROPERTY_NAME, name):
                yield "it has a property name that Anthropic refuses", name
            if any(map(_is_bare_array, _forms(child))):
                yield 'it has an array with no "items", which OpenAI and Gemini refuse', name


def _refused_keywords(tool: Tool, profile: Profile) -> set[str]:
    """What the schema says that one provider will not take."""
    if profile.schema_keywords is None and not profile.drop_keywords:
        return set()
    used = {keyword for node in _nodes(tool.input_schema) for keyword in node} - _HARMLESS
    return used.intersection(profile.drop_keywords) | used.difference(profile.schema_keywords or used)


def _nodes(root: Json) -> list[Json]:
    nodes = [root]

    def queue(child: Json) -> Json:
        nodes.append(child)
        return child

    for node in nodes:
        schemas.map_children(node, queue)
    return nodes


def _forms(schema: object) -> list[Json]:
    """A property's schema and those within it, short of its own properties, which are judged by their names."""
    return _nodes({k: v for k, v in schema.items() if k != "properties"}) if isinstance(schema, dict) else []


def _is_bare_array(node: Json) -> bool:
    kind = node.get("type")
    return "array" in (kind if isinstance(kind, list) else [kind]) and "items" not in node
