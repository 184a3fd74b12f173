"""Converts Messages requests, histories and replies to and from chat completions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from toolbridge.core.json import Json, dig, to_text
from toolbridge.dialects.base import Converter, FieldRules, Reply, Request, Untranslatable, leave_out
from toolbridge.dialects.cache_markers import lifted, marker_of
from toolbridge.dialects.chat import converter as chat
from toolbridge.dialects.chat.replies import call_entry, discarded_for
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
from toolbridge.dialects.messages.replies import CUT_OFF, DISCARDED, THINKING, as_input, is_blank, text_in
from toolbridge.dialects.messages.requests import INSTRUCTIONS, is_custom
from toolbridge.dialects.usage import ReplyUsage, count
from toolbridge.profiles.fitting import fit_format
from toolbridge.profiles.providers import Profile

FOREIGN = "toolbridge"
"""The signature on another API's reasoning, which is shown to the client and never sent to a provider."""

_TO_CHAT = FieldRules(
    renamed={"stop_sequences": "stop"},
    hints=("context_management", "diagnostics", "service_tier"),
    refused={"container": (), "mcp_servers": ([],), "inference_geo": ("global",), "speed": ("standard",)},
)
_FROM_CHAT = FieldRules(
    renamed={"max_completion_tokens": "max_tokens", "safety_identifier": "user"},
    hints=(
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
        *("metadata", "prediction", "service_tier"),
    ),
    refused=chat.CHAT_ONLY | {"store": (False,), "verbosity": ("medium",), "moderation": ()},
)
# The thinking budget that each level of effort stands for.
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


