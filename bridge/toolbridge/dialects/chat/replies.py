"""Reads a whole chat reply, mending what would break the next request."""

from typing import Any

from toolbridge.core.calls import Call
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json, to_text
from toolbridge.dialects.base import Reply
from toolbridge.dialects.common import usable_id
from toolbridge.execution.arguments import valid_json

# OpenAI's word, Mistral's and DeepSeek's.
_CUT_OFF = ("length", "model_length", "insufficient_system_resource")


def read_reply(body: Json) -> Reply:
    match body.get("choices"):
        case [{"message": dict(message)} as choice, *_]:
            pass
        case _:
            raise UpstreamError("The upstream's reply holds no message.")
    if (ending := choice.get("finish_reason")) == "error":
        raise UpstreamError.unfinished(choice.get("error"))
    cut_off = ending in _CUT_OFF
    written = message.get("tool_calls")
    entries = [entry for entry in written if isinstance(entry, dict)] if isinstance(written, list) else []
    calls = read_calls(entries, cut_off=cut_off)
    item = {name: value for name, value in message.items() if name != "tool_calls"} | {"role": "assistant"}
    if calls:
        item["content"] = item.get("content") or None
        item["tool_calls"] = [
            write_call(entry, call, valid_json(call.arguments))
            for entry, call in zip(entries, calls, strict=True)
        ]
    usage = body.get("usage")
    envelope = body | {"choices": [choice | {"message": None}, *body["choices"][1:]]}
    return Reply(
        [item],
        calls,
        text_of(item.get("content")),
        cut_off,
        usage if isinstance(usage, dict) else None,
        envelope,
    )


def read_calls(entries: list[Json], *, cut_off: bool = False) -> list[Call]:
    calls: dict[str, Call] = {}
    for entry in entries:
        details = details_of(entry)
        call_id, arguments = usable_id(entry.get("id"), calls), details.get("arguments", details.get("input"))
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_text(arguments)
        unfinished = cut_off and entry is entries[-1] and valid_json(arguments) != arguments
        calls[call_id] = Call(call_id, str(details.get("name") or "unnamed"), arguments, unfinished)
    return list(calls.values())


def write_call(entry: Json, call: Call, arguments: str) -> Json:
    """The model's own entry, with its unknown fields, under `call`'s id."""
    written = {name: value for name, value in entry.items() if name != "index"} | {"id": call.id}
    if isinstance(entry.get("custom"), dict):
        return written | {"custom": entry["custom"] | {"name": call.name}}
    return written | {
        "type": "function",
        "function": details_of(entry) | {"name": call.name, "arguments": arguments},
    }


def call_entry(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def details_of(entry: Json) -> Json:
    details = entry.get("custom") or entry.get("function")
    return details if isinstance(details, dict) else {}


def text_of(content: Any) -> str:
    if isinstance(content, list):
        texts = (
            part.get("text") for part in content if isinstance(part, dict) and part.get("type") == "text"
        )
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
