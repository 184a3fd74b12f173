"""Translates the messages of a history between Messages and chat."""

from toolbridge.core.json import Json, to_text
from toolbridge.dialects.chat import translator as chat
from toolbridge.dialects.chat.replies import call_entry
from toolbridge.dialects.common import (
    as_object,
    as_text,
    images_heading,
    is_plain,
    parts_of,
    picked,
    text_part,
)
from toolbridge.dialects.messages.replies import THINKING, as_input, is_blank, text_in
from toolbridge.dialects.messages.requests import INSTRUCTIONS
from toolbridge.dialects.translator import Untranslatable


def to_chat(item: Json) -> list[Json]:
    if is_plain(item):
        return [item]
    role, blocks = item["role"], parts_of(item["content"])
    if role == "assistant":
        if odd := [block["type"] for block in blocks if block["type"] not in ("text", "tool_use", *THINKING)]:
            raise Untranslatable(f"a block of type {odd[0]!r}")
        text, calls = text_in(blocks), calls_to_chat(blocks)
        return [
            {"role": role, "content": text or None, "tool_calls": calls}
            if calls
            else {"role": role, "content": text}
        ]
    if role == INSTRUCTIONS:
        # Claude Code's first block is for Anthropic's billing. It changes each time, which would void any other cache.
        blocks = [
            block
            for block in blocks
            if not as_text(block.get("text")).startswith("x-anthropic-billing-header:")
        ]
    answers, rest = [], []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(_part_to_chat(block))
            continue
        parts = [_part_to_chat(inner) for inner in parts_of(block.get("content"))]
        text = ("Error: " if block.get("is_error") else "") + text_in(parts, "\n")
        answers.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text})
        if attached := [part for part in parts if part["type"] != "text"]:
            rest += [images_heading(block["tool_use_id"]), *attached]
    message = {"role": "system" if role == INSTRUCTIONS else role, "content": chat.simplest_content(rest)}
    return [*answers, message] if rest or (role == "user" and not answers) else answers


def from_chat(message: Json) -> Json:
    if is_plain(message):
        return message
    role = message["role"]
    blocks = [_part_from_chat(part) | picked(part, "cache_control") for part in chat.content_parts(message)]
    blocks = [block for block in blocks if not is_blank(block)]
    if role == "tool":
        content = message["content"] if isinstance(message["content"], str) else blocks
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result]}
    # Most models have only the one system text, ahead of all the messages.
    return {
        "role": role if role in ("user", "assistant") else INSTRUCTIONS,
        "content": blocks + calls_from_chat(message),
    }


def calls_to_chat(blocks: list[Json]) -> list[Json]:
    return [call_entry(b["id"], b["name"], to_text(b["input"])) for b in blocks if b["type"] == "tool_use"]


def calls_from_chat(message: Json) -> list[Json]:
    blocks = []
    for entry in message.get("tool_calls") or ():
        details = as_object(entry.get("function"))
        if "name" not in details:
            raise Untranslatable("a call of something other than a function")
        written = details.get("arguments") or ""
        arguments = as_input(written if isinstance(written, str) else to_text(written))
        blocks.append({"type": "tool_use", "id": entry["id"], "name": details["name"], "input": arguments})
    return blocks


def _part_to_chat(block: Json) -> Json:
    match block["type"], block.get("source"):
        case "text", _:
            return text_part(block["text"])
        case "image", {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            return chat.image_part(f"data:{media_type};base64,{data}")
        case "image", {"type": "url", "url": str(url)}:
            return chat.image_part(url)
        case "document", _ if as_object(block.get("citations")).get("enabled"):
            raise Untranslatable("a document with citations")
        case "document", {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            file = {
                "filename": block.get("title") or "document.pdf",
                "file_data": f"data:{media_type};base64,{data}",
            }
            return {"type": "file", "file": file}
        case "document", {"type": "text", "data": str(text)}:
            return text_part(
                "\n\n".join(filter(None, (as_text(block.get("title")), as_text(block.get("context")), text)))
            )
        case kind, {"type": str(source)}:
            raise Untranslatable(f"a block of type {kind!r} with a source of type {source!r}")
    raise Untranslatable(f"a block of type {block['type']!r}")


def _part_from_chat(part: Json) -> Json:
    if part["type"] == "text":
        return text_part(part["text"])
    if part["type"] == "image_url":
        url = chat.image_in(part)["url"]
        return {"type": "image", "source": _source(url) or {"type": "url", "url": url}}
    file = as_object(part.get("file"))
    if part["type"] == "file" and (source := _source(as_text(file.get("file_data")))):
        return {"type": "document", "source": source} | (
            {"title": file["filename"]} if file.get("filename") else {}
        )
    raise Untranslatable("a file that is not a data URL" if file else f"a part of type {part['type']!r}")


def _source(url: str) -> Json | None:
    found = chat.split_data_url(url)
    return {"type": "base64", "media_type": found[0], "data": found[1]} if found else None
