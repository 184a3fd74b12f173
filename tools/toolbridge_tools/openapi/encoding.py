"""Writes the HTTP request for a call, in the styles that the description asks for. No I/O."""

import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from toolbridge_tools import ToolError
from toolbridge_tools.openapi.client import Request
from toolbridge_tools.openapi.media_types import FORM, JSON, OCTETS, bare, is_among, is_json
from toolbridge_tools.openapi.operations import PLACEHOLDER, Body, Operation, Parameter, Style
from toolbridge_tools.openapi.uploads import File

NO_BODY = object()
"""Unlike `None`, which is a body of JSON's `null`."""

_IN_PATHS = "/:@!$&'()*+,;=%~"
# `allowReserved` cannot spare `&`, `#` or `+`, which would change what the query says.
_RESERVED = ":/?@!$'()*,;="
_FORM_STYLE = Style("form", explode=True)
_is_header_text = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f]*").fullmatch


def request_for(operation: Operation, values: Mapping[Parameter, Any], body: Any) -> Request:
    def given_in(place: str) -> Iterator[tuple[Parameter, Any]]:
        return ((parameter, value) for parameter, value in values.items() if parameter.place == place)

    base, _, base_query = operation.base_url.partition("?")
    template, _, fixed_query = operation.path.partition("?")
    path = _path(template, {each.name: _in_path(each, value) for each, value in given_in("path")})
    query = [quote(part, _IN_PATHS) for part in (base_query, fixed_query) if part]
    query += (
        pair for each, value in given_in("query") for pair in _encoded_pairs(each.name, value, each.style)
    )
    headers = {each.name: ",".join(_items(value, each.style)) for each, value in given_in("header")}
    if cookies := [
        pair for each, value in given_in("cookie") for pair in _encoded_pairs(each.name, value, each.style)
    ]:
        headers["Cookie"] = "; ".join(cookies)
    preferred = sorted(dict.fromkeys(operation.produces), key=lambda each: not is_json(each))
    headers["Accept"] = f"{next(iter(preferred), JSON)}, */*;q=0.5"
    content = None
    if operation.body and body is not NO_BODY:
        headers["Content-Type"], content = _content(operation.body, body)
    if broken := [name for name, value in headers.items() if not _is_header_text(name + value)]:
        raise ToolError(f"The header {broken[0]!r} may not hold a line break or a control character.")
    return Request(
        operation.method, base.rstrip("/") + path + (f"?{'&'.join(query)}" if query else ""), headers, content
    )


def _path(template: str, values: Mapping[str, str]) -> str:
    # Splitting at the placeholders leaves their names at the odd places.
    pieces = PLACEHOLDER.split(template)
    path = "".join(
        values[piece] if place % 2 else quote(piece, _IN_PATHS) for place, piece in enumerate(pieces)
    )
    # Servers resolve these, so the request would reach another operation.
    if not {".", ".."}.isdisjoint(path.split("/")):
        raise ToolError('A value in the path may not be "." or "..".')
    return path


def _in_path(parameter: Parameter, value: Any) -> str:
    style, name = parameter.style, quote(parameter.name, "")
    # Even where reserved characters are allowed, this one would end the path.
    items = [item.replace("?", "%3F") for item in _items(value, style, escaped=True)]
    if not any(items):
        raise ToolError(f"{parameter.name!r} is part of the path, so it may not be empty.")
    if style.name == "label":
        return "." + ("." if style.explode else ",").join(items)
    if style.name != "matrix":
        return quote(style.delimiter, ",").join(items)
    if not style.explode:
        return f";{name}={','.join(items)}"
    return "".join(f";{item}" if isinstance(value, dict) else f";{name}={item}" for item in items)


def _items(value: Any, style: Style, *, escaped: bool = False) -> list[str]:
    """What a value's delimiters go between."""

    def text(item: Any) -> str:
        return quote(_text(item), _RESERVED if style.allow_reserved else "") if escaped else _text(item)

    if style.name == "json":
        return [text(to_json(value).decode())]
    if isinstance(value, dict) and style.explode:
        return [f"{text(key)}={text(item)}" for key, item in value.items()]
    if isinstance(value, dict):
        return [text(item) for pair in value.items() for item in pair]
    return [*map(text, value if isinstance(value, list) else [value])]


