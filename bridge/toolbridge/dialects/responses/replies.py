"""Reads a response, whole or streamed."""

from collections import defaultdict
from dataclasses import dataclass, field

from toolbridge.core.arguments import valid_json
from toolbridge.core.calls import Call
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json, to_text
from toolbridge.dialects.base import Assembler, Reply
from toolbridge.dialects.common import as_json_text, as_object, as_text, objects_in, usable_id, without
from toolbridge.dialects.responses.items import NAMED_CALLS, is_call, kind_of, name_of, texts_in
from toolbridge.dialects.streamed_arguments import is_placeholder, join_arguments

ITEM_ADDED = "response.output_item.added"
ITEM_DONE = "response.output_item.done"
LEFT_OVER = "left_over"
"""The type of the assembler's last event, whose `events` are the `done` events that the server left out."""


def read_reply(body: Json) -> Reply:
    if not isinstance(body.get("output"), list):
        raise UpstreamError("The upstream's reply holds no output.")
    if body.get("status") in ("failed", "cancelled"):
        raise UpstreamError.unfinished()
    if body.get("status") == "incomplete" and not body.get("incomplete_details"):
        body = body | {"incomplete_details": {"reason": "max_output_tokens"}}
    reason = as_object(body.get("incomplete_details")).get("reason")
    cut_off = reason == "max_output_tokens"
    output = [item for item in objects_in(body["output"]) if isinstance(item.get("type"), str)]
    calls: dict[str, Call] = {}
    items = []
    for item in output:
        if is_call(item):
            if reason == "content_filter":
                continue
            arguments = as_json_text(item.get("arguments", item.get("input")) or "")
            is_cut = bool(reason) and item is output[-1] and valid_json(arguments) != arguments
            call = Call(usable_id(item.get("call_id"), calls), name_of(item), arguments, is_cut)
            calls[call.id] = call
            item = item | {"call_id": call.id}
            if item["type"] == "function_call":
                item |= {"name": str(item.get("name") or call.name), "arguments": valid_json(arguments)}
        items.append(item)
    text = "".join(
        text for item in items if item["type"] == "message" for text in texts_in(item.get("content"))
    )
    usage = as_object(body.get("usage")) or None
    # The rest repeats the request, our tools included.
    envelope = without(body, "output", "tools", "instructions")
    return Reply(items, list(calls.values()), text, cut_off, usage, envelope)


@dataclass
class _StreamedCall:
    """What a stream has said of a call. Some servers leave part of it out of the item that closes the call."""

    opening: Json = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    whole: str = ""

    def completed(self, closing: Json, final: Json) -> Json:
        """`final` is the call as the finished response has it."""
        item = self.opening | closing
        item |= {
            name: final.get(name) or self.opening.get(name)
            for name in ("name", "call_id")
            if not item.get(name)
        }
        if item["type"] == "custom_tool_call":
            return item | {
                "input": item.get("input") or self.whole or final.get("input") or "".join(self.pieces)
            }
        if is_placeholder(closing.get("arguments")):
            said = (
                self.whole,
                final.get("arguments"),
                join_arguments(self.pieces),
                self.opening.get("arguments"),
            )
            item["arguments"] = next((each for each in said if not is_placeholder(each)), "{}")
        return item


class ResponsesAssembler(Assembler):
    """Gives back the events of every item but a call. A `done` event says whether its item was `announced`."""

    def __init__(self) -> None:
        self._shown: set[int] = set()
        self._done: dict[int, Json] = {}
        self._calls: defaultdict[int, _StreamedCall] = defaultdict(_StreamedCall)
        self._response: Json = {}

    def feed(self, event: Json) -> Json | None:
        kind, index = event.get("type"), event.get("output_index")
        if kind in ("response.completed", "response.incomplete"):
            return self._conclude(as_object(event.get("response")))
        if kind in ("error", "response.failed"):
            raise UpstreamError.reported(
                as_object(event.get("response")).get("error") or without(event, "type")
            )
        if not isinstance(kind, str):
            return None
        if kind.startswith(("response.function_call_arguments.", "response.custom_tool_call_input.")):
            self._take_arguments(event)
            return None
        if not isinstance(index, int):
            return None
        if kind in (ITEM_ADDED, ITEM_DONE):
            item = as_object(event.get("item"))
            if kind == ITEM_DONE:
                self._done[index] = item
            elif item.get("type") in NAMED_CALLS:
                self._calls[index].opening = item
            if not isinstance(item.get("type"), str) or is_call(item):
                return None
            if kind == ITEM_DONE:
                return event | {"announced": index in self._shown}
            self._shown.add(index)
        return event if index in self._shown else None

    def finish(self, *, ended: bool) -> Reply:
        if not self.is_complete:
            raise UpstreamError.broke_off()
        final = {to_text(item.get("call_id")): item for item in objects_in(self._response.get("output"))}
        output = [
            self._calls[index].completed(item, final.get(to_text(item.get("call_id") or ""), {}))
            if item.get("type") in NAMED_CALLS
            else item
            for index, item in sorted(self._done.items())
        ]
        return read_reply(self._response | {"output": output})

    def _take_arguments(self, event: Json) -> None:
        index = event.get("output_index")
        if not isinstance(index, int):
            index = next(
                (i for i, call in self._calls.items() if call.opening.get("id") == event.get("item_id")), -1
            )
        if event["type"].endswith(".delta"):
            self._calls[index].pieces.append(as_text(event.get("delta")))
        else:
            self._calls[index].whole = as_text(event.get("arguments") or event.get("input"))

    def _conclude(self, response: Json) -> Json | None:
        self._response, self.is_complete = response, True
        seen = {to_text(item.get("id") or item) for item in self._done.values()}
        left = {
            index: item
            for index, item in enumerate(objects_in(response.get("output")))
            if index not in self._done and to_text(item.get("id") or item) not in seen
        }
        self._done |= left
        events = [
            {"type": ITEM_DONE, "output_index": index, "item": item, "announced": index in self._shown}
            for index, item in left.items()
            if kind_of(item) == item.get("type") and not is_call(item)
        ]
        return {"type": LEFT_OVER, "events": events} if events else None
