"""One response for the client, made of all the rounds of a turn."""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.calls import Call
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Reply, Request, Writer
from toolbridge.dialects.chat.converter import shown_in
from toolbridge.dialects.common import (
    BETWEEN_ROUNDS,
    as_object,
    as_text,
    objects_in,
    picked,
    text_part,
    without,
)
from toolbridge.dialects.responses.converter import shown_item, usage_from
from toolbridge.dialects.responses.events import PartEvents, added, done, item_events
from toolbridge.dialects.responses.items import (
    OURS,
    TOOL_SEARCH,
    annotations_from_chat,
    flat_name,
    functions_in,
    is_call,
    message_item,
    output_text,
    own_item_id,
)
from toolbridge.dialects.responses.replies import ITEM_ADDED, ITEM_DONE, LEFT_OVER
from toolbridge.dialects.usage import ReplyUsage, count, report_usage

# An agent reads these as the size of its context.
_INPUT_COUNTS = ("input_tokens", "input_tokens_details")
# A response repeats these from the client's request, never from the one that went upstream.
_ECHOED: Json = {
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "instructions": None,
    "previous_response_id": None,
    "metadata": {},
    "store": True,
    "text": {"format": {"type": "text"}},
}


def new_response_id() -> str:
    return f"resp_{OURS}{secrets.token_hex(16)}"


