"""Files in a request: where a description declares one, and how an argument gives one."""

import base64
import mimetypes
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self
from urllib.parse import unquote, unquote_to_bytes

from toolbridge_tools import ToolError
from toolbridge_tools.openapi.description import Json, list_at, text_at
from toolbridge_tools.openapi.media_types import OCTETS, bare, is_among, is_json
from toolbridge_tools.openapi.schemas import Schemas, types_of

FILE_HINT = "Text, or data:TYPE;name=FILENAME;base64,DATA."
MAYBE_FILE_HINT = "Give a file as data:TYPE;name=FILENAME;base64,DATA."

_DATA_URL = re.compile(r"data:(?P<type>[\w.+-]+/[\w.+-]+)?(?P<options>(?:;[^;,]*)*),")
_TEXTUAL = ("text/*", "*[/+]json", "*[/+]xml")
_SHAPING_KEYWORDS = ("type", "properties", "items", "enum", "const", "oneOf", "anyOf")


class Takes(Enum):
    """What text means in a body or in a field of a form."""

    TEXT = auto()
    FILE = auto()
    EITHER = auto()
    """A data URL is a file, and anything else an ordinary value."""
    BASE64 = auto()
    """The API wants a file's base64 as text."""


@dataclass(frozen=True)
class File:
    """A file to upload."""

    name: str
    media_type: str
    data: bytes

    @classmethod
    def given_as(cls, text: str, field: str) -> Self:
        """From the form that `FILE_HINT` describes."""
        return cls.from_url(text, field) or cls(f"{field}.txt", "", text.encode())

    @classmethod
    def from_url(cls, text: str, field: str) -> Self | None:
        """None unless the text is a data URL."""
        if not (url := _DATA_URL.match(text)):
            return None
        media_type, content = url["type"] or "", text[url.end() :]
        try:
            if url["options"].endswith(";base64"):
                data = base64.b64decode("".join(content.split()), validate=True)
            else:
                data = unquote_to_bytes(content)
        except ValueError:
            raise ToolError(f"The data of {field!r} is not valid base64.") from None
        named = re.search(r";(?:file)?name=([^;]+)", url["options"])
        name = unquote(named[1]) if named else field + (mimetypes.guess_extension(media_type) or "")
        return cls(name, media_type or OCTETS, data)


def body_takes(schemas: Schemas, node: Any) -> Takes:
    return _together({_takes(each, "") for each in schemas.variants(node)})


def field_takes(schemas: Schemas, node: Any, part_type: str = "") -> Takes:
    """Each item of a list is a part of its own. `part_type` is what the form's `encoding` states for the field."""
    parts = (part for each in schemas.variants(node) for part in _items(schemas, each) or [each])
    return _together({_takes(each, part_type) for each in parts})


def field_schema(schemas: Schemas, node: Any, takes: Takes) -> Any:
    """For a field that takes files, a schema that says how to give one."""
    variants = schemas.variants(node)
    about = text_at(schemas.merged(node), "description") or text_at(variants[0], "description")
    if takes is Takes.EITHER:
        return {"allOf": [node], "description": f"{MAYBE_FILE_HINT} {about}"}
    # The field's own limits are about the bytes, which a data URL would break.
    text = {"type": "string"}
    shapes = [{"type": "array", "items": text} if _items(schemas, each) else text for each in variants]
    shape: Json = {"anyOf": shapes} if len(shapes) > 1 else shapes[0]
    return shape | {"description": f"{FILE_HINT} {about}", "nullable": schemas.admits_null(node)}


def with_files(value: Any, field: str, takes: Takes) -> Any:
    """A field's value, with a `File` for each that it gives."""
    if isinstance(value, list):
        return [with_files(each, field, takes) for each in value]
    if takes is Takes.TEXT or not isinstance(value, str):
        return value
    if takes is Takes.FILE:
        return File.given_as(value, field)
    file = File.from_url(value, field)
    return base64.b64encode(file.data).decode() if file and takes is Takes.BASE64 else file or value


def _items(schemas: Schemas, schema: Json) -> list[Json]:
    """The shapes that a list's items may have. Empty if it is not a list."""
    if "items" not in schema and "array" not in types_of(schema):
        return []
    # Some generators put the items' format on the list.
    shared = {"format": "binary"} if schema.get("format") == "binary" else {}
    nodes = list_at(schema, "prefixItems") or [schema.get("items")]
    return [shared | each for node in nodes for each in schemas.variants(node)]


def _takes(schema: Json, part_type: str) -> Takes:
    form, encoding = schema.get("format"), text_at(schema, "contentEncoding")
    if form == "binary" or encoding == "binary" or "file" in types_of(schema):
        return Takes.FILE
    if form in ("byte", "base64") or encoding == "base64":
        return Takes.BASE64
    # This is how OpenAPI 3.1 describes bytes, but also how careless authors describe text.
    is_untyped = schema.keys().isdisjoint(_SHAPING_KEYWORDS)
    if encoding or not (is_untyped or "string" in types_of(schema)):
        return Takes.TEXT
    own_type = text_at(schema, "contentMediaType")
    if (own_type and not is_json(own_type)) or (part_type and not is_among(part_type, _TEXTUAL)):
        return Takes.FILE
    return Takes.EITHER if is_untyped or bare(part_type) not in ("", "text/plain") else Takes.TEXT


def _together(choices: set[Takes]) -> Takes:
    if len(choices) == 1:
        return choices.pop()
    return Takes.EITHER if choices & {Takes.FILE, Takes.EITHER} else Takes.TEXT
