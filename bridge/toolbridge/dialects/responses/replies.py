"""Reads a response, whole or streamed."""

from toolbridge.core.arguments import valid_json
from toolbridge.core.calls import Call
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json, to_text
from toolbridge.dialects.base import Assembler, Reply
from toolbridge.dialects.common import as_object, objects_in, usable_id, without
from toolbridge.dialects.responses.items import is_call, kind_of, name_of, texts_in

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
    cut_off = as_object(body.get("incomplete_details")).get("reason") == "max_output_tokens"
    output = [item for item in objects_in(body["output"]) if isinstance(item.get("type"), str)]
    calls: dict[str, Call] = {}
    items = []
    for item in output:
        if is_call(item):
            given = item.get("arguments", item.get("input")) or ""
            arguments = given if isinstance(given, str) else to_text(given)
            is_cut = cut_off and item is output[-1] and valid_json(arguments) != arguments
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


class ResponsesAssembler(Assembler):
    """Gives back the events of every item but a call. A `done` event says whether its item was `announced`."""

    def __init__(self) -> None:
        self._shown: set[int] = set()
        self._done: dict[int, Json] = {}
        self._response: Json = {}

    def feed(self, event: Json) -> Json | None:
        kind, index = event.get("type"), event.get("output_index")
        if kind in ("response.completed", "response.incomplete"):
            return self._conclude(as_object(event.get("response")))
        if kind in ("error", "response.failed"):
            raise UpstreamError.reported(
                as_object(event.get("response")).get("error") or without(event, "type")
            )
        if not isinstance(index, int) or not isinstance(kind, str):
            return None
        if kind in (ITEM_ADDED, ITEM_DONE):
            item = as_object(event.get("item"))
            if kind == ITEM_DONE:
                self._done[index] = item
            if not isinstance(item.get("type"), str) or is_call(item):
                return None
            if kind == ITEM_DONE:
                return event | {"announced": index in self._shown}
            self._shown.add(index)
        return event if index in self._shown else None

    def finish(self, *, ended: bool) -> Reply:
        if not self.is_complete:
            raise UpstreamError.broke_off()
        return read_reply(self._response | {"output": [item for _, item in sorted(self._done.items())]})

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
