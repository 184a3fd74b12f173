"""Cache markers, which say where a prefix that is worth caching ends. No I/O.

Anthropic's is `cache_control`, and OpenAI's `prompt_cache_breakpoint`. Converters carry either as it is spelt, and
`respelled` then makes it the upstream's. The other functions add the bridge's own.
"""

from collections.abc import Iterator, Sequence

from toolbridge.core.json import Json
from toolbridge.dialects.common import (
    SYSTEM_ROLES,
    as_object,
    is_plain,
    objects_in,
    parts_of,
    picked,
    text_part,
    without,
)
from toolbridge.profiles.providers import Profile

CONTROL = "cache_control"
BREAKPOINT = "prompt_cache_breakpoint"
MARKERS = (CONTROL, BREAKPOINT)

_PLAIN = {CONTROL: {"type": "ephemeral"}, BREAKPOINT: {"mode": "explicit"}}
_MAX_CONTROLS = 4
_UNMARKABLE = ("thinking", "redacted_thinking")


def marker_of(*holders: Json) -> Json:
    """The last marker that any of these parts or messages has, as a field to add to another."""
    return next((found for holder in reversed(holders) if (found := picked(holder, *MARKERS))), {})


def joined_between_markers(texts: Sequence[Json]) -> str | list[Json]:
    """Text parts as one string, or else as one part for each stretch that a marker ends."""
    stretches: list[list[Json]] = [[]]
    for part in texts:
        stretches[-1].append(part)
        if marker_of(part):
            stretches.append([])
    parts = [text_part("\n\n".join(p["text"] for p in run)) | marker_of(*run) for run in stretches if run]
    return parts if len(stretches) > 1 else "".join(part["text"] for part in parts)


def lifted(message: Json) -> Json:
    """A chat message whose text ends at a marker, with that marker on the message itself.

    Clients move their markers on with each turn. This way the content is the same with the marker and without.
    """
    content = message["content"]
    if not isinstance(content, list) or not content or any(part["type"] != "text" for part in content):
        return message
    rest = joined_between_markers([*content[:-1], without(content[-1], *MARKERS)])
    return message | {"content": rest} | marker_of(content[-1])


def respelled(items: Sequence[Json], spelling: dict[str, str], text_kind: str) -> list[Json]:
    """A translated history with each marker on a part, named as `spelling` says. One that it lacks is left out."""

    def spelt(holder: Json, role: object) -> Json:
        # OpenAI takes no breakpoint on the model's own words.
        return {
            new: marker if new == old else _PLAIN[new]
            for old, marker in marker_of(holder).items()
            if (new := spelling.get(old)) and (new, role) != (BREAKPOINT, "assistant")
        }

    def rewritten(item: Json) -> Json:
        field, role = "output" if "output" in item else "content", item.get("role")
        content = item.get(field)
        if is_plain(item) or not marker_of(item, *objects_in(content)):
            return item
        parts = [without(part, *MARKERS) | spelt(part, role) for part in parts_of(content, text_kind)]
        item, ending = without(item, *MARKERS), spelt(item, role)
        if not parts:
            return item
        parts[-1] |= ending
        is_bare_text = all(part["type"] == text_kind for part in parts) and not marker_of(*parts)
        return item | {field: joined_between_markers(parts) if is_bare_text else parts}

    written = [*map(rewritten, items)]
    return _within_limit(written) if spelling.get(BREAKPOINT) == CONTROL else written


def _within_limit(items: list[Json]) -> list[Json]:
    """OpenAI takes many more markers than Anthropic. The first is shared most widely, and the latest reach furthest."""
    marked_parts = [
        part
        for item in items
        if type(item.get("content")) is list
        for part in item["content"]
        if CONTROL in part
    ]
    if not (extra := {id(part) for part in marked_parts[1 : 1 - _MAX_CONTROLS]}):
        return items
    return [
        item
        | {"content": [without(part, CONTROL) if id(part) in extra else part for part in item["content"]]}
        if isinstance(item.get("content"), list)
        else item
        for item in items
    ]


