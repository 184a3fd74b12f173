"""Turns an MCP tool result, however odd, into what a model can use."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from toolbridge.core.calls import Image, Outcome, Result, failure
from toolbridge.core.json import Json, dig, loads, object_at, to_text
from toolbridge.execution.images import IMAGE_TYPES, MAX_IMAGES, decode

_MAX_IMAGE_CHARACTERS = 5 * 2**20
_MOST_BLOCKS_KEPT = 32
_MAX_VALUES_COMPARED = 64
_LONGEST_CHANCE_MATCH = 40


def render(result: Json) -> Result:
    blocks = blocks_in(result)
    images: list[Image] = []
    texts = [text for block in blocks if (text := _render_block(block, images))]
    structured = result.get("structuredContent")
    if structured is not None:
        texts = _with_structured(structured, texts, blocks)
    text = "\n".join(texts)
    if result.get("isError") is True:
        reason = text.removeprefix("Error: ") if text.strip() else "the tool failed and gave no reason."
        return replace(failure(reason, ran=True), images=tuple(images))
    return Result(
        text if text.strip() else "The tool succeeded, with no output.", images=tuple(images), ran=True
    )


def value_of(outcome: Outcome) -> Any:
    """What a script gets of a call: its structured content if it has any, or else its text with nothing added.

    Binary data has no text, so with any the value is an object, which cannot be written out as text by mistake.
    """
    if outcome.response is None or outcome.result.is_error:
        return outcome.result.text
    result = object_at(outcome.response, "result")
    if (structured := result.get("structuredContent")) is not None:
        return structured
    parts = [_bare(block) for block in blocks_in(result)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    files = [part for part in parts if not isinstance(part, str)]
    return {"text": text, "files": files} if files else text


def with_text(response: Json | None, text: str) -> Json | None:
    """A server's answer with `text` in place of all that `render` made words of. Images, audio and links stay."""
    if response is None or "result" not in response:
        return None
    result = {name: each for name, each in response["result"].items() if name != "structuredContent"}
    others = [
        block for block in blocks_in(result) if dig(block, "type") in ("image", "audio", "resource_link")
    ]
    return {"result": result | {"content": [{"type": "text", "text": text}, *others[:_MOST_BLOCKS_KEPT]]}}


def parsed(text: str) -> Any:
    """The JSON value that `text` spells, or else `text` itself."""
    try:
        return loads(text.encode())
    except ValueError:
        return text


def blocks_in(result: Json) -> list[Any]:
    content = result.get("content")
    return content if isinstance(content, list) else [content] if content else []


def _bare(block: Any) -> str | Json:
    """A block's text, or the file that it holds."""
    match block:
        case {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource", "resource": {"blob": str(data)} as holder} | (
            {"type": "image" | "audio", "data": str(data)} as holder
        ):
            decoded = _text_in(str(holder.get("mimeType")), data)
            about = {key: holder[key] for key in ("uri", "mimeType") if key in holder}
            return about | {"base64": data} if decoded is None else decoded
    return _render_block(block, [])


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
    if (
        media_type in IMAGE_TYPES.values()
        and 0 < len(data) <= _MAX_IMAGE_CHARACTERS
        and len(images) < MAX_IMAGES
    ):
        images.append(Image(media_type, data))
        return f"[image {len(images)}: {media_type}]"
    text = _text_in(media_type, data)
    return f"[{media_type}, {len(data) * 3 // 4} bytes, which cannot be shown]" if text is None else text


def _text_in(media_type: str, data: str) -> str | None:
    if media_type.startswith("text/") or media_type.partition(";")[0].endswith(("json", "xml")):
        with suppress(ValueError):
            return decode(data).decode()
    return None


def _with_structured(structured: Any, texts: list[str], blocks: list[Any]) -> list[str]:
    """The texts and the structured content, with nothing said twice."""
    values = [parsed(text) for text in texts]
    # A text that spells the structured content is only its copy, often indented. Any other may be a file's.
    if isinstance(structured, dict | list) and structured in values:
        texts = texts.copy()
        texts[values.index(structured)] = to_text(structured)
        return texts
    match structured:
        # The Python SDKs wrap a list in this way, and send each of its items as a text.
        case {"result": list(items)} if (
            len(structured) == 1 and items != texts and values in (items, [items])
        ):
            return [to_text(structured)]
    return texts if _is_repeated(structured, texts, values, blocks) else [*texts, to_text(structured)]


def _is_repeated(structured: Any, texts: list[str], spelled: list[Any], blocks: list[Any]) -> bool:
    """Whether the content says all that `structured` does, as MCP advises that it should."""
    # Servers wrap a value that is not an object, as in {"result": [1, 2]}.
    wrapped = (
        next(iter(structured.values()))
        if isinstance(structured, dict) and len(structured) == 1
        else structured
    )
    if texts and (wrapped in (blocks, texts, spelled, *texts) or wrapped in spelled):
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


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield value
