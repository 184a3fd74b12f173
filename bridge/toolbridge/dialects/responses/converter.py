"""Converts Responses requests, histories and replies to and from chat completions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from toolbridge.core.json import Json, to_text
from toolbridge.dialects.base import Converter, FieldRules, Reply, Request, Untranslatable, leave_out
from toolbridge.dialects.cache_markers import lifted, marker_of
from toolbridge.dialects.chat import converter as chat
from toolbridge.dialects.chat.replies import call_entry, details_of
from toolbridge.dialects.common import (
    as_json_text,
    as_object,
    as_text,
    images_heading,
    is_plain,
    objects_in,
    parts_of,
    picked,
    text_part,
    without,
)
from toolbridge.dialects.responses.items import (
    CLIENT_KINDS,
    DECLARATIONS,
    NAMED_CALLS,
    TOOL_SEARCH,
    annotations_from_chat,
    flat_name,
    functions_in,
    is_own_search,
    kind_of,
    message_item,
    name_of,
    names_in,
    output_text,
    reasoning_in,
    texts_in,
)
from toolbridge.dialects.responses.replies import LEFT_OVER
from toolbridge.dialects.usage import ReplyUsage, count
from toolbridge.profiles.providers import Profile

_TO_CHAT = FieldRules(
    renamed={"max_output_tokens": "max_tokens"},
    hints=("client_metadata", "context_management", "max_tool_calls", "storage_routing", "truncation"),
    refused={"prompt": (), "top_logprobs": (0,), "access_programs": (), "image": ()},
)
_FROM_CHAT = FieldRules(
    renamed={"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"},
    hints=("prediction", "cache_control"),
    refused=chat.CHAT_ONLY | {"stop": ([],)},
)
# The bridge itself stores the response, with its metadata.
_HANDLED_HERE = ("tool_choice", "store", "metadata", "stream_options", "background")
_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class ResponsesConverter(Converter):
    """Converts between Responses and chat completions."""

    own_names: ClassVar[Mapping[str, str]] = {
        "response_format": "text.format",
        "verbosity": "text.verbosity",
        "reasoning_effort": "reasoning.effort",
    }

    def fields_to_chat(self, fields: Json, ignored: set[str]) -> Json:
        fields = _TO_CHAT.apply(without(fields, *_HANDLED_HERE), ignored)
        include, reasoning, text = (
            fields.pop("include", ()),
            fields.pop("reasoning", {}),
            fields.pop("text", {}),
        )
        if "message.output_text.logprobs" in include:
            raise Untranslatable("a request for log probabilities", "include")
        if reasoning.get("mode") not in (None, "standard"):
            raise Untranslatable("a setting", "reasoning.mode")
        if include:
            ignored.add("include")
        leave_out(reasoning, "reasoning", ("effort", "mode"), ignored)
        leave_out(text, "text", ("format", "verbosity"), ignored)
        if effort := reasoning.get("effort"):
            fields["reasoning_effort"] = effort
        wanted = text.get("format") or {"type": "text"}
        if wanted.get("type") == "json_schema":
            fields["response_format"] = {"type": "json_schema", "json_schema": without(wanted, "type")}
        elif wanted.get("type", "text") != "text":
            fields["response_format"] = wanted
        return fields | picked(text, "verbosity")

    def fields_from_chat(self, fields: Json, profile: Profile, ignored: set[str]) -> Json:
        fields = {"store": False} | _FROM_CHAT.apply(fields, ignored)
        if 0 < count(fields, "max_output_tokens") < profile.least_max_tokens:
            fields["max_output_tokens"] = profile.least_max_tokens
        if effort := fields.pop("reasoning_effort", None):
            fields["reasoning"] = as_object(fields.get("reasoning")) | {"effort": effort}
        text = picked(fields, "verbosity")
        if (wanted := chat.format_of(fields))["type"] != "text":
            # Strict is this API's default, and not chat's.
            text["format"] = ({"strict": False} if wanted["type"] == "json_schema" else {}) | wanted
        return without(fields, "verbosity") | ({"text": text} if text else {})

    def tool_to_chat(self, tool: Json) -> list[Json] | None:
        if is_own_search(tool):
            details = picked(tool, "description", "parameters") | {"name": TOOL_SEARCH}
            return [{"type": "function", "function": details}]
        if tool["type"] not in (*CLIENT_KINDS, "namespace"):
            return None
        definitions = []
        for namespace, inner in functions_in([tool]):
            details = picked(inner, "description", "parameters") | {
                "name": flat_name(namespace, inner["name"])
            }
            if inner["type"] == "custom":
                # Few servers but OpenAI's have tools that take free text.
                grammar = as_text(as_object(inner.get("format")).get("definition"))
                note = "Put the whole input in `input`." + (
                    grammar and f" It follows this grammar:\n{grammar}"
                )
                details |= {
                    "description": f"{details.get('description', '')}\n{note}".strip(),
                    "parameters": _FREE_TEXT,
                }
            definitions.append(
                {"type": "function", "function": details | ({"strict": True} if inner.get("strict") else {})}
            )
        return definitions

    def tool_from_chat(self, definition: Json) -> Json:
        if "function" in definition:
            # Left out, `strict` would be tried, and the model made to fill in every optional parameter.
            defaults = {"parameters": None, "strict": False}
            return defaults | as_object(definition["function"]) | {"type": "function"}
        details = as_object(definition["custom"])
        grammar = as_object(as_object(details.get("format")).get("grammar"))
        return details | {"type": "custom"} | ({"format": {"type": "grammar"} | grammar} if grammar else {})

    def items_to_chat(self, items: Sequence[Json]) -> list[Json]:
        return to_chat(items)

    def items_from_chat(self, messages: Sequence[Json]) -> list[Json]:
        return [item for message in messages for item in from_chat(message)]

    def reply_to_chat(self, reply: Reply) -> Reply:
        parts = [
            p for item in reply.items if item["type"] == "message" for p in objects_in(item.get("content"))
        ]
        notes = (each for part in parts for each in objects_in(part.get("annotations")))
        message = {
            "content": "".join(as_text(part.get("text")) for part in parts),
            "refusal": "".join(as_text(part.get("refusal")) for part in parts),
            "reasoning_content": "".join(
                reasoning_in(item) for item in reply.items if item["type"] == "reasoning"
            ),
            "tool_calls": [call_to_chat(item, True) for item in reply.items if item["type"] in NAMED_CALLS],
            # Where routers put them.
            "images": [
                chat.image_part(f"data:image/{item.get('output_format') or 'png'};base64,{item['result']}")
                for item in reply.items
                if item["type"] == "image_generation_call" and item.get("result")
            ],
            "annotations": [
                {"type": "url_citation", "url_citation": without(each, "type")}
                for each in notes
                if each.get("type") == "url_citation"
            ],
        }
        details = as_object(reply.envelope.get("incomplete_details"))
        ending = (
            "content_filter" if details.get("reason") == "content_filter" else "length" if details else "stop"
        )
        return chat.as_chat_reply(reply, message, {"finish_reason": ending}, ReplyUsage.of(reply.usage))

    def reply_from_chat(self, reply: Reply, request: Request) -> Reply:
        message = reply.items[0]
        items = []
        for item, part in filter(None, (shown_item(*shown, request) for shown in chat.shown_in(message))):
            if "annotations" in part:
                part["annotations"] = annotations_from_chat(message)
            items.append(item)
        items += [call_from_chat(entry) | {"status": "completed"} for entry in message.get("tool_calls", ())]
        reason = _INCOMPLETE.get(chat.finish_reason_of(reply))
        details = reason and {"reason": reason} | chat.native_reason_of(reply)
        envelope = {"model": reply.envelope.get("model"), "incomplete_details": details}
        return replace(reply, items=items, usage=usage_from(ReplyUsage.of(reply.usage)), envelope=envelope)

    def delta_of(self, event: Json) -> Json | None:
        if field := _DELTAS.get(event["type"]):
            return {field: as_text(event.get("delta"))}
        endings = event["events"] if event["type"] == LEFT_OVER else [event]
        unseen = [each["item"] for each in endings if each.get("announced") is False]
        text = "".join(
            text for item in unseen if item.get("type") == "message" for text in texts_in(item.get("content"))
        )
        return {"content": text} if text else None


def shown_item(kind: str, text: str, request: Request) -> tuple[Json, Json] | None:
    """The item that shows a chat reply's reasoning, text or refusal, and its one part."""
    if kind == "reasoning":
        part = text_part(text, "summary_text")
        return ({"type": "reasoning", "summary": [part]}, part) if request.body.get("reasoning") else None
    part = output_text(text) if kind == "text" else {"type": "refusal", "refusal": text}
    return message_item([part]), part


