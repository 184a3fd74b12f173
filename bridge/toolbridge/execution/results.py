"""Turns an MCP tool result, however odd, into what a model can use."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from toolbridge.core.calls import Image, Result, failure
from toolbridge.core.json import Json, loads, to_text
from toolbridge.execution.images import MAX_IMAGES

# What every provider with vision accepts. Another image would get the whole conversation refused.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_CHARACTERS = 5 * 2**20
_MAX_VALUES_COMPARED = 64
_LONGEST_CHANCE_MATCH = 40


def render(result: Json) -> Result:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content] if content else []
    images: list[Image] = []
    texts = [text for block in blocks if (text := _render_block(block, images))]
    structured = result.get("structuredContent")
    if structured is not None and not _is_repeated(structured, texts, blocks):
        texts.append(to_text(structured))
    text = "\n".join(texts)
    if result.get("isError") is True:
        reason = text.removeprefix("Error: ") if text.strip() else "the tool failed and gave no reason."
        return replace(failure(reason, ran=True), images=tuple(images))
    return Result(
        text if text.strip() else "The tool succeeded, with no output.", images=tuple(images), ran=True
    )


def _render_block(block: Any, images: list[Image]) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio", "data": str(data)}:
            return _render_binary(str(block.get("mimeType") or block["type"]), data, images)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"[resource {resource.get('uri')}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            media_type = str(resource.get("mimeType") or "binary data")
            return f"[resource {resource.get('uri')}] {_render_binary(media_type, data, images)}"
        case {"type": "resource_link", "uri": str(uri)}:
            about = (str(block[key]) for key in ("name", "description", "mimeType") if block.get(key))
            return f"[link {uri}] {'; '.join(about)}".strip()
    return to_text(block)


def _render_binary(media_type: str, data: str, images: list[Image]) -> str:
    if media_type in _IMAGE_TYPES and 0 < len(data) <= _MAX_IMAGE_CHARACTERS and len(images) < MAX_IMAGES:
        images.append(Image(media_type, data))
        return f"[image {len(images)}: {media_type}]"
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        with suppress(ValueError):
            return base64.b64decode(data).decode()
    return f"[{media_type}, {len(data) * 3 // 4} bytes, which cannot be shown]"


def _is_repeated(structured: Any, texts: list[str], blocks: list[Any]) -> bool:
    """Whether the content says all that `structured` does, as MCP advises that it should."""
    # Servers wrap a value that is not an object, as in {"result": [1, 2]}.
    wrapped = (
        next(iter(structured.values()))
        if isinstance(structured, dict) and len(structured) == 1
        else structured
    )
    parsed = [_parsed(text) for text in texts]
    if texts and (
        wrapped in (blocks, texts, parsed) or any(form in parsed for form in (structured, wrapped))
    ):
        return True
    values = list(islice(_values(structured), _MAX_VALUES_COMPARED + 1))
    shown = "\n".join(texts)
    # Words can be found in prose. A number or a flag cannot: without its key it says nothing.
    return (
        bool(texts)
        and len(values) <= _MAX_VALUES_COMPARED
        and all(isinstance(v, str) and _holds_words(shown, v) for v in values)
    )


def _holds_words(text: str, words: str) -> bool:
    """The "ok" in "Looked" does not count."""
    if len(words) > _LONGEST_CHANCE_MATCH:
        return words in text
    return bool(words and re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text))


def _parsed(text: str) -> Any:
    try:
        return loads(text.encode())
    except ValueError:
        return text


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield value
