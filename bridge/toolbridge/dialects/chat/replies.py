"""Reads a chat reply, whole or streamed, mending what would break the next request.

Servers cut a stream up in many ways: `ChatAssembler` puts the calls together, and `merge` all the other fields.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from toolbridge.core.arguments import valid_json
from toolbridge.core.calls import Call
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Assembler, Reply
from toolbridge.dialects.common import as_json_text, as_text, usable_id
from toolbridge.dialects.streamed_arguments import is_object, is_placeholder, join_arguments

# OpenAI's word, Mistral's and DeepSeek's.
_CUT_OFF = ("length", "model_length", "insufficient_system_resource")
# OpenAI's word, and those that gateways pass on from Anthropic, Gemini, Bedrock and GLM.
_DISCARDED = re.compile(
    "content_filter|refusal|schema_enforcement_failed|safety|prohibited_content|recitation|guardrail|sensitive",
    re.IGNORECASE,
)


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
    if reason := _reason_to_discard(choice):
        choice, written = choice | discarded_for(reason), None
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


def discarded_for(reason: str) -> Json:
    """The ending of a reply that must not be acted on. The provider's own word goes beside chat's only one."""
    own_word = {} if reason == "content_filter" else {"native_finish_reason": reason}
    return {"finish_reason": "content_filter"} | own_word


def _reason_to_discard(choice: Json) -> str:
    reasons = (as_text(choice.get(name)) for name in ("native_finish_reason", "finish_reason"))
    return next(filter(_DISCARDED.match, reasons), "")


def read_calls(entries: list[Json], *, cut_off: bool = False) -> list[Call]:
    calls: dict[str, Call] = {}
    for entry in entries:
        details = details_of(entry)
        call_id, arguments = usable_id(entry.get("id"), calls), _arguments_in(details)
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


def _arguments_in(details: Json) -> str:
    return as_json_text(details.get("arguments", details.get("input")))


def text_of(content: Any) -> str:
    if isinstance(content, list):
        texts = (
            part.get("text") for part in content if isinstance(part, dict) and part.get("type") == "text"
        )
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    kind: str = "function"
    arguments: list[str] = field(default_factory=list)
    rest: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.arguments) if self.kind == "custom" else join_arguments(self.arguments)

    @property
    def is_whole(self) -> bool:
        return is_object(self.text)

    def entry(self) -> Json:
        details = {"name": self.name, "input" if self.kind == "custom" else "arguments": self.text}
        rest: Json = merged(self.rest)
        return {"id": self.id, "type": self.kind} | rest | {self.kind: rest.get(self.kind, {}) | details}


class ChatAssembler(Assembler):
    """Puts a streamed chat reply together. It gives back each chunk without its calls, role and ending."""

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
        shown = []
        for choice in choices if isinstance(choices := event.get("choices"), list) else ():
            if isinstance(choice, dict) and (choice.get("index") or self._take(choice)):
                shown.append(choice)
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
        elif len(delta) == 1 and delta.get("content") and not choice.get("finish_reason"):
            # Nearly every chunk is only more text.
            merge(self._message, delta)
            return True
        delta.pop("role", None)
        if isinstance(pieces := delta.pop("tool_calls", None), list):
            for piece in pieces:
                if isinstance(piece, dict):
                    self._take_call(piece)
        merge(self._message, delta)
        shows = any(delta.values())
        if choice.get("finish_reason") or not shows:
            # The choice's other fields, such as `finish_reason`, are held back for the turn's last chunk.
            if not _reason_to_discard(self._choice):
                self._choice.update((name, v) for name, v in choice.items() if v and name != "delta")
            if shows:
                self._choice.pop("logprobs", None)
            choice["finish_reason"] = None
        return shows

    def _take_call(self, piece: Json) -> None:
        details = details_of(piece)
        call_id, name = as_text(piece.get("id")), as_text(details.get("name"))
        arguments = _arguments_in(details)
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
            is_bare = not call_id and not name
            return (
                latest
                if is_bare and latest and (is_placeholder(latest.text) or not latest.is_whole)
                else None
            )
        if call_id and call_id != call.id and call_id in self._by_id and self._by_id[call_id].id == call_id:
            return self._by_id[call_id] if not name or not self._by_id[call_id].is_whole else None
        if not name or not call.name:
            return call
        if call_id and call.id and call_id != call.id:
            # A server that makes up an id for each piece repeats the name, with the arguments still open.
            return call if name == call.name and any(call.arguments) and not call.is_whole else None
        starts_anew = name != call.name or (arguments.lstrip().startswith("{") and not call_id)
        if not (starts_anew and call.is_whole):
            return call
        # A server that gives ids gives each call one, so a piece with none only restates or fills in this call.
        fills_in = is_placeholder(call.text) or call.text == arguments
        return call if call.id and name == call.name and fills_in else None


# Text under such a name arrives in pieces. Any other string is a label, which some servers repeat in every chunk.
_PIECEWISE = re.compile("content|text|reason|think|thought|refusal|summary|transcript|^data$|^arguments$")


class _Pieces(list[str]):
    """A string that is joined once, at the end."""


def merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        existing = whole.get(name)
        if type(existing) is _Pieces and type(value) is str:
            existing.append(value)
        elif value is None or value == "":
            # An empty value erases nothing, but its key is kept: DeepSeek wants even empty reasoning back.
            whole.setdefault(name, value)
        elif isinstance(value, dict):
            merge(existing if isinstance(existing, dict) else _put(whole, name, {}), value)
        elif isinstance(value, list) or type(existing) is list:
            parts = existing if type(existing) is list else _put(whole, name, _as_parts(merged(existing)))
            for part in _as_parts(value):
                _append(parts, part)
        else:
            whole[name] = _Pieces([value]) if isinstance(value, str) and _is_piecewise(name) else value


def merged(whole: Any) -> Any:
    """What `merge` has gathered, as plain JSON."""
    if isinstance(whole, _Pieces):
        return "".join(whole)
    if isinstance(whole, dict):
        return {name: merged(value) for name, value in whole.items()}
    return [merged(item) for item in whole] if isinstance(whole, list) else whole


@lru_cache(maxsize=256)
def _is_piecewise(name: str) -> bool:
    return "signature" not in name and bool(_PIECEWISE.search(name))


def _put(whole: Json, name: str, value: Any) -> Any:
    whole[name] = value
    return value


def _as_parts(value: Any) -> list[Any]:
    # Mistral streams `content` as parts while it thinks, and as a string afterwards.
    return value if isinstance(value, list) else [{"type": "text", "text": value}] if value else []


def _append(parts: list[Any], part: Any) -> None:
    if not isinstance(part, dict):
        parts.append(part)
        return
    last = parts[-1] if parts else None
    continues = (
        isinstance(last, dict)
        and str(part.get("type")).endswith(("text", "thinking", "summary"))
        and all(last.get(label) == part.get(label) for label in ("type", "index"))
        and not last.get("signature")
    )
    if not continues:
        parts.append({})
    merge(parts[-1], part)
