"""The events in which the Responses API streams one item. The `writer` gives them their places and numbers."""

from typing import NamedTuple

from toolbridge.core.json import Json
from toolbridge.dialects.common import as_text, objects_in
from toolbridge.dialects.responses.replies import ITEM_ADDED, ITEM_DONE


class _Shape(NamedTuple):
    holder: str
    part_events: str
    text_events: str
    field: str = "text"


_SHAPES = {
    "output_text": _Shape("content", "response.content_part", "response.output_text"),
    "refusal": _Shape("content", "response.content_part", "response.refusal", "refusal"),
    "summary_text": _Shape("summary", "response.reasoning_summary_part", "response.reasoning_summary_text"),
}
_HOLDERS = {"message": "content", "reasoning": "summary"}
_INPUTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def item_events(item: Json) -> list[Json]:
    events = [added(item)]
    for position, part in enumerate(objects_in(item.get(_HOLDERS.get(item["type"], "")))):
        if as_text(part.get("type")) in _SHAPES:
            writing = PartEvents(item, part, position)
            events += [writing.added(), writing.delta(as_text(part.get(writing.field))), *writing.done()]
    if item["type"] in _INPUTS:
        field, name = _INPUTS[item["type"]]
        place = {"item_id": item["id"], "output_index": 0}
        events.append({"type": f"{name}.delta", "delta": item.get(field)} | place)
        events.append({"type": f"{name}.done", field: item.get(field), "name": item.get("name")} | place)
    return [*events, done(item)]


def added(item: Json) -> Json:
    empty: Json = {"status": "in_progress"} if "status" in item else {}
    if item["type"] in _HOLDERS:
        empty[_HOLDERS[item["type"]]] = []
    elif item["type"] in _INPUTS:
        empty[_INPUTS[item["type"]][0]] = ""
    return {"type": ITEM_ADDED, "output_index": 0, "item": item | empty}


def done(item: Json) -> Json:
    return {"type": ITEM_DONE, "output_index": 0, "item": item, "announced": True}


class PartEvents:
    """The events of one part of an item, whose text comes a piece at a time."""

    def __init__(self, item: Json, part: Json, position: int = 0) -> None:
        self.item = item
        self.kind = part["type"]
        self._part = part
        self._shape = _SHAPES[self.kind]
        self.field = self._shape.field
        self._place = {"item_id": item["id"], "output_index": 0, f"{self._shape.holder}_index": position}
        self._extra: Json = {"logprobs": []} if self.kind == "output_text" else {}
        self._pieces: list[str] = []

    @property
    def part(self) -> Json:
        return self._part | {self.field: "".join(self._pieces)}

    @property
    def item_so_far(self) -> Json:
        """The item, if this is its only part."""
        return self.item | {self._shape.holder: [self.part]}

    def added(self) -> Json:
        return {"type": f"{self._shape.part_events}.added", "part": self.part} | self._place

    def delta(self, text: str) -> Json:
        self._pieces.append(text)
        return {"type": f"{self._shape.text_events}.delta", "delta": text} | self._place | self._extra

    def annotated(self, note: Json) -> Json:
        earlier = self._part["annotations"]
        self._part = self._part | {"annotations": [*earlier, note]}
        event = {"type": "response.output_text.annotation.added", "annotation_index": len(earlier)}
        return event | {"annotation": note} | self._place

    def done(self) -> list[Json]:
        part = self.part
        return [
            {"type": f"{self._shape.text_events}.done", self.field: part[self.field]}
            | self._place
            | self._extra,
            {"type": f"{self._shape.part_events}.done", "part": part} | self._place,
        ]
