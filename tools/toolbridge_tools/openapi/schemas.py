"""Turns a description's schemas into JSON Schema that is valid, stands alone and is small enough for a prompt.

Only keywords with a valid value are carried over. Whatever is left out makes the schema accept more, never less, and
the API then judges.
"""

import json
import logging
import math
import re
import warnings
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from toolbridge_tools.openapi.description import (
    Description,
    Json,
    Unusable,
    is_reference,
    list_at,
    object_at,
    shortened,
    text_at,
)

log = logging.getLogger(__name__)

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_TYPES_OF = {str: ("string",), bool: ("boolean",), int: ("integer", "number"), float: ("number",)}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
# These say no more than the type does.
_PLAIN_FORMATS = ("int32", "int64", "uint32", "uint64", "float", "double", "")
# What Python reads as a pattern and JavaScript, whose dialect JSON Schema uses, does not.
_is_not_portable = re.compile(r"\(\?[^:=!<]|\\[AZz]|[*+?}]\+|\[:").search
# More than any schema of a usable size has, which bounds the work on one that references blow up.
_MAX_NODES = 1500
_MAX_CHOICE_NESTING = 4
_MAX_DEFAULT = 200


class Detail(NamedTuple):
    """How much of a schema is kept."""

    depth: int
    """Levels of objects within an argument."""
    prose: int
    """Characters of an argument's description. Those of the fields within it get half."""
    choices: int
    """Values of an enum. A longer one is left out."""


class TooLarge(Exception):
    """The schema has to be written with less detail."""


