"""One Messages reply for the client, made of all the rounds of a turn."""

import secrets
from collections.abc import Sequence

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.calls import Call
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, to_text
from toolbridge.dialects.base import Reply, Request, Writer
from toolbridge.dialects.chat.converter import shown_in
from toolbridge.dialects.common import BETWEEN_ROUNDS, as_object, text_part, without
from toolbridge.dialects.messages.converter import FOREIGN, foreign_thinking, wants_thinking
from toolbridge.dialects.messages.replies import CUT_OFF, Blocks
from toolbridge.dialects.usage import report_usage

# An agent reads these as the size of its context.
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation")
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0}
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
# The fields of a block that are streamed as deltas, each with the delta's type.
_STREAMED = {"text": "text_delta", "thinking": "thinking_delta", "signature": "signature_delta"}


class MessagesWriter(Writer):
    """Writes a turn as one Messages reply, whole or as events."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._blocks = Blocks()
        self._positions: dict[int, int] = {}
        self._identity: Json = {}
        self._writing: str | None = None
        """The type of the block that `write` has left open."""
        self._writing_in_round = 0
        self._calls: list[Json] = []
        self._ending: Json = {}

    def relay(self, events: Sequence[Json]) -> list[Json]:
        sent = []
        for event in events:
            if event["type"] == "content_block_start":
                sent += self._begin(event.pop("message", {}))
                sent += self._close()
                self._positions[event["index"]] = self._blocks.start(event["content_block"])
            event["index"] = self._positions[event["index"]]
            if event["type"] == "content_block_delta":
                self._add(event["index"], event["delta"])
            sent.append(event)
        return sent

    def write(self, deltas: Sequence[Json]) -> list[Json]:
        sent = []
        for kind, text in (shown for delta in deltas for shown in shown_in(delta)):
            if kind != "reasoning" or wants_thinking(self._request):
                sent += self._write(kind, text)
        return sent

    def think(self, text: str) -> list[Json]:
        # A block of its own, apart from any reasoning of the model's that is still open.
        ended = self._close() if self._writing_in_round != len(self._rounds) else []
        return ended + self._write("reasoning", text)

    def _write(self, kind: str, text: str) -> list[Json]:
        block = foreign_thinking("") | {"signature": ""} if kind == "reasoning" else text_part("")
        name, sent = block["type"], []
        if self._writing != name:
            sent = self.relay([_start(block)])
            self._writing = name
        self._writing_in_round = len(self._rounds)
        return sent + self.relay([_delta({"type": _STREAMED[name], name: text})])

    def show(self, reply: Reply) -> list[Json]:
        blocks = [block for block in reply.items[0]["content"] if block["type"] != "tool_use"]
        begun = self._begin(reply.envelope) if blocks else []
        return begun + self.relay([event for block in blocks for event in _events_of(block)])

    def say(self, text: str) -> list[Json]:
        refusal = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": text}}
        self._ending = refusal if self._request.structured else {"stop_reason": "end_turn"}
        self._needs_gap = self._has_text
        return self.relay(_events_of(text_part(text)))

    def hand_over(self, items: Sequence[Json], calls: Sequence[Call]) -> None:
        blocks = {block["id"]: block for block in items[0]["content"] if block["type"] == "tool_use"}
        self._calls = [blocks[call.id] | {"name": call.name, "input": _input_of(call)} for call in calls]

    def seen(self) -> list[Json]:
        return [{"role": "assistant", "content": self._blocks.content() + self._calls}]

    def last_events(self) -> list[Json]:
        sent = self._begin(self._envelope) + self._close()
        body, calls, self._calls = self.body(), self._calls, []
        sent += self.relay([event for call in calls for event in _events_of(call)])
        rest = without(body, *self._identity, *_ENDING, "content")
        ending = {name: body[name] for name in _ENDING if name in body}
        return [*sent, rest | {"type": "message_delta", "delta": ending}, {"type": "message_stop"}]

    def failure(self, error: BridgeError) -> list[Json]:
        return [self._request.dialect.error_body(error)]

    def body(self) -> Json:
        envelope = self._envelope
        self._begin(envelope)
        self._close()
        reason = envelope.get("stop_reason")
        if self._calls and reason not in CUT_OFF:
            reason = "tool_use"
        elif not reason or reason == "tool_use":
            reason = "end_turn"
        rounds = [reply.usage for reply in self._rounds]
        usage = report_usage(rounds, last_only=_INPUT_COUNTS if self._request.client_tools else ())
        whole = {
            "content": self.seen()[0]["content"],
            "stop_reason": reason,
            "usage": _NO_USAGE | (usage or {}),
        }
        return {"stop_sequence": None} | envelope | self._identity | whole | self._ending | self._report

    def _begin(self, source: Json) -> list[Json]:
        if self._identity:
            return []
        self._identity = {
            "id": source.get("id") or f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": source.get("model") or self._request.model,
        }
        usage = _NO_USAGE | as_object(source.get("usage"))
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return [{"type": "message_start", "message": source | self._identity | empty}]

    def _close(self) -> list[Json]:
        was_open, self._writing = self._writing, None
        # Some clients read a signature only from its delta.
        signed = [_delta({"type": "signature_delta", "signature": FOREIGN})] if was_open == "thinking" else []
        return self.relay([*signed, {"type": "content_block_stop", "index": 0}]) if was_open else []

    def _add(self, position: int, delta: Json) -> None:
        if (text := delta.get("text")) and isinstance(text, str):
            if self._needs_gap:
                delta["text"] = BETWEEN_ROUNDS + text
            self._has_text, self._needs_gap = True, False
        self._blocks.add(position, delta)


def _input_of(call: Call) -> Json:
    try:
        return parse_arguments(call.arguments)
    except BadArguments:
        # The input must be an object, and an empty one would pass for what the model meant.
        return {"INVALID_JSON": call.arguments}


def _start(block: Json) -> Json:
    return {"type": "content_block_start", "index": 0, "content_block": block}


def _delta(delta: Json) -> Json:
    return {"type": "content_block_delta", "index": 0, "delta": delta}


def _events_of(block: Json) -> list[Json]:
    streamed = [name for name in _STREAMED if isinstance(block.get(name), str)]
    deltas = [{"type": _STREAMED[name], name: block[name]} for name in streamed if block[name]]
    emptied: Json = dict.fromkeys(streamed, "")
    if block["type"] in ("tool_use", "server_tool_use"):
        emptied["input"] = {}
        deltas.append({"type": "input_json_delta", "partial_json": to_text(block.get("input"))})
    return [_start(block | emptied), *map(_delta, deltas), {"type": "content_block_stop", "index": 0}]
