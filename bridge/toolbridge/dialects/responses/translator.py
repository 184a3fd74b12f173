"""Translates Responses requests and replies to and from chat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from toolbridge.core.json import Json
from toolbridge.dialects.base import Reply, Request
from toolbridge.dialects.chat import translator as chat
from toolbridge.dialects.common import as_object, as_text, objects_in, picked, text_part, without
from toolbridge.dialects.responses import content
from toolbridge.dialects.responses.items import (
    CLIENT_KINDS,
    NAMED_CALLS,
    annotations_from_chat,
    flat_name,
    functions_in,
    message_item,
    output_text,
    reasoning_in,
    texts_in,
)
from toolbridge.dialects.responses.replies import LEFT_OVER
from toolbridge.dialects.translator import FieldRules, Translator, Untranslatable, leave_out
from toolbridge.dialects.usage import Counts, count
from toolbridge.profiles.providers import Profile

_TO_CHAT = FieldRules(
    renamed={"max_output_tokens": "max_tokens"},
    hints=("client_metadata", "context_management", "max_tool_calls", "storage_routing", "truncation"),
    refused={"prompt": (), "top_logprobs": (0,), "access_programs": (), "image": ()},
)
_FROM_CHAT = FieldRules(
    renamed={"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"},
    hints=("prediction",),
    refused=chat.CHAT_ONLY | {"stop": ([],)},
)
# The bridge itself stores the response, with its metadata.
_THE_DOORS = ("tool_choice", "store", "metadata", "stream_options", "background")
_DELTAS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class ResponsesTranslator(Translator):
    own_names: ClassVar[Mapping[str, str]] = {
        "response_format": "text.format",
        "verbosity": "text.verbosity",
        "reasoning_effort": "reasoning.effort",
    }

    def fields_to_chat(self, fields: Json, ignored: set[str]) -> Json:
        fields = _TO_CHAT.apply(without(fields, *_THE_DOORS), ignored)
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
        return content.to_chat(items)

    def items_from_chat(self, messages: Sequence[Json]) -> list[Json]:
        return [item for message in messages for item in content.from_chat(message)]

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
            "tool_calls": [
                content.call_to_chat(item, True) for item in reply.items if item["type"] in NAMED_CALLS
            ],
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
        details, usage = as_object(reply.envelope.get("incomplete_details")), reply.usage
        ending = (
            "content_filter" if details.get("reason") == "content_filter" else "length" if details else "stop"
        )
        counts = Counts(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "input_tokens_details", "cache_write_tokens"),
            count(usage, "output_tokens_details", "reasoning_tokens"),
        )
        return chat.as_chat_reply(reply, message, ending, counts)

    def reply_from_chat(self, reply: Reply, request: Request) -> Reply:
        message = reply.items[0]
        items = []
        for item, part in filter(None, (shown_item(*shown, request) for shown in chat.shown_in(message))):
            if "annotations" in part:
                part["annotations"] = annotations_from_chat(message)
            items.append(item)
        items += [
            content.call_from_chat(entry) | {"status": "completed"} for entry in message.get("tool_calls", ())
        ]
        reason = _INCOMPLETE.get(chat.finish_reason_of(reply))
        envelope = {"model": reply.envelope.get("model"), "incomplete_details": reason and {"reason": reason}}
        return replace(reply, items=items, usage=usage_from(Counts.from_chat(reply.usage)), envelope=envelope)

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


def usage_from(counts: Counts) -> Json:
    return {
        "input_tokens": counts.prompt,
        "input_tokens_details": {"cached_tokens": counts.cached, "cache_write_tokens": counts.cache_written},
        "output_tokens": counts.completion,
        "output_tokens_details": {"reasoning_tokens": counts.reasoning},
        "total_tokens": counts.prompt + counts.completion,
    }
