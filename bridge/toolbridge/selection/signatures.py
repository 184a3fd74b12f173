"""How a tool is described in text: as a one-line signature, or in full."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from toolbridge.core import schemas
from toolbridge.core.json import Json, to_text
from toolbridge.core.tools import Tool
from toolbridge.selection import prose
from toolbridge.selection.notation import Notation, return_type


class Detail(Enum):
    """How much a model is told of a tool. Each level has all that a valid call needs."""

    BARE = auto()
    """The name, the arguments and the return type."""
    BRIEF = auto()
    """Also a few words on what it does."""
    LIKELY = auto()
    """Also the choices and fields of optional arguments, and what is said of each argument's format."""
    FULL = auto()
    """The whole definition, as JSON."""


class _Room(NamedTuple):
    """Characters for each part of a signature."""

    notation: Notation
    returns: int
    summary: int
    formats: int = 0


_ALL_RETURN_TYPES = 2000
_TERSE = Notation(optional_room=40, nested_optionals=False)
_ROOM = {
    Detail.BARE: _Room(_TERSE, returns=160, summary=0),
    Detail.BRIEF: _Room(_TERSE, returns=160, summary=70),
    Detail.LIKELY: _Room(Notation(optional_room=240, has_notes=True), returns=500, summary=160, formats=280),
}


@lru_cache(maxsize=4096)
def signature(tool: Tool, detail: Detail = Detail.BRIEF, gist: str = "") -> str:
    """`name(required, optional?: type) -> returned What it does`.

    `gist` is the description without what the other tools of its server repeat.
    """
    if detail is Detail.FULL:
        return describe(tool)
    room = _ROOM[detail]
    schema = parameters(tool)
    parts = [tool.name + room.notation.arguments(schema)]
    if returned := _output_schema(tool):
        parts += ["->", return_type(schemas.inline_references(returned), room.returns)]
    summary = prose.summary(tool.description, gist)
    if room.summary and (room.formats or not prose.only_repeats(summary, tool.name)):
        parts.append(prose.shorten(summary, room.summary))
    if room.formats:
        formats = [
            each for each in prose.on_format(tool.description, schema["properties"]) if each != summary
        ]
        parts.append(prose.shorten(" ".join(formats), room.formats))
    return prose.escape(" ".join(parts))


def return_types(tools: Iterable[Tool]) -> str:
    """What a script must know of tools that have function definitions, which have no place for it."""
    by_type: dict[str, list[str]] = {}
    for tool in tools:
        if returned := _output_schema(tool):
            shape = return_type(schemas.inline_references(returned), _ROOM[Detail.BARE].returns)
            by_type.setdefault(shape, []).append(tool.name)
    lines = [prose.escape(f"{', '.join(names)} -> {shape}") for shape, names in by_type.items()]
    sizes = accumulate(map(len, lines))
    kept = [line for line, size in zip(lines, sizes, strict=True) if size <= _ALL_RETURN_TYPES]
    return f"Structured results: {'; '.join(kept)}" if kept else ""


def has_formats(tool: Tool) -> bool:
    """Whether a tool says something of its arguments' formats, which a brief signature leaves out."""
    schema, notation = parameters(tool), _ROOM[Detail.LIKELY].notation
    is_in_schema = notation.arguments(schema) != replace(notation, has_notes=False).arguments(schema)
    return is_in_schema or bool(prose.on_format(tool.description, schema["properties"]))


def describe(tool: Tool) -> str:
    """A tool's full definition as one line of JSON, with its references inlined."""
    definition = {"name": tool.name, "description": tool.description, "parameters": parameters(tool)}
    if returned := _output_schema(tool):
        definition["returns"] = return_type(schemas.inline_references(returned), _ROOM[Detail.LIKELY].returns)
    # The same JSON value, but unable to close the element that holds it.
    return to_text(definition).replace("</", "<\\/")


def parameters(tool: Tool) -> Json:
    return schemas.inline_references(tool.definition["function"]["parameters"])


def _output_schema(tool: Tool) -> Json | None:
    schema = tool.listing.get("outputSchema")
    return schema if isinstance(schema, dict) else None