def wants_breakpoint(fields: Json, profile: Profile) -> bool:
    """In explicit mode a client has chosen every write that it pays for."""
    is_explicit = as_object(fields.get("prompt_cache_options")).get("mode") == "explicit"
    return bool(profile.cache_breakpoints) and "tools" in fields and not is_explicit


def with_breakpoint(items: list[Json], text_kind: str) -> list[Json]:
    """`items` with a breakpoint after the system text, and so after the tools.

    OpenAI itself writes only the end of a request, which no other conversation shares.
    """
    for index in reversed(range(opening_length(items))):
        if parts := parts_of(items[index].get("content"), text_kind):
            ending = {BREAKPOINT: _PLAIN[BREAKPOINT]} | parts[-1]
            return [*items[:index], items[index] | {"content": [*parts[:-1], ending]}, *items[index + 1 :]]
    return items


def opening_length(items: Sequence[Json]) -> int:
    """How many system messages a history opens with."""
    return next((i for i, item in enumerate(items) if item.get("role") not in SYSTEM_ROLES), len(items))


def with_controls_in_chat(body: Json) -> Json:
    """`with_controls` for Claude behind a chat gateway. Gateways read markers on parts, and few anywhere else."""
    # Always parts: a string would turn into one when it took a marker, and back when the marker moved on.
    messages = [
        m if m["role"] == "assistant" or not m.get("content") else m | {"content": parts_of(m["content"])}
        for m in body["messages"]
    ]
    runs = [objects_in(message.get("content")) for message in messages]
    # Gateways also take a marker on a whole message or a call.
    elsewhere = [
        (index, marker)
        for index, message in enumerate(messages)
        for marker in markers_in([picked(message, CONTROL), *objects_in(message.get("tool_calls"))])
    ]
    tools = objects_in(body.get("tools"))
    elsewhere += [
        (-1, marker) for marker in markers_in([*tools, *(as_object(t.get("function")) for t in tools)])
    ]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    places = [len(runs) - 1, opening_length(messages) - 1, *(index - 1 for index in replies[-1:])]
    places = [place for place in places if place >= 0 and CONTROL not in messages[place]]
    marked_runs = with_controls(runs, places, body.get(CONTROL), elsewhere)
    changed = zip(messages, runs, marked_runs, strict=True)
    return body | {"messages": [m if old is new else m | {"content": new} for m, old, new in changed]}


def with_controls(
    runs: Sequence[list[Json]],
    places: Sequence[int],
    automatic: object,
    elsewhere: Sequence[tuple[int, Json]] = (),
) -> list[list[Json]]:
    """`runs` of blocks, in the order of the prefix, with a marker ending each of `places` that there is room for.

    `automatic` is the request's own `cache_control`, which marks the end. `elsewhere` has the client's markers that are
    on no block, each with the index of its run.
    """
    found = [
        (index, marker)
        for index, run in enumerate(runs)
        for block in run
        if CONTROL in block or "content" in block
        for marker in markers_in([block])
    ]
    found += elsewhere
    if automatic:
        found.append((len(runs) - 1, as_object(automatic)))
        places = [place for place in places if place != len(runs) - 1]
    # A short-lived marker may not come before a long-lived one.
    earliest = max((index for index, marker in found if marker.get("ttl") == "1h"), default=-1)
    written, room = list(runs), _MAX_CONTROLS - len(found)
    for index in dict.fromkeys(places):
        if room > 0 and index > earliest and (run := marked(written[index])):
            written[index], room = run, room - 1
    return written


def markers_in(blocks: Sequence[Json]) -> Iterator[Json]:
    for block in blocks:
        if block.get(CONTROL):
            yield as_object(block[CONTROL])
        if isinstance(block.get("content"), list):
            yield from markers_in(objects_in(block["content"]))


def marked(blocks: Sequence[Json], marker: Json | None = None) -> list[Json] | None:
    """`blocks` with a marker on the last that can hold one, or None if there is none or it has one."""
    for index in reversed(range(len(blocks))):
        block = blocks[index]
        if block.get(CONTROL):
            break
        if block.get("type") not in _UNMARKABLE and not block.get("defer_loading"):
            return [*blocks[:index], block | {CONTROL: marker or _PLAIN[CONTROL]}, *blocks[index + 1 :]]
    return None
