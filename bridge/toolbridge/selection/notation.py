"""Writes a JSON Schema as a short type, such as `[{path, mode?: r|w}]`. A field with no type is a string."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from toolbridge.core.json import Json, to_text
from toolbridge.selection import prose

# These bound what a hostile or generated schema costs. A call that lacks what they cut gets the whole schema back.
_MAX_LITERAL = 4000
"""Characters of one name or value, and of all the values of an enum."""
_MAX_OPTIONAL_FIELDS = 64
_MAX_NOTE = 160
_MAX_RETURNED_DEPTH = 6

_SHORT_TYPES = {"string": "str", "integer": "int", "number": "num", "boolean": "bool", "null": "null"}
_RESERVED = ("true", "false", "any", *_SHORT_TYPES.values())
_NUMBER = re.compile(r"[-+]?[\d.]+")
_PLAIN_WORD = re.compile(r"[\w.$@/+-]+")


@dataclass(frozen=True)
class Notation:
    """How much is said of a schema. What is required is always said whole, at any depth."""

    optional_room: int
    """The most characters for the type of an optional field. A longer one is cut to its kind."""
    has_notes: bool = False
    """Add what the schema says of each value's format."""
    nested_optionals: bool = True
    """If false, the optional fields of a nested object are a mere `…`."""
    max_depth: int = 32

    def fields(self, schema: Json, depth: int = 0) -> str:
        """`required, optional?: type`, for an object schema."""
        properties, required = _members(schema)
        optional = [name for name in properties if name not in required]
        is_named = self.nested_optionals or not depth or not required
        left_out = set(optional[_MAX_OPTIONAL_FIELDS if is_named else 0 :])
        said = [
            self._field(name, child, name in required, depth)
            for name, child in properties.items()
            if name not in left_out
        ]
        return ", ".join([*said, "…"] if left_out else said)

    def type_of(self, schema: Any, depth: int = 0) -> str:
        if depth >= self.max_depth:
            return _kind_of(schema)
        match schema:
            case {"const": value} | {"enum": [value]}:
                return _literal(value)
            case {"enum": [_, *_] as values}:
                return _choices(values)
            case {"allOf": list()}:
                return self.type_of(_merged(schema), depth)
            case {"type": list(kinds)}:
                return _union(self.type_of(schema | {"type": kind}, depth) for kind in _known(kinds))
            case dict() if schema.get("type", "object") == "object" and _members(schema)[0]:
                return f"{{{self.fields(schema, depth + 1)}}}{self._also(schema, depth)}"
            case dict() if options := _options(schema):
                shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
                return _union(self.type_of(shared | option, depth) for option in options)
            case {"type": "array"}:
                items = schema.get("prefixItems") or schema.get("items")
                places = items if isinstance(items, list) else [items]
                return f"[{', '.join(self.type_of(item, depth + 1) for item in places)}]"
            case {"type": "object", "additionalProperties": dict(values)} if values:
                return f"{{*: {self.type_of(values, depth + 1)}}}"
        return _kind_of(schema)

    def arguments(self, schema: Json) -> str:
        """A tool's input schema, in brackets."""
        schema = _merged(schema)
        return f"({self.fields(schema)}){self._also(schema, 0)}"

    def _also(self, schema: Json, depth: int) -> str:
        """The alternatives of which an object must match one, besides having its own fields."""
        either = _union(self.type_of(option, depth) for option in _options(schema))
        return "" if either in ("any", "{}") else f" & ({either})"

    def _field(self, name: str, schema: Any, is_required: bool, depth: int) -> str:
        kind = (self if is_required else replace(self, has_notes=False)).type_of(schema, depth)
        if not is_required and len(kind) > self.optional_room:
            kind = _kind_of(schema)
        note = _note(schema) if self.has_notes else ""
        return (
            _word(name)
            + ("" if is_required else "?")
            + ("" if kind == "str" else f": {kind}")
            + (f" /* {note} */" if note else "")
        )


def return_type(schema: Json, room: int) -> str:
    """An output schema, to the greatest depth that fits in `room` characters."""
    for depth in range(_MAX_RETURNED_DEPTH, 0, -1):
        if len(text := Notation(optional_room=room, max_depth=depth).type_of(schema)) <= room:
            return text
    return text[:room].rpartition(", ")[0] + ", …}" if text.startswith("{") and ", " in text[:room] else "any"


