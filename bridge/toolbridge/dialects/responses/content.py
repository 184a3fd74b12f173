"""Translates the items of a history between Responses and chat."""

from collections.abc import Sequence

from toolbridge.core.json import Json, to_text
from toolbridge.dialects.chat import translator as chat
from toolbridge.dialects.chat.replies import call_entry, details_of
from toolbridge.dialects.common import (
    as_object,
    as_text,
    images_heading,
    is_plain,
    parts_of,
    picked,
    text_part,
)
from toolbridge.dialects.responses.items import NAMED_CALLS, kind_of, name_of, texts_in
from toolbridge.dialects.translator import Untranslatable


def to_chat(items: Sequence[Json]) -> list[Json]:
    messages: list[Json] = []
    attached: list[Json] = []
    for item in items:
        kind, role = kind_of(item), item.get("role")
        last: Json = messages[-1] if messages else {"role": None}
        if role == "user" and is_plain(item):
            messages.append(item)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            parts = [_part_to_chat(part) for part in parts_of(item["output"], "input_text")]
            messages.append(
                {"role": "tool", "tool_call_id": item["call_id"], "content": "\n".join(texts_in(parts))}
            )
            if others := [part for part in parts if part["type"] != "text"]:
                attached += [images_heading(item["call_id"]), *others]
        elif kind in NAMED_CALLS or (kind == "message" and role == "assistant"):
            # Chat wants one message for the whole of a reply.
            if last["role"] != "assistant":
                messages.append(last := {"role": "assistant", "content": None})
            if kind == "message":
                last["content"] = (last["content"] or "") + "".join(texts_in(item.get("content")))
            else:
                last.setdefault("tool_calls", []).append(call_to_chat(item))
        elif kind == "message":
            said = chat.simplest_content(
                [_part_to_chat(part) for part in parts_of(item["content"], "input_text")]
            )
            if role != "user" and last["role"] == "system" and isinstance(said, str):
                # Many chat templates know no developer role, and take only one system message.
                last["content"] = chat.simplest_content([*parts_of(last["content"]), text_part(said)])
            else:
                messages.append({"role": "user" if role == "user" else "system", "content": said})
        elif kind != "reasoning":
            raise Untranslatable(f"an item of type {kind!r}")
    if attached:
        end = max(index for index, message in enumerate(messages) if message["role"] == "tool") + 1
        messages.insert(end, {"role": "user", "content": attached})
    return messages


def from_chat(message: Json) -> list[Json]:
    if is_plain(message) and message["content"]:
        return [message]
    role, parts = message["role"], chat.content_parts(message)
    if role == "assistant":
        text = "".join(texts_in([_part_from_chat(part) for part in parts]))
        calls = [call_from_chat(entry) for entry in message.get("tool_calls") or ()]
        return [{"role": role, "content": text}, *calls] if text else calls
    is_text = isinstance(message["content"], str) and len(parts) <= 1
    said = message["content"] if is_text else [_part_from_chat(part) for part in parts]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": said}]
    return [{"role": role, "content": said}]


def call_to_chat(item: Json, keep_custom: bool = False) -> Json:
    if item["type"] == "function_call":
        return call_entry(item["call_id"], name_of(item), item["arguments"])
    if keep_custom:
        return {"id": item["call_id"], "type": "custom", "custom": picked(item, "name", "input")}
    return call_entry(item["call_id"], name_of(item), to_text(picked(item, "input")))


def call_from_chat(entry: Json) -> Json:
    details = details_of(entry)
    if "name" not in details:
        raise Untranslatable("a call of something other than a function")
    call = {"call_id": entry["id"], "name": details["name"]}
    if entry.get("custom"):
        return {"type": "custom_tool_call"} | call | {"input": as_text(details.get("input"))}
    written = details.get("arguments") or "{}"
    return (
        {"type": "function_call"}
        | call
        | {"arguments": written if isinstance(written, str) else to_text(written)}
    )


def _part_to_chat(part: Json) -> Json:
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)}:
            return text_part(text)
        case {"type": "input_image", "image_url": str(url)}:
            return chat.image_part(
                url, **(picked(part, "detail") if part.get("detail") in ("low", "high") else {})
            )
        case {"type": "input_file"} if not part.get("file_url"):
            return {"type": "file", "file": picked(part, "file_id", "file_data", "filename")}
        case {"type": "input_image" | "input_file"}:
            raise Untranslatable("an image given by its file_id, or a file given by its URL,")
    raise Untranslatable(f"a part of type {part['type']!r}")


def _part_from_chat(part: Json) -> Json:
    if part["type"] == "text":
        return text_part(part["text"], "input_text")
    if part["type"] == "image_url":
        image = chat.image_in(part)
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    if part["type"] == "file":
        return as_object(part.get("file")) | {"type": "input_file"}
    raise Untranslatable(f"a part of type {part['type']!r}")
