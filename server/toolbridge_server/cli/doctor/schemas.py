"""What is wrong with a tool's input schema, or would be to a provider."""

import re
from collections.abc import Iterator

import jsonschema_rs

from toolbridge.core import schemas
from toolbridge.core.json import Json
from toolbridge.core.tools import Tool
from toolbridge.profiles.providers import Profile, profile_for

_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "enum", "not")
# Checked whatever the upstream, as an IDE may take the schema to Anthropic.
_PROPERTY_NAME = profile_for(api="messages").property_name or ".*"
# Leaving these out loses nothing that a model needs, and a `$ref` is expanded first.
_HARMLESS = {"$schema", "$id", "$comment", "$ref", "$defs", "definitions", "title", "additionalProperties"}


def schema_faults(tool: Tool) -> Iterator[tuple[str, str]]:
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


def refused_keywords(tool: Tool, profile: Profile) -> set[str]:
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