def _kind_of(schema: Any) -> str:
    """A type with nothing of what is inside it."""
    match schema:
        case {"type": "array"}:
            return f"[{_kind_of(schema.get('items'))}]"
        case {"type": "object"} | {"properties": dict()}:
            return "{}"
        case {"type": str(kind)}:
            return _SHORT_TYPES.get(kind, "any")
        case {"type": list(kinds)}:
            return _union(_kind_of(schema | {"type": kind}) for kind in _known(kinds))
        case {"anyOf": list(options)} | {"oneOf": list(options)} | {"allOf": list(options)}:
            return _union(map(_kind_of, options))
        case {"enum": [str(), *_]} | {"const": str()}:
            return "str"
    return "any"


def _members(schema: Json) -> tuple[Json, set[str]]:
    """An object's fields, and which are required. A field may be required without being described."""
    properties, listed = schema.get("properties"), schema.get("required")
    required = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    described = properties if isinstance(properties, dict) else {}
    return described | {name: {} for name in required if name not in described}, set(required)


def _merged(schema: Json) -> Json:
    """`schema` with the parts of its `allOf` laid over one another."""
    parts = schema.get("allOf")
    whole = {key: value for key, value in schema.items() if key != "allOf"}
    for part in parts if isinstance(parts, list) else ():
        if isinstance(part, dict):
            part = _merged(part)
            (ours, we_need), (theirs, they_need) = _members(whole), _members(part)
            whole |= part
            if ours or theirs:
                fields = ours | {name: child or ours.get(name, child) for name, child in theirs.items()}
                whole |= {"properties": fields, "required": sorted(we_need | they_need)}
    return whole


def _options(schema: Json) -> list[Json]:
    options = schema.get("anyOf") or schema.get("oneOf")
    return [each for each in options if isinstance(each, dict)] if isinstance(options, list) else []


def _known(kinds: list[Any]) -> list[str]:
    return [kind for kind in (*_SHORT_TYPES, "array", "object") if kind in kinds]


def _union(kinds: Iterable[str]) -> str:
    return "|".join(kind for kind in dict.fromkeys(kinds) if kind != "null") or "any"


def _note(schema: Any) -> str:
    """What a schema says of its value's format, in words or else in keywords."""
    if not isinstance(schema, dict) or "enum" in schema or schema.get("type") == "boolean":
        return ""
    parts = [each for each in (schema, schema.get("items"), *_options(schema)) if isinstance(each, dict)]
    said = [each for part in parts for each in prose.on_format(str(part.get("description", "")))]
    strings = (part for part in parts if part.get("type") not in ("integer", "number"))
    stated = [str(part[key]) for part in strings for key in ("format", "pattern") if key in part]
    return prose.shorten(" ".join(dict.fromkeys(said or stated)), _MAX_NOTE).removesuffix(".")


def _literal(value: object) -> str:
    """As JSON. A call must repeat it exactly, so what `prose.escape` would change gets JSON's own escape."""
    text = _capped(to_text(value))
    visible = "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
    return visible.replace("<", "\\u003c").replace("  ", " \\u0020")


def _word(text: str) -> str:
    return _capped(text) if _PLAIN_WORD.fullmatch(text) else _literal(text)


def _capped(text: str) -> str:
    return text if len(text) <= _MAX_LITERAL else f"{text[:_MAX_LITERAL]}…"


def _choices(values: list[Any]) -> str:
    """An enum. One that is too long is cut between two values."""
    said: list[str] = []
    room = _MAX_LITERAL + 1
    for choice in map(_choice, values):
        if (room := room - len(choice) - 1) < 0:
            return "|".join([*said, "…"])
        said.append(choice)
    return "|".join(said)


def _choice(value: object) -> str:
    """One value of an enum. A string is quoted if it could be read as a number or as a type."""
    is_plain = isinstance(value, str) and value not in _RESERVED and not _NUMBER.fullmatch(value)
    return _word(str(value)) if is_plain else _literal(value)
