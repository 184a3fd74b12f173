"""Puts a streamed chat reply together, from the many ways in which servers cut up tool calls."""

from dataclasses import dataclass, field

from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json, loads, to_text
from toolbridge.dialects.base import Assembler, Reply
from toolbridge.dialects.chat.merging import merge, merged
from toolbridge.dialects.chat.replies import details_of, read_reply
from toolbridge.dialects.common import as_text


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    kind: str = "function"
    arguments: list[str] = field(default_factory=list)
    rest: Json = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        text = "".join(self.arguments).strip()
        try:
            return text.endswith("}") and isinstance(loads(text.encode()), dict)
        except ValueError:
            return False

    def entry(self) -> Json:
        details = {
            "name": self.name,
            "input" if self.kind == "custom" else "arguments": "".join(self.arguments),
        }
        rest: Json = merged(self.rest)
        return {"id": self.id, "type": self.kind} | rest | {self.kind: rest.get(self.kind, {}) | details}


class ChatAssembler(Assembler):
    def __init__(self) -> None:
        self._message: Json = {"content": None}
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._choice: Json = {}
        self._envelope: Json = {}

    def feed(self, event: Json) -> Json | None:
        if isinstance(usage := event.pop("usage", None), dict):
            # Servers that repeat it give running totals.
            self._envelope["usage"] = usage
        choices = event.get("choices")
        choices = (
            [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []
        )
        shown = [choice for choice in choices if choice.get("index") or self._take(choice)]
        if shown and self._envelope.get("id"):
            event["choices"] = shown
            return event
        self._envelope.update((name, value) for name, value in event.items() if value)
        return event | {"choices": shown} if shown else None

    def finish(self, *, ended: bool) -> Reply:
        if not ended and not self._choice.get("finish_reason"):
            raise UpstreamError.broke_off()
        calls = [call.entry() for call in self._calls if call.name or any(call.arguments)]
        message = merged(self._message) | {"tool_calls": calls}
        return read_reply(self._envelope | {"choices": [self._choice | {"message": message}]})

    def _take(self, choice: Json) -> bool:
        """Absorb the first choice's part of a chunk, leave in it what the client may see, and say if there is any."""
        delta = choice.get("delta")
        if not isinstance(delta, dict):
            delta = choice["delta"] = {}
        delta.pop("role", None)
        if isinstance(pieces := delta.pop("tool_calls", None), list):
            for piece in pieces:
                if isinstance(piece, dict):
                    self._take_call(piece)
        merge(self._message, delta)
        shows = any(delta.values())
        if choice.get("finish_reason") or not shows:
            # What a chunk without text says of the choice goes out with the one ending.
            self._choice.update((name, value) for name, value in choice.items() if value and name != "delta")
            if shows:
                self._choice.pop("logprobs", None)
            choice["finish_reason"] = None
        return shows

    def _take_call(self, piece: Json) -> None:
        details = details_of(piece)
        call_id, name = as_text(piece.get("id")), as_text(details.get("name"))
        arguments = details.get("arguments", details.get("input"))
        arguments = (
            arguments if isinstance(arguments, str) else "" if arguments is None else to_text(arguments)
        )
        index = piece["index"] if isinstance(piece.get("index"), int) else None
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            call = _Call(call_id, kind="custom" if piece.get("custom") else "function")
            self._calls.append(call)
        if index is not None:
            self._by_index[index] = call
        if call_id:
            call.id = call.id or call_id
            self._by_id[call_id] = call
        if name.startswith(call.name):
            call.name = name or call.name
        elif not any(call.arguments):
            call.name += name
        call.arguments.append(arguments)
        unknown = {key: value for key, value in details.items() if key not in ("name", "arguments", "input")}
        rest = {
            key: value
            for key, value in piece.items()
            if key not in ("index", "id", "type", "function", "custom")
        }
        merge(call.rest, rest | {call.kind: unknown})

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call | None:
        """The call that a piece belongs to, or None if it opens a new one."""
        latest = self._calls[-1] if self._calls else None
        call = self._by_id.get(call_id, latest) if index is None else self._by_index.get(index)
        if call is None:
            # Some servers count every piece as a new index.
            return latest if latest and not call_id and not name and not latest.is_whole else None
        if call_id and call_id != call.id and call_id in self._by_id and self._by_id[call_id].id == call_id:
            return self._by_id[call_id] if not name or not self._by_id[call_id].is_whole else None
        if not name or not call.name:
            return call
        if call_id and call.id and call_id != call.id:
            # A server that makes up an id for each piece repeats the name, with the arguments still open.
            return call if name == call.name and any(call.arguments) and not call.is_whole else None
        starts_anew = name != call.name or (arguments.lstrip().startswith("{") and not call_id)
        return None if starts_anew and call.is_whole else call
