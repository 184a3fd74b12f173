"""Pictures, sound and other bytes as the content of a result."""

import base64
import dataclasses
import io
from typing import Any

from mcp.server.mcpserver import Audio, Image
from mcp_types import (
    AudioContent,
    BlobResourceContents,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
)
from pydantic import BaseModel

from toolbridge_tools.serving import text_content

UNKNOWN_TYPE = "application/octet-stream"
# Pillow's images and Matplotlib's figures are known by a method, since a program that has none loads neither library.
_PICTURE_METHODS = ("savefig", "_repr_png_")


def is_media(kind: object) -> bool:
    """Whether the values of a class are."""
    if not isinstance(kind, type):
        return False
    is_picture = any(hasattr(kind, method) for method in _PICTURE_METHODS)
    return is_picture or issubclass(kind, Image | Audio | bytes | bytearray | memoryview | io.BytesIO)


def media_content(value: Any) -> ContentBlock:
    """For a value whose class `is_media`."""
    if isinstance(value, Image):
        return value.to_image_content()
    if isinstance(value, Audio):
        return value.to_audio_content()
    if hasattr(value, "savefig"):
        value.savefig(value := io.BytesIO(), format="png")
    elif hasattr(value, "_repr_png_"):
        value = value._repr_png_()
    return bytes_content(value.getvalue() if isinstance(value, io.BytesIO) else bytes(value))


def without_media(value: Any) -> tuple[Any, list[ContentBlock]]:
    """Data with a note in place of each picture or file within it, for which JSON has no form, and those apart."""
    attached: list[ContentBlock] = []

    def plain(part: Any) -> Any:
        if isinstance(part, str | int | float | None):
            return part
        if is_media(type(part)):
            if isinstance(content := media_content(part), TextContent):
                return content.text
            attached.append(content)
            return f"[attachment {len(attached)}]"
        if isinstance(part, BaseModel):
            part = part.model_dump(by_alias=True)
        elif dataclasses.is_dataclass(part):
            part = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        if isinstance(part, dict):
            return {name: plain(each) for name, each in part.items()}
        return [*map(plain, part)] if isinstance(part, list | tuple) else part

    data = plain(value)
    return data if attached else value, attached


def bytes_content(data: bytes, media_type: str = UNKNOWN_TYPE, name: str = "result") -> ContentBlock:
    """Bytes of an unknown type are text if they read as text, and are otherwise judged by how they begin."""
    if media_type == UNKNOWN_TYPE:
        import filetype

        if (
            (text := data.decode(errors="replace")).encode() == data
            and "\0" not in text
            and text[:5] != "%PDF-"
        ):
            return text_content(text)
        media_type = filetype.guess_mime(data) or UNKNOWN_TYPE
    encoded = base64.b64encode(data).decode()
    if media_type.startswith("image/"):
        return ImageContent(data=encoded, mime_type=media_type)
    if media_type.startswith("audio/"):
        return AudioContent(data=encoded, mime_type=media_type)
    return EmbeddedResource(
        resource=BlobResourceContents(uri=f"bytes:/{name}", blob=encoded, mime_type=media_type)
    )