class Schemas:
    """The schemas of one description."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._merged: dict[int, tuple[Json, Json]] = {}
        self._variants: dict[int, tuple[Json, list[Json]]] = {}

    def merged(self, node: Any) -> Json:
        """One level of a schema, with its `$ref` followed and its `allOf` joined."""
        if not isinstance(node, dict):
            return {}
        if "$ref" not in node and "allOf" not in node and not is_reference(node.get("properties")):
            return node
        if id(node) not in self._merged:
            # The node is kept so that its id stays its own. A part that includes itself finds it empty.
            self._merged[id(node)] = node, {}
            self._merged[id(node)] = node, self._merge(node)
        return self._merged[id(node)][1]

    def joined(self, parts: list[Json]) -> Json:
        """What meets all of these schemas, each of which is `merged`."""
        whole: Json = {}
        properties: Json = {}
        required: list[Any] = []
        branches: dict[int, Any] = {}
        for part in parts:
            whole |= part
            branches |= {id(each): each for each in (*list_at(part, "oneOf"), *list_at(part, "anyOf"))}
            required += list_at(part, "required")
            for name, child in object_at(part, "properties").items():
                is_refined = name in properties and properties[name] is not child
                properties[name] = {"allOf": [properties[name], child]} if is_refined else child
        if branches:
            # Several choices become one, which accepts more than they do and still has all their properties.
            whole |= {"oneOf": [*branches.values()]}
        names = list(dict.fromkeys(name for name in required if isinstance(name, str)))
        return whole | ({"properties": properties} if properties else {}) | {"required": names}

    def variants(self, node: Any) -> list[Json]:
        """The shapes that a value other than null may have: one for each branch of its `oneOf` or `anyOf`."""
        if not _branches(schema := self.merged(node)):
            return [schema]
        if id(schema) not in self._variants:
            self._variants[id(schema)] = schema, self._split(schema)
        return self._variants[id(schema)][1]

    def admits_null(self, node: Any) -> bool:
        schema = self.merged(node)
        return _is_nullable(schema) or any(
            self.merged(each).get("type") == "null" for each in _branches(schema)
        )

    def fields(self, schema: Json) -> tuple[Json, list[str]]:
        """The properties that a request may hold, and the names of those that it must."""
        properties = object_at(schema, "properties")
        sendable = {
            name: child
            for name, child in properties.items()
            if self.merged(child).get("readOnly") is not True
        }
        names = (name for name in list_at(schema, "required") if isinstance(name, str))
        return sendable, [name for name in dict.fromkeys(names) if name in sendable or name not in properties]

    def with_integers(self, value: Any, nodes: list[Any]) -> Any:
        """To JSON Schema `1.0` is an integer, but not to most APIs. `nodes` are the schemas that `value` may have."""
        if not nodes or not isinstance(value, float | list | dict):
            return value
        shapes = [shape for node in nodes for shape in self.variants(node)]
        if isinstance(value, float):
            is_integer = value.is_integer() and any("integer" in types_of(each) for each in shapes)
            # By way of its digits, since the float that is nearest to 1e23 is another number.
            return int(Decimal(repr(value))) if is_integer else value

        def distinct(children: Iterable[Any]) -> list[Any]:
            return [*{id(each): each for each in children if isinstance(each, dict)}.values()]

        if isinstance(value, list):
            items = distinct(
                item for each in shapes for item in (each.get("items"), *list_at(each, "prefixItems"))
            )
            return [self.with_integers(each, items) for each in value]
        return {
            name: self.with_integers(
                child,
                distinct(
                    object_at(each, "properties").get(name, each.get("additionalProperties"))
                    for each in shapes
                ),
            )
            for name, child in value.items()
        }

    def _split(self, schema: Json, depth: int = 0) -> list[Json]:
        shared = {key: value for key, value in schema.items() if key not in ("oneOf", "anyOf")}
        variants = [
            self.joined([shared, variant]) if shared else variant
            for branch in map(self.merged, _branches(schema)[:100])
            if branch.get("type") != "null"
            for variant in (self._split(branch, depth + 1) if depth < 1 and _branches(branch) else [branch])
        ]
        return variants or [schema]

    def _merge(self, node: Json) -> Json:
        parts = list(list_at(node, "allOf"))
        own = {key: value for key, value in node.items() if key not in ("$ref", "allOf")}
        properties = own.pop("properties", None)
        try:
            if properties is not None:
                own["properties"] = self._description.resolved(properties)
            if is_reference(node):
                parts.insert(0, self._description.target(node["$ref"]))
        except Unusable as reason:
            log.warning("a schema is taken to accept anything: %s", reason)
            parts.insert(0, {"additionalProperties": True})
        if len(parts) == 1 and not own:
            return self.merged(parts[0])
        return self.joined([*map(self.merged, parts), own])


class SchemaWriter:
    """Writes the schemas of one tool's arguments. Raises `TooLarge`."""

    def __init__(self, schemas: Schemas, detail: Detail) -> None:
        self._schemas = schemas
        self._detail = detail
        self._nodes = 0

    def write(self, node: Any, about: str = "") -> Json:
        """`about` replaces the schema's own description."""
        written = self._write(node, 0, ())
        about = shortened(about, self._detail.prose)
        return written | {"description": about} if about else written

    def _write(self, node: Any, level: int, trail: tuple[int, ...], choices_within: int = 0) -> Json:
        self._nodes += 1
        if self._nodes > _MAX_NODES and self._detail.depth:
            raise TooLarge
        schema, detail = self._schemas.merged(node), self._detail
        written = _scalar_keywords(schema, detail.choices)
        if about := shortened(text_at(schema, "description"), detail.prose // 2 if level else detail.prose):
            written["description"] = about
        # A schema that contains itself is cut there, and accepts any depth from then on.
        inside = schema.get("properties") or schema.get("items") or schema
        if id(inside) in trail or level > detail.depth:
            return written
        trail = (*trail, id(inside))
        if "items" in schema and written.get("type") != "object":
            written["items"] = {} if "prefixItems" in schema else self._write(schema["items"], level, trail)
        elif written.get("type") == "array":
            written["items"] = {}
        if level < detail.depth:
            written |= self._object_keywords(schema, level + 1, trail)
        # Branches overlap more often than their authors know, and more once they are cut. So `oneOf` is `anyOf`.
        branches = _branches(schema)
        if branches and detail.depth and choices_within < _MAX_CHOICE_NESTING:
            options = [self._write(branch, level, trail, choices_within + 1) for branch in branches]
            written = _with_options(written, options, schema)
        return written

    def _object_keywords(self, schema: Json, level: int, trail: tuple[int, ...]) -> Json:
        written: Json = {}
        if "properties" in schema or "required" in schema:
            properties, required = self._schemas.fields(schema)
            if properties:
                written["properties"] = {
                    name: self._write(child, level, trail) for name, child in properties.items()
                }
            if required:
                written["required"] = required
        if (values := object_at(schema, "additionalProperties")) and "patternProperties" not in schema:
            written["additionalProperties"] = self._write(values, level, trail)
        return written


def as_patch(written: Json) -> Json:
    """A written schema for a JSON merge patch, where null removes any field of an object that is not in a list."""
    patch = dict(written)
    if "properties" in written:
        patch["properties"] = {name: removable(each) for name, each in written["properties"].items()}
    if "additionalProperties" in written:
        patch["additionalProperties"] = removable(written["additionalProperties"])
    if "anyOf" in written:
        patch["anyOf"] = [*map(as_patch, written["anyOf"])]
    return patch


def removable(written: Json) -> Json:
    """The same for one field of a merge patch."""
    field = as_patch(written)
    for keyword, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if keyword in field:
            choices = field[keyword] if isinstance(field[keyword], list) else [field[keyword]]
            field[keyword] = choices if null in choices else [*choices, null]
    return field


def _with_options(written: Json, options: list[Json], schema: Json) -> Json:
    if _is_nullable(schema):
        options.append({"type": "null"})
    distinct = [option for place, option in enumerate(options) if option not in options[:place]]
    if {} in distinct:
        return written
    match distinct:
        case [{"type": str(kind)} as only, {"type": "null"}] if only.keys().isdisjoint(
            {"enum", "anyOf", *written} - {"description", "default"}
        ):
            return only | written | {"type": list(dict.fromkeys((kind, "null")))}
    return written | {"anyOf": distinct}


def _scalar_keywords(schema: Json, most_choices: int) -> Json:
    written: Json = {}
    kinds = ["string" if kind == "file" else kind for kind in types_of(schema)]
    if all(kind in _TYPES for kind in kinds) and kinds:
        kinds = list(dict.fromkeys([*kinds, "null"] if _is_nullable(schema) else kinds))
        written["type"] = kinds[0] if len(kinds) == 1 else kinds
    values = [schema["const"]] if "const" in schema else list_at(schema, "enum")
    # Swagger files put the enum of a list's items on the list.
    if 0 < len(values) <= most_choices and all(map(_is_scalar, values)) and "array" not in kinds:
        if "string" in kinds and not {"integer", "number"} & {*map(str, kinds)}:
            # Converters from YAML make numbers of the unquoted values of a text enum.
            is_text_only = "boolean" not in kinds
            values = [
                json.dumps(each) if _is_number(each) or (is_text_only and isinstance(each, bool)) else each
                for each in values
            ]
        # An enum of "1" and "2" on an integer would leave no value that could be sent.
        if "type" not in written or any(
            kind in _TYPES_OF.get(type(each), ()) for each in values for kind in kinds
        ):
            takes_null = "null" in kinds or _is_nullable(schema)
            written["enum"] = [*values, None] if takes_null and None not in values else values
    default = schema.get("default")
    if default is not None and _is_scalar(default) and len(str(default)) <= _MAX_DEFAULT:
        written["default"] = default
    if "format" in schema and (form := shortened(text_at(schema, "format"), 40)) not in _PLAIN_FORMATS:
        written["format"] = form
    if "contentEncoding" in schema and (encoding := shortened(text_at(schema, "contentEncoding"), 40)):
        written["contentEncoding"] = encoding
    if isinstance(pattern := schema.get("pattern"), str) and _is_usable_pattern(pattern):
        written["pattern"] = pattern
    for keyword in _BOUNDS:
        if keyword in schema and _is_number(schema[keyword]):
            # Before OpenAPI 3.1, an exclusive bound was a flag beside the bound.
            exclusive = f"exclusive{keyword.title()}"
            written[exclusive if schema.get(exclusive) is True else keyword] = schema[keyword]
    return written | {
        name: schema[name] for name in _COUNTS if type(schema.get(name)) is int and schema[name] > 0
    }


def types_of(schema: Json) -> list[Any]:
    return named if isinstance(named := schema.get("type"), list) else [named]


def _branches(schema: Json) -> list[Any]:
    return list_at(schema, "oneOf") or list_at(schema, "anyOf")


def _is_nullable(schema: Json) -> bool:
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_scalar(value: object) -> bool:
    return (
        value is None
        or isinstance(value, bool)
        or _is_number(value)
        or (isinstance(value, str) and value.isprintable())
    )


@cache
def _is_usable_pattern(pattern: str) -> bool:
    # Some authors write the slashes of a JavaScript literal, with which nothing would match.
    if len(pattern) > 300 or pattern.startswith("/^") or _is_not_portable(pattern):
        return False
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
    except (re.error, Warning, OverflowError):
        return False
    return True