def _encoded_pairs(name: str, value: Any, style: Style) -> list[str]:
    """The `name=value` pairs of a query or a form."""
    if style.name == "deepObject" or (style.explode and style.name != "json"):
        pairs = _bracketed(name, value) if style.name == "deepObject" else _exploded(name, value)
        safe = _RESERVED if style.allow_reserved else ""
        return [f"{quote(key, '')}={quote(_data(item), safe)}" for key, item in pairs]
    items = _items(value, style, escaped=True)
    return [f"{quote(name, '')}={quote(style.delimiter, ',').join(items)}"] if items else []


def _exploded(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    for key, each in value.items() if isinstance(value, dict) else [(name, value)]:
        yield from ((key, item) for item in (each if isinstance(each, list) else [each]))


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """As in `items[0][price]=5`. The specification stops at one level, and APIs that nest go on like this."""
    if not isinstance(value, dict | list):
        yield name, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _bracketed(f"{name}[{key}]", item)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else to_json(value).decode()


def _data(value: Any) -> bytes:
    return value.data if isinstance(value, File) else _text(value).encode()


def _holds_file(value: Any) -> bool:
    return any(isinstance(each, File) for each in (value if isinstance(value, list) else [value]))


def _content(body: Body, value: Any) -> tuple[str, bytes]:
    """The media type and the bytes."""
    if body.for_files and isinstance(value, dict) and any(map(_holds_file, value.values())):
        body = body.for_files
    if body.kind == JSON:
        return body.media_type, to_json(value)
    if body.kind == OCTETS:
        if not isinstance(value, str):
            return JSON, to_json(value)
        file = File.given_as(value, "body")
        is_accepted = file.media_type and is_among(file.media_type, body.accepted)
        return file.media_type if is_accepted else body.media_type, file.data
    if not isinstance(value, dict):
        raise ToolError("The body is a form, so it must be an object.")
    if body.kind == FORM:
        pairs = (
            pair
            for name, each in value.items()
            for pair in _encoded_pairs(name, each, _field_style(body, name, each))
        )
        return body.media_type, "&".join(pairs).encode()
    boundary = secrets.token_hex(16)
    parts = (part for name, each in value.items() if each is not None for part in _parts(body, name, each))
    content = b"".join(f"--{boundary}\r\n".encode() + part + b"\r\n" for part in parts)
    return f"{bare(body.media_type)}; boundary={boundary}", content + f"--{boundary}--\r\n".encode()


def _field_style(body: Body, name: str, value: Any) -> Style:
    if _holds_file(value):
        return _FORM_STYLE
    # With no style stated, an object is JSON.
    as_json = isinstance(value, dict) or (isinstance(value, list) and is_json(body.part_types.get(name, "")))
    return body.styles.get(name) or (Style("json") if as_json else _FORM_STYLE)


def _parts(body: Body, name: str, value: Any) -> Iterator[bytes]:
    style, stated = _field_style(body, name, value), body.part_types.get(name, "")
    if isinstance(value, list) and not (style.explode or style.name == "json"):
        value = style.delimiter.join(map(_text, value))
    for item in value if isinstance(value, list) and style.name != "json" else [value]:
        head = f'Content-Disposition: form-data; name="{_quoted(name)}"'
        media_type = "" if "*" in stated else stated
        if isinstance(item, File):
            head += f'; filename="{_quoted(item.name)}"'
            media_type = item.media_type or media_type or "text/plain"
        elif isinstance(item, dict | list):
            media_type = media_type or JSON
        head += f"\r\nContent-Type: {media_type}" if media_type else ""
        yield f"{head}\r\n\r\n".encode() + _data(item)


def _quoted(name: str) -> str:
    """As browsers escape a name in a part's header."""
    return re.sub(r'["\\\r\n]', lambda found: quote(found[0]), name)
