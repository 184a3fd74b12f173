"""One chat reply for the client, made of all the rounds of a turn."""

import secrets
import time
from collections.abc import Sequence

from toolbridge.core.calls import Call
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Reply, Request, Writer
from toolbridge.dialects.chat.replies import merge, merged, write_call
from toolbridge.dialects.common import BETWEEN_ROUNDS
from toolbridge.dialects.usage import report_usage

# An agent reads these as the size of its context.
_INPUT_COUNTS = (
    "prompt_tokens",
    "prompt_tokens_details",
    "prompt_cache_hit_tokens",
    "prompt_cache_miss_tokens",
)


class ChatWriter(Writer):
    """Writes a turn as one chat completions reply, whole or as events."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._message: Json = {"content": None}
        self._calls: list[Json] = []
        self._identity: Json = {}
        self._has_role = False
        self._bridge_spoke = False
        self._thought_after = 0
        """How many rounds there had been when the bridge last wrote reasoning."""

    def relay(self, events: Sequence[Json]) -> list[Json]:
        for event in events:
            event.update(self._identity or self._adopt_identity(event))
            for choice in event["choices"]:
                if not choice.get("index"):
                    self._show_delta(choice["delta"])
        return list(events)

    def write(self, deltas: Sequence[Json]) -> list[Json]:
        return self.relay([self._chunk(delta, {}) for delta in deltas])

    def show(self, reply: Reply) -> list[Json]:
        delta = {name: value for name, value in reply.items[0].items() if name not in ("role", "tool_calls")}
        if not self._request.stream:
            self._show_delta(delta)
            return []
        return self.relay([self._chunk(delta, reply.envelope)]) if any(delta.values()) else []

    def say(self, text: str) -> list[Json]:
        self._bridge_spoke = True
        self._needs_gap = self._has_text
        return self.relay(
            [self._chunk({"refusal" if self._request.structured else "content": text}, self._envelope)]
        )

    def think(self, text: str) -> list[Json]:
        # The field has two names. A client reads one, so the model's own reasoning decides which.
        field = "reasoning" if self._message.get("reasoning") else "reasoning_content"
        follows_the_model = self._message.get(field) and self._thought_after != len(self._rounds)
        self._thought_after = len(self._rounds)
        return self.write([{field: BETWEEN_ROUNDS + text if follows_the_model else text}])

    def hand_over(self, items: Sequence[Json], calls: Sequence[Call]) -> None:
        entries = {entry["id"]: entry for entry in items[0]["tool_calls"]}
        self._calls = [
            write_call(entries[call.id], call, call.arguments if call.arguments.strip() else "{}")
            for call in calls
        ]

    def seen(self) -> list[Json]:
        message: Json = {"role": "assistant"} | merged(self._message)
        return [message | {"tool_calls": self._calls} if self._calls else message]

    def last_events(self) -> list[Json]:
        numbered = [call | {"index": index} for index, call in enumerate(self._calls)]
        events = [self._chunk({"tool_calls": [call]}, {}) for call in numbered]
        ending = self._chunk({}, self._envelope)
        ending["choices"][0] = self._last_choice() | {"delta": {}}
        events = self.relay([*events, ending])
        # The bridge asks every upstream for usage, to count it. The client gets it only if it asked too.
        if (self._request.body.get("stream_options") or {}).get("include_usage") and (usage := self._usage()):
            events.append(ending | {"choices": [], "usage": usage})
        ending.update(self._report)
        return events

    def failure(self, error: BridgeError) -> list[Json]:
        return [self._request.dialect.error_body(error)]

    def body(self) -> Json:
        envelope = self._envelope
        choices = [self._last_choice() | {"message": self.seen()[0]}, *envelope.get("choices", [])[1:]]
        body = envelope | self._adopt_identity(envelope) | {"object": "chat.completion", "choices": choices}
        return body | ({"usage": usage} if (usage := self._usage()) else {}) | self._report

    def _show_delta(self, delta: Json) -> None:
        text = delta.get("content")
        if text and isinstance(text, str):
            if self._needs_gap:
                delta["content"] = BETWEEN_ROUNDS + text
            self._has_text, self._needs_gap = True, False
        merge(self._message, delta)
        if not self._has_role:
            delta["role"], self._has_role = "assistant", True

    def _adopt_identity(self, source: Json) -> Json:
        self._identity = {
            "id": source.get("id") or f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk",
            "created": source.get("created") or int(time.time()),
            "model": source.get("model") or self._request.model,
        }
        return self._identity

    def _chunk(self, delta: Json, envelope: Json) -> Json:
        rest = {name: value for name, value in envelope.items() if name != "usage"}
        return rest | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}

    def _last_choice(self) -> Json:
        choice: Json = self._envelope.get("choices", [{}])[0]
        reason = choice.get("finish_reason")
        if self._calls and reason != "length":
            reason = "tool_calls"
        elif self._bridge_spoke or reason in (None, "", "tool_calls"):
            reason = "stop"
        return {name: value for name, value in choice.items() if name != "message"} | {
            "index": 0,
            "finish_reason": reason,
        }

    def _usage(self) -> Json | None:
        rounds = [reply.usage for reply in self._rounds]
        is_agent = bool(self._request.client_tools) and len(rounds) > 1
        usage = report_usage(rounds, last_only=_INPUT_COUNTS if is_agent else ())
        if usage and is_agent:
            counts = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
            usage["total_tokens"] = sum(count for count in counts if isinstance(count, int))
        return usage
