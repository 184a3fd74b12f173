"""Places cache markers, of which a request may have four, the client's included."""

from collections.abc import Iterator, Sequence

from toolbridge.core.json import Json
from toolbridge.dialects.common import as_object, objects_in
from toolbridge.dialects.messages.replies import THINKING

_MAX_MARKERS = 4


def with_markers(body: Json) -> Json:
    """`body`, whose content is all in blocks, with a marker at each of the best places that there is room for."""
    messages = body["messages"]
    # In the order of the provider's prefix.
    runs = [body.get("tools") or [], body.get("system") or [], *(message["content"] for message in messages)]
    found = [
        (index, marker)
        for index, run in enumerate(runs)
        for block in run
        if "cache_control" in block or "content" in block
        for marker in markers_in([block])
    ]
    if automatic := body.get("cache_control"):
        found.append((len(runs) - 1, as_object(automatic)))
    # A short-lived marker may not come before a long-lived one.
    earliest = max((index for index, marker in found if marker.get("ttl") == "1h"), default=-1)
    replies = [index for index, message in enumerate(messages, 2) if message["role"] == "assistant"]
    # The end; what other conversations share; where the request before ended, as a marker looks back only
    # 20 blocks; and the tools alone, for when the system text changes.
    places = [len(runs) - 1, 1, *(index - 1 for index in replies[-1:]), 0]
    room = _MAX_MARKERS - len(found)
    for index in dict.fromkeys(places[1:] if automatic else places):
        if room > 0 and index > earliest and (run := marked(runs[index])):
            runs[index], room = run, room - 1
    tools, system, *contents = runs
    changed = [
        m if m["content"] is new else m | {"content": new} for m, new in zip(messages, contents, strict=True)
    ]
    return (
        body
        | {"messages": changed}
        | {name: run for name, run in (("tools", tools), ("system", system)) if run}
    )


def markers_in(blocks: Sequence[Json]) -> Iterator[Json]:
    for block in blocks:
        if block.get("cache_control"):
            yield as_object(block["cache_control"])
        if isinstance(block.get("content"), list):
            yield from markers_in(objects_in(block["content"]))


def marked(blocks: Sequence[Json], marker: Json | None = None) -> list[Json] | None:
    """`blocks` with a marker on the last that can hold one, or None if there is none or it has one."""
    for index in reversed(range(len(blocks))):
        block = blocks[index]
        if block.get("cache_control"):
            break
        if block.get("type") not in THINKING and not block.get("defer_loading"):
            return [
                *blocks[:index],
                block | {"cache_control": marker or {"type": "ephemeral"}},
                *blocks[index + 1 :],
            ]
    return None