class ResponsesWriter(Writer):
    """Writes a turn as one Responses reply, whole or as events."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._id = request.reply_id or new_response_id()
        self._created_at = int(time.time())
        self._output: list[Json] = []
        self._positions: dict[int | str, int] = {}
        """Each open item's place in the output, by its index in the model's reply or by the id of an `mcp_call`."""
        self._sequence = 0
        self._ids_made = 0
        self._writing: PartEvents | None = None
        self._writing_in_round = 0
        self._calls: list[Json] = []
        self._gaps: dict[int, object] = {}
        """The part that starts with the gap between two rounds, by the position of its item."""
        self._citations: list[Json] = []
        """Those that have come ahead of their text."""
        self._bridge_spoke = False

    def relay(self, events: Sequence[Json]) -> list[Json]:
        sent = []
        for event in events:
            if event["type"] == LEFT_OVER:
                sent += self.relay(event["events"])
            elif not event.pop("announced", True):
                sent += self.play([event["item"]])
            else:
                sent += self._place(event)
        return sent

    def write(self, deltas: Sequence[Json]) -> list[Json]:
        sent = []
        for kind, text in (shown for delta in deltas for shown in shown_in(delta)):
            if not (shown := shown_item(kind, "", self._request)):
                continue
            sent += self._write(*shown, text, afresh=self._needs_gap and kind == "text")
        self._citations += (note for delta in deltas for note in annotations_from_chat(delta))
        if self._writing and self._writing.kind == "output_text" and not self._needs_gap:
            while self._citations:
                sent += self._place(self._writing.annotated(self._citations.pop(0)))
        return sent

    def think(self, text: str) -> list[Json]:
        part = text_part("", "summary_text")
        follows_the_model = self._writing_in_round != len(self._rounds)
        return self._write({"type": "reasoning", "summary": [part]}, part, text, afresh=follows_the_model)

    def open_call(self, item: Json) -> tuple[Json, list[Json]]:
        """Begin an `mcp_call`. Gives the item with its id, and the events. Several may be open at once."""
        item = self._with_id(item)
        place = {"item_id": item["id"]}
        events = [
            {"type": ITEM_ADDED, "item": item | {"arguments": ""}},
            {"type": "response.mcp_call.in_progress"} | place,
            {"type": "response.mcp_call_arguments.delta", "delta": item["arguments"]} | place,
            {"type": "response.mcp_call_arguments.done", "arguments": item["arguments"]} | place,
        ]
        return item, self.relay([event | {"output_index": item["id"]} for event in events])

    def close_call(self, item: Json) -> list[Json]:
        ending = {"type": f"response.mcp_call.{item['status']}", "item_id": item["id"]}
        events = [done(item)] if item["status"] == "incomplete" else [ending, done(item)]
        return self.relay([event | {"output_index": item["id"]} for event in events])

    def show(self, reply: Reply) -> list[Json]:
        return self.play([item for item in reply.items if not is_call(item)])

    def play(self, items: Sequence[Json]) -> list[Json]:
        """The events to send for whole items."""
        return self.relay([event for item in items for event in item_events(self._with_id(item))])

    def say(self, text: str) -> list[Json]:
        self._bridge_spoke = True
        self._needs_gap = self._has_text
        part = {"type": "refusal", "refusal": text} if self._request.structured else output_text(text)
        return self.play([message_item([part])])

    def hand_over(self, items: Sequence[Json], calls: Sequence[Call]) -> None:
        written = {item["call_id"]: item for item in items if is_call(item)}
        tools = self._request.tools
        own = {flat_name(space, tool["name"]): (space, tool) for space, tool in functions_in(tools)}
        for call in calls:
            item = written[call.id]
            if call.name in own and item["type"] == "function_call":
                space, tool = own[call.name]
                if tool in (self._request.body.get("tools") or ()) and not tool.get("defer_loading"):
                    # The provider names a namespace only because the bridge added the tool in mid-conversation.
                    item = without(item, "namespace")
                item = _as_defined(item, call, space, tool)
            elif call.name == TOOL_SEARCH and item["type"] == "function_call":
                item = _as_search(call)
            self._calls.append(self._with_id(item))

    def seen(self) -> list[Json]:
        if self._writing:
            self._output[-1] = self._with_gap(len(self._output) - 1, self._writing.item_so_far)
        return self._output + self._calls

    def last_events(self) -> list[Json]:
        calls, self._calls = self._calls, []
        sent = self._begin() + self._close() + self.play(calls)
        body = self.body()
        return [*sent, self._numbered({"type": f"response.{body['status']}", "response": body})]

    def failure(self, error: BridgeError) -> list[Json]:
        described = self._request.dialect.error_body(error)["error"]
        problem = {"code": str(described["code"] or described["type"]), "message": described["message"]}
        failed = self._response("failed") | {"error": problem, "output": self._output}
        # The OpenAI SDK raises on the first, and Codex waits for the second.
        endings = [
            {"type": "error", "param": described["param"], "error": described} | problem,
            {"type": "response.failed", "response": failed},
        ]
        return self._begin() + [self._numbered(event) for event in endings]

    def body(self) -> Json:
        envelope = self._envelope
        details = None if self._bridge_spoke else envelope.get("incomplete_details")
        rounds = [reply.usage for reply in self._rounds]
        usage = usage_from(ReplyUsage()) | (
            report_usage(rounds, last_only=_INPUT_COUNTS if self._request.client_tools else ()) or {}
        )
        usage["total_tokens"] = count(usage, "input_tokens") + count(usage, "output_tokens")
        whole = {"output": self.seen(), "usage": usage, "incomplete_details": details}
        return self._response("incomplete" if details else "completed", envelope) | whole | self._report

    def _response(self, status: str, envelope: Json | None = None) -> Json:
        own = {"id": self._id, "object": "response", "created_at": self._created_at, "status": status}
        empty: Json = {"model": self._request.model, "output": [], "error": None, "incomplete_details": None}
        settings = picked(
            self._request.body, "temperature", "top_p", "max_output_tokens", "reasoning", "user"
        )
        echoed = _ECHOED | picked(self._request.body, *_ECHOED)
        return empty | settings | picked(envelope or {}, *(envelope or ())) | echoed | own

    def _write(self, item: Json, part: Json, text: str, *, afresh: bool) -> list[Json]:
        """Add `text` to the part that is open, or else to `part` in a new `item`."""
        sent = []
        if self._writing is None or self._writing.kind != part["type"] or afresh:
            writing = PartEvents(self._with_id(item), part)
            sent = self.relay([added(writing.item), writing.added()])
            self._writing = writing
        self._writing_in_round = len(self._rounds)
        return sent + self._place(self._writing.delta(text))

    def _place(self, event: Json) -> list[Json]:
        """Give an event its place in the one stream."""
        kind, before = event["type"], []
        if kind == ITEM_ADDED:
            before = self._begin() + self._close()
            self._positions[event["output_index"]] = len(self._output)
            self._output.append(event["item"])
        position = event["output_index"] = self._positions[event["output_index"]]
        if kind == "response.output_text.delta" and as_text(event.get("delta")):
            if self._needs_gap:
                self._gaps[position] = event.get("content_index")
                event["delta"] = BETWEEN_ROUNDS + event["delta"]
            self._has_text, self._needs_gap = True, False
        elif kind == ITEM_DONE:
            self._output[position] = event["item"] = self._with_gap(position, event["item"])
        elif position in self._gaps and self._gaps[position] == event.get("content_index"):
            event = _after_gap(event)
        return [*before, self._numbered(event)]

    def _begin(self) -> list[Json]:
        if self._sequence:
            return []
        response = self._response("in_progress")
        return [
            self._numbered({"type": f"response.{s}", "response": response})
            for s in ("created", "in_progress")
        ]

    def _close(self) -> list[Json]:
        writing, self._writing = self._writing, None
        return self.relay([*writing.done(), done(writing.item_so_far)]) if writing else []

    def _numbered(self, event: Json) -> Json:
        event["sequence_number"] = self._sequence
        self._sequence += 1
        return event

    def _with_id(self, item: Json) -> Json:
        if item.get("id"):
            return item
        self._ids_made += 1
        return {"id": own_item_id(item["type"], self._id, self._ids_made)} | without(item, "id")

    def _with_gap(self, position: int, item: Json) -> Json:
        if position not in self._gaps:
            return item
        parts = enumerate(objects_in(item.get("content")))
        return item | {
            "content": [_after_gap(part) if i == self._gaps[position] else part for i, part in parts]
        }


def _after_gap(value: Json) -> Json:
    """A part, an annotation or an event about one, as it is with the gap ahead of its text."""
    moved = {
        name: value[name] + len(BETWEEN_ROUNDS)
        for name in ("start_index", "end_index", "index")
        if isinstance(value.get(name), int)
    }
    moved |= {name: _after_gap(as_object(value[name])) for name in ("part", "annotation") if name in value}
    if as_text(value.get("text")):
        moved["text"] = BETWEEN_ROUNDS + value["text"]
    if value.get("annotations"):
        moved["annotations"] = [_after_gap(each) for each in objects_in(value["annotations"])]
    return value | moved


def _as_defined(item: Json, call: Call, namespace: str | None, tool: Json) -> Json:
    """A call as its tool was defined. On the way to the model it may have become a plain function."""
    item = item | {"name": tool["name"]} | ({"namespace": namespace} if namespace else {})
    if tool["type"] == "function":
        return item | {"arguments": call.arguments if call.arguments.strip() else "{}"}
    text = call.arguments
    with suppress(BadArguments):
        text = as_text(parse_arguments(text).get("input")) or text
    return without(item, "arguments", "id") | {"type": "custom_tool_call", "input": text}


def _as_search(call: Call) -> Json:
    """A call of the client's own tool search, which reached the model as a plain function."""
    arguments: Json = {}
    with suppress(BadArguments):
        arguments = parse_arguments(call.arguments)
    details = {"call_id": call.id, "execution": "client", "status": "completed", "arguments": arguments}
    return {"type": "tool_search_call"} | details
