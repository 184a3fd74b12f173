"""Reads a Messages reply, whole or streamed."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from toolbridge.core.arguments import valid_json
from toolbridge.core.calls import Call
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json, loads
from toolbridge.dialects.base import Assembler, Reply
from toolbridge.dialects.common import as_json_text, as_object, as_text, objects_in, usable_id, without
from toolbridge.dialects.streamed_arguments import is_placeholder, join_arguments

THINKING = ("thinking", "redacted_thinking")
CUT_OFF = ("max_tokens", "model_context_window_exceeded")
DISCARDED = ("refusal", "schema_enforcement_failed")
"""The stop reasons of a reply whose calls must not run."""


def read_reply(body: Json, written: Mapping[int, str] | None = None) -> Reply:
    """`written` holds the text of each streamed call's input, by the position of its block."""
    if not isinstance(body.get("content"), list):
        raise UpstreamError("The upstream's reply holds no content.")
    blocks, cut_off = objects_in(body["content"]), body.get("stop_reason") in CUT_OFF
    calls: dict[str, Call] = {}
    content = []
    for position, block in enumerate(blocks):
        if block.get("type") == "tool_use":
            if body.get("stop_reason") in DISCARDED:
                continue
            streamed = (written or {}).get(position)
            arguments = as_json_text((block.get("input") if is_placeholder(streamed) else streamed) or {})
            # The provider closes the input that it cut off, so there is no telling if the last call is whole.
            is_cut = cut_off and position == len(blocks) - 1
            call = Call(
                usable_id(block.get("id"), calls), str(block.get("name") or "unnamed"), arguments, is_cut
            )
            calls[call.id] = call
            content.append(block | {"id": call.id, "name": call.name, "input": as_input(arguments)})
        elif block.get("type") == "text":
            # The white space between two cited passages comes as a block of its own.
            content += [block] if as_text(block.get("text")) else []
        elif as_text(block.get("type")) not in ("", "tool_result"):
            content.append(block)
    item = {"role": "assistant", "content": content}
    usage = as_object(body.get("usage")) or None
    return Reply([item], list(calls.values()), text_in(content), cut_off, usage, without(body, "content"))


def as_input(arguments: str) -> Any:
    return loads(valid_json(arguments).encode())


def is_blank(block: Json) -> bool:
    """The API writes such blocks, and refuses them when they come back."""
    return block["type"] == "text" and not as_text(block.get("text")).strip()


def text_in(blocks: list[Json], between: str = "") -> str:
    return between.join([block["text"] for block in blocks if block["type"] == "text"])


class Blocks:
    """The content that a stream's events add up to."""

    def __init__(self) -> None:
        self.started: list[Json] = []
        self._pieces: list[defaultdict[str, list[Any]]] = []

    def start(self, block: Json) -> int:
        self.started.append(block)
        self._pieces.append(defaultdict(list))
        return len(self.started) - 1

    def add(self, position: int, delta: Json) -> None:
        for name, value in delta.items():
            if name == "citation" or (name != "type" and isinstance(value, str)):
                self._pieces[position][name].append(value)

    def inputs(self) -> dict[int, str]:
        return {
            i: join_arguments(each["partial_json"])
            for i, each in enumerate(self._pieces)
            if "partial_json" in each
        }

    def content(self) -> list[Json]:
        blocks = [dict(block) for block in self.started]
        for block, pieces in zip(blocks, self._pieces, strict=True):
            for name, values in pieces.items():
                if name == "citation":
                    block["citations"] = [*objects_in(block.get("citations")), *values]
                elif name != "partial_json":
                    block[name] = as_text(block.get(name)) + "".join(values)
                elif any(values):
                    block["input"] = as_input(join_arguments(values))
        return blocks


class MessagesAssembler(Assembler):
    """Gives back the events of every block but a call. The first carries the `message` that began the stream."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks = Blocks()
        self._positions: dict[int, int] = {}
        self._has_shown = False

    def feed(self, event: Json) -> Json | None:
        match event:
            case {"type": "content_block_delta" | "content_block_stop", "index": int(index)}:
                position = self._positions.get(index)
                if position is None:
                    raise UpstreamError("The upstream's stream continues a block that it never started.")
                if event["type"] == "content_block_delta":
                    event["delta"] = as_object(event.get("delta"))
                    self._blocks.add(position, event["delta"])
                return None if self._blocks.started[position]["type"] == "tool_use" else event
            case {
                "type": "content_block_start",
                "index": int(index),
                "content_block": {"type": str(kind)} as block,
            }:
                self._positions[index] = self._blocks.start(block)
                if kind == "tool_use":
                    return None
                shown = event if self._has_shown else event | {"message": dict(self._message)}
                self._has_shown = True
                return shown
            case {"type": "message_start", "message": dict(message)}:
                self._message = message
            case {"type": "message_delta"}:
                # The counts are running totals, and null where they have not changed.
                counts = {name: n for name, n in as_object(event.get("usage")).items() if n is not None}
                self._message |= without(event, "type", "delta", "usage") | as_object(event.get("delta"))
                self._message["usage"] = as_object(self._message.get("usage")) | counts
            case {"type": "message_stop"}:
                self.is_complete = True
        return None

    def finish(self, *, ended: bool) -> Reply:
        if not ended and not self._message.get("stop_reason"):
            raise UpstreamError.broke_off()
        return read_reply(self._message | {"content": self._blocks.content()}, self._blocks.inputs())
