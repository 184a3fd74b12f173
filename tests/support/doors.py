"""A client's side of a conversation through each door, on the vendors' own packages and their stream helpers.

The clients check every reply and event against the vendor's types, and resend only what they saw.
"""

import json
import re
from typing import NamedTuple

import anthropic
import openai

from support.chat import new_system_text

_SCHEMA = {"type": "object", "properties": {"shade": {"type": "string"}}}
_STRICT = {"max_retries": 0, "timeout": 60, "_strict_response_validation": True}

ERRORS = (openai.APIError, anthropic.APIError)


class Seen(NamedTuple):
    text: str
    calls: list
    """The id, name and arguments of each."""
    ending: str
    """stop, calls, length or refusal."""
    usage: tuple
    """The whole input, the output, and the cached part of the input."""
    parsed: object = None

    @property
    def code(self):
        return re.search(r"approve (\w+)", self.text)[1]


class Door:
    """`say` and `answer` take `tools` (names), `force` (True or a name), `think` and `format` (a pydantic model)."""

    def __init__(self, clients, model, *, stream, system=None, **options):
        self.clients, self.model, self.stream, self.options = clients, model, stream, options
        self.system = system or new_system_text()
        self.history, self.events = [], []

    def say(self, content, **options):
        self.history.append({"role": "user", "content": content})
        return self.send(**options)

    def answer(self, seen, *results, **options):
        self.history += self.results(list(zip([call[0] for call in seen.calls], results, strict=True)))
        return self.send(**options)

    def send(self, **options):
        self._before_reply = len(self.history)
        return self.request(**{"model": self.model} | self.options | options)

    def regenerate(self, **options):
        del self.history[self._before_reply :]
        return self.send(**options)

    def _call(self, resource, final, is_parsed, **request):
        if not self.stream:
            return (resource.parse if is_parsed else resource.create)(**request)
        with resource.stream(**request) as stream:
            self.events = []
            for event in stream:
                self.events.append(event)
            return final(stream)


class ChatDoor(Door):
    def results(self, pairs):
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text in pairs]

    def image(self, url):
        return [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]

    def streamed_text(self):
        return "".join(event.delta for event in self.events if event.type == "content.delta")

    def request(self, tools=(), force=None, think=False, format=None, **request):
        if tools:
            request["tools"] = [
                {"type": "function", "function": {"name": name, "parameters": _SCHEMA}} for name in tools
            ]
        if force:
            request["tool_choice"] = (
                "required" if force is True else {"type": "function", "function": {"name": force}}
            )
        request |= {"reasoning_effort": "low"} if think else {}
        request |= {"response_format": format} if format else {}
        request |= {"stream_options": {"include_usage": True}} if self.stream else {}
        messages = [{"role": "system", "content": self.system}, *self.history]
        # The helper's own final step refuses any reply that was cut off.
        final = lambda stream: stream.get_final_completion() if format else stream.current_completion_snapshot  # noqa: E731
        self.reply = self._call(
            self.clients.openai.chat.completions, final, format, messages=messages, **request
        )
        choice, usage = self.reply.choices[0], self.reply.usage
        message, entries = choice.message, choice.message.tool_calls or []
        fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        kept = {"tool_calls": [entry.model_dump(include=fields) for entry in entries]} if entries else {}
        self.history.append({"role": "assistant", "content": message.content or message.refusal} | kept)
        cached = usage and usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
        return Seen(
            message.content or message.refusal or "",
            [(entry.id, entry.function.name, json.loads(entry.function.arguments)) for entry in entries],
            "refusal" if message.refusal else choice.finish_reason.removeprefix("tool_"),
            usage and (usage.prompt_tokens, usage.completion_tokens, cached or 0),
            format and message.parsed,
        )


