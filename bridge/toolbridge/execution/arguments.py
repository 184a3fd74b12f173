"""Checks a call's arguments against its tool's schema, repairing only what can have one meaning."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import jsonschema_rs

from toolbridge.core import schemas
from toolbridge.core.arguments import BadArguments
from toolbridge.core.json import Json, dumps, loads
from toolbridge.execution.patterns import is_in_doubt

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?")
_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MAX_DEPTH = 64
_MAX_PROBLEMS = 5


class ArgumentChecker:
    """Checks arguments against one schema."""

    def __init__(self, schema: Json) -> None:
        self._schema = _with_nulls_declared(schema)

    def check(self, arguments: Json) -> Json:
        """`arguments`, repaired if need be. Raises `BadArguments`."""
        validator = self._validator
        if validator is None or validator.is_valid(arguments):
            return arguments
        repaired: Json = self._repair(arguments, [self._schema], 0)
        if validator.is_valid(repaired):
            return repaired
        errors = self._explainer.iter_errors(repaired) if self._explainer else ()
        problems: list[str] = []
        has_doubts = False
        for error in errors:
            if self._has_patterns and is_in_doubt(error):
                has_doubts = True
            elif len(problems) < _MAX_PROBLEMS:
                problems.append(_word(error))
            else:
                break
        if has_doubts and not problems:
            return repaired
        raise BadArguments("; ".join(problems) or "a nested value does not match the schema")

    @cached_property
    def _has_patterns(self) -> bool:
        return b'"pattern' in dumps(self._schema)

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator | None:
        """None if the schema is broken beyond use, so that the server will have to judge."""
        return _compile(self._schema) or _compile(_without_faults(schemas.inline_references(self._schema)))

    @cached_property
    def _explainer(self) -> jsonschema_rs.Validator | None:
        # An error holds those of every alternative. Through references that is exponential in the nesting:
        # one wrong leaf in a filter eight levels deep takes minutes and gigabytes.
        text = dumps(self._schema)
        if b'Of":' in text and any(schemas.references(self._schema)):
            return _compile(schemas.inline_references(self._schema))
        return self._validator

    def _repair(self, value: Any, candidates: list[Any], depth: int) -> Any:
        options = self._alternatives(candidates)
        types = _types_allowed(options)
        if depth > _MAX_DEPTH or types is None:
            return value
        if isinstance(value, str) and "string" not in types:
            value = _unquote(value, types)
        if isinstance(value, list):
            return [self._repair(item, _item_schemas(options, i), depth + 1) for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        repaired = {}
        for name, item in value.items():
            inner = _property_schemas(options, name)
            if item is not None or not self._is_left_out(name, inner, options):
                repaired[name] = self._repair(item, inner, depth + 1)
        return repaired

    def _is_left_out(self, name: str, inner: list[Any], options: list[Json]) -> bool:
        """Whether a null can only mean that an optional argument was not given."""
        types = _types_allowed(self._alternatives(inner))
        required = any(
            name in names for option in options if isinstance(names := option.get("required"), list)
        )
        return types is not None and "null" not in types and not required

    def _alternatives(self, candidates: list[Any]) -> list[Json]:
        """The schemas that a value may have to meet, with references and combinators opened."""
        found: dict[int, Json] = {}
        waiting = list(candidates)
        while waiting:
            schema = waiting.pop()
            if not isinstance(schema, dict):
                found[0] = {}
            elif id(schema) not in found:
                found[id(schema)] = schema
                if "$ref" in schema:
                    waiting.append(schemas.resolve(self._schema, schema["$ref"]))
                for keyword in ("anyOf", "oneOf", "allOf"):
                    waiting += schema[keyword] if isinstance(schema.get(keyword), list) else []
        return list(found.values())


def _compile(schema: Json) -> jsonschema_rs.Validator | None:
    # Servers name dialects that do not exist, or write an old draft and name none.
    bare = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    drafts = (f"http://json-schema.org/draft-0{number}/schema#" for number in (7, 4))
    for reading in (schema, bare, *(bare | {"$schema": draft} for draft in drafts)):
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            return jsonschema_rs.validator_for(reading, validate_formats=False, offline=True)
    return None


def _with_nulls_declared(schema: Json) -> Json:
    """Servers that are made from an OpenAPI document say `nullable`, and there a null often clears a field."""
    schema = schemas.map_children(schema, _with_nulls_declared)
    if schema.get("nullable") is True and isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    return schema


def _without_faults(schema: Json) -> Json:
    """`schema` without each keyword that is invalid by itself, such as `"required": true`."""
    schema = schemas.map_children(schema, _without_faults)
    if _compile(schema):
        return schema
    return {keyword: value for keyword, value in schema.items() if _compile({keyword: value})}


def _types_allowed(options: list[Json]) -> set[str] | None:
    """None if any type may be."""
    types: set[str] = set()
    for option in options:
        values = [option["const"]] if "const" in option else option.get("enum")
        if "type" in option:
            types.update(
                map(str, option["type"]) if isinstance(option["type"], list) else [str(option["type"])]
            )
        elif isinstance(values, list):
            types.update(_JSON_TYPES.get(type(value), "string") for value in values)
        elif "properties" in option:
            types.add("object")
        elif not option.keys() & {"$ref", "anyOf", "oneOf", "allOf", "required"}:
            return None
    return types or None


def _unquote(text: str, types: set[str]) -> Any:
    bare = text.strip()
    if bare.lower() in ("true", "false", "null"):
        bare = bare.lower()
    elif not bare.startswith(("[", "{")) and not _NUMBER.fullmatch(bare):
        return text
    try:
        value = loads(bare.encode())
    except ValueError:
        return text
    if isinstance(value, float) and "number" not in types and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    kind = _JSON_TYPES[type(value)]
    return value if kind in types or (kind == "integer" and "number" in types) else text


def _property_schemas(options: list[Json], name: str) -> list[Any]:
    declared = [
        known[name] for o in options if isinstance(known := o.get("properties"), dict) and name in known
    ]
    if declared or any("patternProperties" in option for option in options):
        return declared
    return [option["additionalProperties"] for option in options if "additionalProperties" in option]


def _item_schemas(options: list[Json], index: int) -> list[Any]:
    found = []
    for option in options:
        leading = option.get("prefixItems", option.get("items"))
        if isinstance(leading, list) and index < len(leading):
            found.append(leading[index])
        elif "items" in option:
            found.append(option["items"])
    return found


def _word(error: jsonschema_rs.ValidationError) -> str:
    message = error.message if len(error.message) <= 300 else f"{error.message[:100]}…{error.message[-200:]}"
    place = ".".join(map(str, error.instance_path))
    return f"{place}: {message}" if place else message
