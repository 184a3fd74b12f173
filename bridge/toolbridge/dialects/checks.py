"""Checks the types in a client's request. Each raises a `RequestError` that names the field."""

from collections.abc import Mapping
from typing import Any

from toolbridge.core.caller import USER_FIELDS, user_named_in
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json

_KINDS = {str: "a string", bool: "true or false", int: "an integer", list: "an array", dict: "an object"}


def require(value: Any, kind: type, param: str) -> Any:
    if type(value) is not kind:
        raise RequestError(param, "is required" if value is None else f"must be {_KINDS[kind]}")
    return value


def optional(body: Json, name: str, kind: type, within: str = "") -> Any:
    return None if body.get(name) is None else require(body[name], kind, f"{within}.{name}".lstrip("."))


def optional_user(body: Json) -> str | None:
    for name in USER_FIELDS:
        optional(body, name, str)
    return user_named_in(body)


def require_fields(value: Json, kinds: Mapping[str, type], param: str) -> None:
    for name, kind in kinds.items():
        if type(value.get(name)) is not kind:
            require(value.get(name), kind, f"{param}.{name}")


def check_parts(content: Any, param: str, shapes: Mapping[str, Mapping[str, type]]) -> None:
    """`content` is a string or a list of parts. `shapes` gives the fields that each type of part must have."""
    if isinstance(content, str):
        return
    if not isinstance(content, list):
        raise RequestError(param, "must be a string or an array of parts")
    for index, part in enumerate(content):
        place = f"{param}[{index}]"
        kind = require(require(part, dict, place).get("type"), str, f"{place}.type")
        require_fields(part, shapes.get(kind, {}), place)
