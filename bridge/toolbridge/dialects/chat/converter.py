"""Chat's side of a translation, and the pieces of chat that the other dialects build and take apart."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from toolbridge.core.json import Json, digest
from toolbridge.dialects.base import Converter, Reply, Request, Untranslatable
from toolbridge.dialects.cache_markers import CONTROL, joined_between_markers
from toolbridge.dialects.chat.replies import text_of
from toolbridge.dialects.chat.requests import CLIENT_KINDS, kind_of
from toolbridge.dialects.common import as_object, as_text, parts_of, picked, text_part
from toolbridge.dialects.usage import ReplyUsage
from toolbridge.profiles.providers import Profile

# Neither of the other APIs has these. The values that ask for nothing are what many clients send unasked.
CHAT_ONLY: dict[str, Sequence[Any]] = {
    "n": (1,),
    "seed": (),
    "audio": (),
    "functions": (),
    "function_call": (),
    "web_search_options": (),
    "modalities": (["text"],),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
}
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_MAX_USER = 64


class ChatConverter(Converter):
    """Chat is the format that translations pass through, so there is next to nothing to convert."""

    def fields_to_chat(self, fields: Json, ignored: set[str]) -> Json:
        return {
            name: value for name, value in fields.items() if name not in ("tool_choice", "stream_options")
        }

    def fields_from_chat(self, fields: Json, profile: Profile, ignored: set[str]) -> Json:
        fields = {profile.max_tokens_field if name == "max_tokens" else name: v for name, v in fields.items()}
        if not profile.cache_key and fields.pop("prompt_cache_key", None):
            ignored.add("prompt_cache_key")
        if not profile.cache_markers and fields.pop(CONTROL, None):
            ignored.add(CONTROL)
        return fields

    def tool_to_chat(self, tool: Json) -> list[Json] | None:
        return [tool] if kind_of(tool) in CLIENT_KINDS else None

    def tool_from_chat(self, definition: Json) -> Json:
        return definition

    def items_to_chat(self, items: Sequence[Json]) -> list[Json]:
        return list(items)

    def items_from_chat(self, messages: Sequence[Json]) -> list[Json]:
        return list(messages)

    def reply_to_chat(self, reply: Reply) -> Reply:
        return reply

    def reply_from_chat(self, reply: Reply, request: Request) -> Reply:
        return reply

    def delta_of(self, event: Json) -> Json | None:
        return next((choice["delta"] for choice in event["choices"] if not choice.get("index")), None)


def image_part(url: str, **details: Any) -> Json:
    return {"type": "image_url", "image_url": {"url": url} | details}


def image_in(part: Json) -> Json:
    """The `url` and `detail` of an image part."""
    match part.get("image_url"):
        case str(url):
            return {"url": url}
        case {"url": str()}:
            return as_object(part["image_url"])
    raise Untranslatable("an image with no URL")


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text."""
    found = _DATA_URL.match(url)
    return (found[1], url[found.end() :]) if found else None


def simplest_content(parts: Sequence[Json]) -> str | list[Json]:
    """A string wherever one will do, as many servers take nothing else."""
    if all(part["type"] == "text" for part in parts):
        return joined_between_markers(parts)
    return list(parts)


def content_parts(message: Json) -> list[Json]:
    """A message's parts, with what chat keeps beside them and the other APIs have no place for."""
    if message["role"] == "function" or message.get("function_call") or message.get("audio"):
        raise Untranslatable("a function_call, a function message or audio")
    parts = [
        text_part(as_text(part.get("refusal"))) if part.get("type") == "refusal" else part
        for part in parts_of(message.get("content") or message.get("refusal"))
        if part.get("type") != "thinking"
    ]
    is_named = message["role"] == "user" and message.get("name")
    return [text_part(f"{message['name']}:"), *parts] if is_named else parts


def shown_in(delta: Json) -> list[tuple[str, str]]:
    """The reasoning, text and refusal of a delta or a message, each with its kind."""
    texts = (
        ("reasoning", as_text(delta.get("reasoning_content") or delta.get("reasoning"))),
        ("text", text_of(delta.get("content"))),
        ("refusal", as_text(delta.get("refusal"))),
    )
    return [(kind, text) for kind, text in texts if text]


def as_chat_reply(reply: Reply, message: Json, ending: Json, counts: ReplyUsage) -> Reply:
    """`reply`, with the item, the `finish_reason` and the usage that chat would have given it."""
    item = {"role": "assistant", "content": None} | {name: value for name, value in message.items() if value}
    choice = {"index": 0} | ending
    envelope = {"model": reply.envelope.get("model"), "choices": [choice]}
    return replace(reply, items=[item], usage=counts.to_chat() if reply.usage else None, envelope=envelope)


def finish_reason_of(reply: Reply) -> str:
    given = reply.envelope.get("choices", [{}])[0].get("finish_reason")
    return "length" if reply.cut_off else as_text(given)


def native_reason_of(reply: Reply) -> Json:
    return picked(reply.envelope.get("choices", [{}])[0], "native_finish_reason")


def format_of(fields: Json) -> Json:
    """Takes `response_format` out of `fields`, and gives it with its `json_schema` unwrapped."""
    wanted = as_object(fields.pop("response_format", None))
    return {"type": wanted.get("type", "text")} | as_object(wanted.get("json_schema"))


def short_user(user: str) -> str:
    return user if len(user) <= _MAX_USER else digest(user)