class MessagesConverter(Converter):
    """Converts between Messages and chat completions."""

    own_names: ClassVar[Mapping[str, str]] = {
        "stop": "stop_sequences",
        "user": "metadata.user_id",
        "reasoning_effort": "output_config.effort",
        "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    }

    def fields_to_chat(self, fields: Json, ignored: set[str]) -> Json:
        fields = _TO_CHAT.apply(fields, ignored)
        if fields.pop("tool_choice", {}).get("disable_parallel_tool_use"):
            fields["parallel_tool_calls"] = False
        if user := fields.pop("metadata", {}).get("user_id"):
            fields["user"] = chat.short_user(user)
        output, thinking = fields.pop("output_config", {}), fields.pop("thinking", {})
        if unknown := sorted(output.keys() - {"format", "effort"}):
            raise Untranslatable("a setting", f"output_config.{unknown[0]}")
        if wanted := fields.pop("output_format", None) or output.get("format"):
            schema = {
                "name": "output",
                "schema": wanted.get("schema"),
                "strict": _is_strict(wanted.get("schema")),
            }
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        leave_out(thinking, "thinking", ("type", "budget_tokens"), ignored)
        if effort := output.get("effort"):
            fields["reasoning_effort"] = "xhigh" if effort == "max" else effort
        elif budget := count(thinking, "budget_tokens"):
            fields["reasoning_effort"] = next((e for e in ("low", "medium") if budget <= _BUDGETS[e]), "high")
        elif thinking:
            # Without an effort, the model reasons as much as it does by default.
            ignored.add("thinking")
        return fields

    def fields_from_chat(self, fields: Json, profile: Profile, ignored: set[str]) -> Json:
        fields = _FROM_CHAT.apply(fields, ignored)
        if stop := fields.pop("stop", None):
            fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if user := fields.pop("user", None):
            fields["metadata"] = {"user_id": user}
        if fields.pop("parallel_tool_calls", True) is False:
            fields["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        output = dict(as_object(fields.pop("output_config", None)))
        wanted = chat.format_of(fields)
        if wanted["type"] == "json_schema":
            schema = as_object(wanted.get("schema"))
            if purpose := as_text(wanted.get("description")):
                schema = schema | {"description": f"{purpose}\n{as_text(schema.get('description'))}".strip()}
            output["format"] = {"type": "json_schema", "schema": fit_format(schema)}
        elif wanted["type"] == "json_object":
            fields["system"] = [text_part("Answer with one JSON object, and no other text or code fence.")]
        elif wanted["type"] != "text":
            raise Untranslatable("a format", "response_format")
        if (effort := fields.pop("reasoning_effort", "none")) != "none":
            _ask_to_think(fields, output, effort, profile)
        fields.setdefault("max_tokens", profile.max_tokens + count(fields, "thinking", "budget_tokens"))
        return fields | ({"output_config": output} if output else {})

    def tool_to_chat(self, tool: Json) -> list[Json] | None:
        if not is_custom(tool):
            return None
        details = picked(tool, "name", "description", "strict") | {"parameters": tool["input_schema"]}
        if examples := tool.get("input_examples"):
            details["description"] = (
                f"{details.get('description', '')}\nExamples: {to_text(examples)}".strip()
            )
        return [{"type": "function", "function": details} | picked(tool, "cache_control")]

    def tool_from_chat(self, definition: Json) -> Json:
        if "function" not in definition:
            raise Untranslatable("a custom tool, whose input is free text,")
        details = definition["function"]
        schema = details.get("parameters") or {"type": "object", "properties": {}}
        strict = (
            {"strict": True, "input_schema": fit_format(as_object(schema))} if details.get("strict") else {}
        )
        named = picked(details, "name", "description") | {"input_schema": schema}
        return named | strict | picked(definition, "cache_control")

    def items_to_chat(self, items: Sequence[Json]) -> list[Json]:
        return [message for item in items for message in to_chat(item)]

    def items_from_chat(self, messages: Sequence[Json]) -> list[Json]:
        return [from_chat(message) for message in messages]

    def reply_to_chat(self, reply: Reply) -> Reply:
        blocks = reply.items[0]["content"]
        cited = (each for block in blocks for each in objects_in(block.get("citations")) if each.get("url"))
        whole_text = {"start_index": 0, "end_index": len(reply.text)}
        message = {
            "content": reply.text,
            "reasoning_content": "".join(as_text(block.get("thinking")) for block in blocks),
            "tool_calls": calls_to_chat(blocks),
            "annotations": [
                {"type": "url_citation", "url_citation": picked(each, "url", "title") | whole_text}
                for each in cited
            ],
        }
        reason = reply.envelope.get("stop_reason")
        # A paused turn is unfinished, and "length" is chat's only word for that.
        finish = "length" if reason in (*CUT_OFF, "pause_turn") else "stop"
        ending = discarded_for(str(reason)) if reason in DISCARDED else {"finish_reason": finish}
        return chat.as_chat_reply(reply, message, ending, ReplyUsage.of(reply.usage))

    def reply_from_chat(self, reply: Reply, request: Request) -> Reply:
        message, counts = reply.items[0], ReplyUsage.of(reply.usage)
        shown = dict(chat.shown_in(message))
        blocks = (
            [foreign_thinking(shown["reasoning"])] if "reasoning" in shown and wants_thinking(request) else []
        )
        blocks += [text_part(shown[kind]) for kind in ("text", "refusal") if kind in shown]
        reason = (
            "refusal" if "refusal" in shown else _STOP_REASONS.get(chat.finish_reason_of(reply), "end_turn")
        )
        usage = {
            "input_tokens": max(counts.prompt - counts.cached - counts.cache_written, 0),
            "cache_read_input_tokens": counts.cached,
            "cache_creation_input_tokens": counts.cache_written,
            "output_tokens": counts.completion,
        }
        item = {"role": "assistant", "content": blocks + calls_from_chat(message)}
        envelope = {"model": reply.envelope.get("model"), "stop_reason": reason}
        return replace(reply, items=[item], usage=usage, envelope=envelope)

    def delta_of(self, event: Json) -> Json | None:
        match event.get("delta") or event.get("content_block"):
            case {"text": str(text)} if text:
                return {"content": text}
            case {"thinking": str(text)} if text:
                return {"reasoning_content": text}
        return None


def wants_thinking(request: Request) -> bool:
    """A client that has not asked for thinking takes the first block to be text."""
    return as_object(request.body.get("thinking")).get("type") not in (None, "disabled")


def foreign_thinking(text: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": FOREIGN}


def _ask_to_think(fields: Json, output: Json, effort: object, profile: Profile) -> None:
    if not isinstance(effort, str) or effort not in _BUDGETS:
        raise Untranslatable("a level of effort", "reasoning_effort")
    if profile.adaptive_thinking:
        fields.setdefault("thinking", {"type": "adaptive"})
        output["effort"] = "low" if effort == "minimal" else effort
        return
    budget, limit = _BUDGETS[effort], count(fields, "max_tokens")
    if 0 < limit <= _BUDGETS["minimal"]:
        raise Untranslatable(f"thinking within {limit} tokens", "reasoning_effort")
    if limit:
        # Thinking counts against the limit, and must leave room for the answer.
        budget = max(min(budget, limit // 2), _BUDGETS["minimal"])
    fields.setdefault("thinking", {"type": "enabled", "budget_tokens": budget})


def _is_strict(schema: object) -> bool:
    """OpenAI enforces a schema only if each object requires all its properties, and refuses to try otherwise."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, dict):
        return True
    required = schema.get("required")
    if schema.get("type") == "object" and not (
        schema.get("additionalProperties") is False
        and all(
            isinstance(required, list) and name in required for name in as_object(schema.get("properties"))
        )
    ):
        return False
    return all(map(_is_strict, without(schema, "required").values()))


def to_chat(item: Json) -> list[Json]:
    if is_plain(item):
        return [item]
    role, blocks = item["role"], parts_of(item["content"])
    if role == "assistant":
        if odd := [block["type"] for block in blocks if block["type"] not in ("text", "tool_use", *THINKING)]:
            raise Untranslatable(f"a block of type {odd[0]!r}")
        text, calls = text_in(blocks), calls_to_chat(blocks)
        said = {"content": text or None, "tool_calls": calls} if calls else {"content": text}
        return [{"role": role} | said | marker_of(*blocks)]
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
            rest.append(_part_to_chat(block) | marker_of(block))
            continue
        parts = [_part_to_chat(inner) for inner in parts_of(block.get("content"))]
        text = ("Error: " if block.get("is_error") else "") + text_in(parts, "\n")
        marker = marker_of(*objects_in(block.get("content")), block)
        answers.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text} | marker)
        if attached := [part for part in parts if part["type"] != "text"]:
            rest += [images_heading(block["tool_use_id"]), *attached]
    message = {"role": "system" if role == INSTRUCTIONS else role, "content": chat.simplest_content(rest)}
    return [*answers, lifted(message)] if rest or (role == "user" and not answers) else answers


def from_chat(message: Json) -> Json:
    if is_plain(message):
        return message
    role = message["role"]
    parts = [part for part in chat.content_parts(message) if not is_blank(part)]
    if role == "tool":
        content = (
            message["content"] if isinstance(message["content"], str) else [*map(_part_from_chat, parts)]
        )
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result | marker_of(*parts, message)]}
    blocks = [_part_from_chat(part) | marker_of(part) for part in parts] + calls_from_chat(message)
    if blocks:
        blocks[-1] |= marker_of(*objects_in(message.get("tool_calls")), message)
    return {"role": role if role in ("user", "assistant") else INSTRUCTIONS, "content": blocks}


def calls_to_chat(blocks: list[Json]) -> list[Json]:
    return [call_entry(b["id"], b["name"], to_text(b["input"])) for b in blocks if b["type"] == "tool_use"]


def calls_from_chat(message: Json) -> list[Json]:
    blocks = []
    for entry in message.get("tool_calls") or ():
        details = as_object(entry.get("function"))
        if "name" not in details:
            raise Untranslatable("a call of something other than a function")
        arguments = as_input(as_json_text(details.get("arguments") or ""))
        blocks.append({"type": "tool_use", "id": entry["id"], "name": details["name"], "input": arguments})
    return blocks


def _part_to_chat(block: Json) -> Json:
    match block["type"], block.get("source"):
        case "text", _:
            return text_part(block["text"])
        case "tool_reference", _:
            return text_part(f"The tool {as_text(block.get('tool_name'))} can now be called.")
        case "tool_addition" | "tool_removal" as change, _:
            name = as_text(dig(block, "tool", "name") or dig(block, "tool", "definition", "name"))
            return text_part(
                f"The tool {name} can {'now' if change == 'tool_addition' else 'no longer'} be called."
            )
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
