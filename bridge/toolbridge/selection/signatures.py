"""How a tool is described in text: as a one-line signature, or in full."""

import re
from functools import lru_cache
from typing import Any

from toolbridge.core import schemas
from toolbridge.core.json import Json, to_text
from toolbridge.core.tools import Tool

_MAX_SUMMARY = 90
_MAX_PARAMETERS = 64
_MAX_NAME = 64
_MAX_CHOICES = 60

_SHORT_TYPES = {"integer": "int", "number": "num", "boolean": "bool", "object": "{}", "null": "null"}
_PLAIN_WORD = re.compile(r"[\w.$@/+-]+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])")


@lru_cache(maxsize=4096)
def signature(tool: Tool, description: str | None = None) -> str:
    """`name(required, optional?: type) What it does`. A parameter with no type is a string."""
    schema = parameters(tool)
    required = schema.get("required")
    properties = list(schema["properties"].items())
    listed = [
        _quoted(name) + ("" if isinstance(required, list) and name in required else "?") + _annotation(child)
        for name, child in properties[:_MAX_PARAMETERS]
    ]
    if len(properties) > _MAX_PARAMETERS:
        listed.append("…")
    prose = tool.description if description is None else description
    summary = shorten(_SENTENCE_END.split(prose, maxsplit=1)[0], _MAX_SUMMARY)
    return escape(f"{tool.name}({', '.join(listed)}) {summary}").strip()


def describe(tool: Tool) -> str:
    """A tool's full definition as one line of JSON, with its references inlined."""
    text = to_text({"name": tool.name, "description": tool.description, "parameters": parameters(tool)})
    # The same JSON value, but unable to close the element that holds it.
    return text.replace("</", "<\\/")


def parameters(tool: Tool) -> Json:
    return schemas.inline_references(tool.definition["function"]["parameters"])


def escape(text: str) -> str:
    """`text` as one visible line that can neither open nor close an element."""
    visible = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(visible.replace("<", "‹").replace(">", "›").split())


def shorten(text: str, limit: int) -> str:
    text = " ".join(text[: limit * 4].split())
    return text if len(text) <= limit else text[:limit].rsplit(" ", 1)[0] + "…"


def _quoted(value: object) -> str:
    if isinstance(value, str):
        value = value[:_MAX_NAME]
        if _PLAIN_WORD.fullmatch(value):
            return value
    return to_text(value)


def _annotation(schema: object) -> str:
    kind = _type_of(schema)
    return "" if kind == "str" else f": {kind}"


def _type_of(schema: Any, depth: int = 0) -> str:
    if depth > 2:
        return "any"
    match schema:
        case {"enum": [_, *_] as values} if len(choices := "|".join(map(_quoted, values))) <= _MAX_CHOICES:
            return choices
        case {"type": "string"}:
            return "str"
        case {"type": "array"}:
            return f"[{_type_of(schema.get('items'), depth + 1)}]"
        case {"type": "object", "properties": dict(fields)} if (
            len(names := ", ".join(map(_quoted, fields))) <= _MAX_CHOICES
        ):
            return f"{{{names}}}"
        case {"type": str(kind)}:
            return _SHORT_TYPES.get(kind, "any")
        case {"type": list(kinds)}:
            return _type_of({"anyOf": [{**schema, "type": kind} for kind in kinds]}, depth)
        case {"anyOf": list(options)} | {"oneOf": list(options)} | {"allOf": [_] as options}:
            kinds = list(dict.fromkeys(_type_of(option, depth + 1) for option in options[:4]))
            return "|".join(kind for kind in kinds if kind != "null") or "any"
    return "any"