def usage_from(counts: ReplyUsage) -> Json:
    return {
        "input_tokens": counts.prompt,
        "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": counts.cache_written},
        "output_tokens": counts.completion,
        "output_tokens_details": {"reasoning_tokens": counts.reasoning},
        "total_tokens": counts.prompt + counts.completion,
    }


def to_chat(items: Sequence[Json]) -> list[Json]:
    messages: list[Json] = []
    attached: list[Json] = []
    for item in filter(None, map(_as_function_item, items)):
        kind, role = kind_of(item), item.get("role")
        last: Json = messages[-1] if messages else {"role": None}
        if role == "user" and is_plain(item):
            messages.append(item)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            parts = [_part_to_chat(part) for part in parts_of(item["output"], "input_text")]
            messages.append(
                {"role": "tool", "tool_call_id": item["call_id"], "content": "\n".join(texts_in(parts))}
                | marker_of(*objects_in(item["output"]))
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
            converted = chat.simplest_content(
                [_part_to_chat(part) | marker_of(part) for part in parts_of(item["content"], "input_text")]
            )
            if role != "user" and last["role"] == "system" and converted:
                # Many chat templates know no developer role, and take only one system message.
                last["content"] = chat.simplest_content([*parts_of(last["content"]), *parts_of(converted)])
            else:
                messages.append({"role": "user" if role == "user" else "system", "content": converted})
        elif kind != "reasoning":
            raise Untranslatable(f"an item of type {kind!r}")
    if attached:
        end = max(index for index, message in enumerate(messages) if message["role"] == "tool") + 1
        messages.insert(end, {"role": "user", "content": attached})
    return [*map(lifted, messages)]


def _as_function_item(item: Json) -> Json | None:
    """A client's tool search as an ordinary call and result. The tools that an item declares go in `tools`."""
    kind = item.get("type")
    if kind not in (*DECLARATIONS, "tool_search_call"):
        return item
    if item.get("execution") == "server" or not item.get("call_id"):
        return None
    if kind == "tool_search_call":
        call = {
            "call_id": item["call_id"],
            "name": TOOL_SEARCH,
            "arguments": to_text(item.get("arguments") or {}),
        }
        return {"type": "function_call"} | call
    found = ", ".join(names_in(item["tools"]))
    output = f"These tools can now be called: {found}." if found else "No tool was found."
    return {"type": "function_call_output", "call_id": item["call_id"], "output": output}


def from_chat(message: Json) -> list[Json]:
    if is_plain(message) and message["content"]:
        return [message]
    role, parts = message["role"], chat.content_parts(message)
    if role == "assistant":
        text = "".join(texts_in([_part_from_chat(part) for part in parts]))
        calls = [call_from_chat(entry) for entry in message.get("tool_calls") or ()]
        return [{"role": role, "content": text}, *calls] if text else calls
    is_text = isinstance(message["content"], str) and len(parts) <= 1
    converted = message["content"] if is_text else [_part_from_chat(part) | marker_of(part) for part in parts]
    if role == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": converted}
            | marker_of(message)
        ]
    return [{"role": role, "content": converted} | marker_of(message)]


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
    return {"type": "function_call"} | call | {"arguments": as_json_text(details.get("arguments") or "{}")}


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