class MessagesDoor(Door):
    def results(self, pairs):
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in pairs]
        return [{"role": "user", "content": blocks}]

    def image(self, url):
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        return [{"type": "text", "text": "What is this?"}, {"type": "image", "source": source}]

    def streamed_text(self):
        return "".join(event.text for event in self.events if event.type == "text")

    def request(self, tools=(), force=None, think=False, format=None, **request):
        if tools:
            request["tools"] = [{"name": name, "input_schema": _SCHEMA} for name in tools]
        if force:
            request["tool_choice"] = {"type": "any"} if force is True else {"type": "tool", "name": force}
        request |= {"thinking": {"type": "enabled", "budget_tokens": 2000}} if think else {}
        request |= {"output_format": format} if format else {}
        request = {"system": self.system, "messages": self.history, "max_tokens": 4000} | request
        self.reply = self._call(
            self.clients.anthropic.messages, lambda s: s.get_final_message(), format, **request
        )
        if self.stream:
            _check_blocks(
                [event for event in self.events if event.type.startswith(("message_", "content_block_"))]
            )
        blocks, usage = self.reply.content, self.reply.usage
        kept = [block.model_dump(exclude_none=True, exclude={"parsed_output"}) for block in blocks]
        self.history.append({"role": "assistant", "content": kept})
        cached = usage.cache_read_input_tokens or 0
        return Seen(
            "".join(block.text for block in blocks if block.type == "text"),
            [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
            {"end_turn": "stop", "tool_use": "calls", "max_tokens": "length"}.get(
                self.reply.stop_reason, self.reply.stop_reason
            ),
            (
                usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0),
                usage.output_tokens,
                cached,
            ),
            format and self.reply.parsed_output,
        )


class ResponsesDoor(Door):
    def results(self, pairs):
        return [
            {"type": "function_call_output", "call_id": call_id, "output": text} for call_id, text in pairs
        ]

    def image(self, url):
        return [
            {"type": "input_text", "text": "What is this?"},
            {"type": "input_image", "image_url": url, "detail": "auto"},
        ]

    def streamed_text(self):
        return "".join(event.delta for event in self.events if event.type == "response.output_text.delta")

    def request(self, tools=(), force=None, think=False, format=None, **request):
        if tools:
            request["tools"] = [
                {"type": "function", "name": n, "parameters": _SCHEMA, "strict": False} for n in tools
            ]
        if force:
            request["tool_choice"] = "required" if force is True else {"type": "function", "name": force}
        request |= {"reasoning": {"effort": "low"}} if think else {}
        request |= {"text_format": format} if format else {}
        request = {"instructions": self.system, "input": self.history, "store": False} | request
        self.reply = self._call(
            self.clients.openai.responses, lambda _: self.events[-1].response, format, **request
        )
        if self.stream:
            _check_items(self.events)
        output, usage = self.reply.output, self.reply.usage
        dropped = {"parsed_arguments": True, "content": {"__all__": {"parsed"}}}
        self.history += [
            item.model_dump(exclude_none=True, exclude=dropped, warnings=False) for item in output
        ]
        calls = [
            (item.call_id, item.name, json.loads(item.arguments))
            for item in output
            if item.type == "function_call"
        ]
        refusal = "".join(
            p.refusal
            for item in output
            if item.type == "message"
            for p in item.content
            if p.type == "refusal"
        )
        return Seen(
            self.reply.output_text or refusal,
            calls,
            "refusal"
            if refusal
            else "length"
            if self.reply.status == "incomplete"
            else "calls"
            if calls
            else "stop",
            (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens),
            format and self.reply.output_parsed,
        )


DOORS = {"chat": ChatDoor, "messages": MessagesDoor, "responses": ResponsesDoor}


class Clients:
    def __init__(self, url, key="client-key"):
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key=key, **_STRICT)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key=key, **_STRICT)


def _check_blocks(events):
    order = " ".join(f"{event.type}{getattr(event, 'index', '')}" for event in events)
    block = r"content_block_start(\d+) (content_block_delta\2 )*content_block_stop\2 "
    assert re.fullmatch(rf"message_start ({block})*message_delta message_stop", order), order
    starts = [event.index for event in events if event.type == "content_block_start"]
    assert starts == list(range(len(starts)))


def _check_items(events):
    kinds, output = [event.type for event in events], events[-1].response.output
    assert [kind for kind in kinds if kind.count(".") == 1][:-1] == [
        "response.created",
        "response.in_progress",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].response.id == events[-1].response.id
    for kind in ("added", "done"):
        announced = [(e.output_index, e.item.id) for e in events if e.type == f"response.output_item.{kind}"]
        assert announced == [(index, item.id) for index, item in enumerate(output)]
