"""The outline of a JSON value that is too long to show: its shape, its counts and its first items. No I/O."""

from collections.abc import Sequence
from itertools import islice
from random import Random
from typing import Any

from toolbridge.core.json import to_text

# A shape is read off this many of a list's items, spread over its length.
_SAMPLED = 200
_MOST_KEYS = 40
_LONGEST_KEY = 60
_DEEPEST = 6
_TYPES = {str: "str", bool: "bool", int: "int", float: "float", type(None): "None"}


def outline(value: Any, room: int) -> str:
    """As much as fits in `room` bytes."""
    shape = f"Shape: {shape_of(value, room // 3)}"
    room -= len(shape.encode()) + len("\nStart: ")
    # Long strings give way first, then items, and then depth.
    steps = [(3, room * 3 // 4, _DEEPEST), (3, room // 16, _DEEPEST), (3, 80, _DEEPEST)]
    for items, characters, depth in steps + [(1, 40, depth) for depth in range(_DEEPEST, 0, -1)]:
        start = to_text(_Sampler(items, characters, room).start_of(value, depth))
        if len(start.encode()) <= room:
            return f"{shape}\nStart: {start}"
    return shape


def shape_of(value: Any, room: int) -> str:
    """Such as `{orders: list[400] of {id: int, note?: str}}`, as deep as fits in `room` bytes."""
    shapes = (_shape([value], depth) for depth in range(_DEEPEST, 0, -1))
    return next((shape for shape in shapes if len(shape.encode()) <= room), _shape([value], 0))


def _shape(values: Sequence[Any], depth: int) -> str:
    """What the values that stand in one place have in common."""
    values = _some(values, _SAMPLED)
    kinds = [*dict.fromkeys(_TYPES[type(value)] for value in values if type(value) in _TYPES)]
    if lists := [value for value in values if isinstance(value, list)]:
        kinds.insert(0, _list_shape(lists, depth))
    if objects := [value for value in values if isinstance(value, dict)]:
        kinds.insert(0, _object_shape(objects, depth))
    return "|".join(kinds)


def _some(values: Sequence[Any], count: int) -> Sequence[Any]:
    """The same ones every time. An even step could miss what alternates."""
    if len(values) <= count:
        return values
    return [values[at] for at in (0, *sorted(Random(0).sample(range(1, len(values)), count - 1)))]


def _list_shape(lists: Sequence[list[Any]], depth: int) -> str:
    shortest, longest = min(map(len, lists)), max(map(len, lists))
    count = f"list[{longest}]" if shortest == longest else f"list[{shortest}..{longest}]"
    items = [item for each in lists for item in _some(each, _SAMPLED // len(lists) + 1)]
    return f"{count} of {_shape(items, depth - 1)}" if items and depth else count


def _object_shape(objects: Sequence[dict[str, Any]], depth: int) -> str:
    by_key: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in islice(each.items(), _MOST_KEYS + 1):
            by_key.setdefault(key, []).append(value)
    count = f"dict[{max(map(len, objects))}]"
    if not depth:
        return count
    if len(by_key) > _MOST_KEYS:
        # So many keys are data, not the names of fields.
        return f"{count} of {_shape([value for values in by_key.values() for value in values], depth - 1)}"
    fields = (
        f"{_key_name(key)}{'?' * (len(values) < len(objects))}: {_shape(values, depth - 1)}"
        for key, values in by_key.items()
    )
    return f"{{{', '.join(fields)}}}"


def _key_name(key: str) -> str:
    return key if key.isidentifier() and len(key) <= _LONGEST_KEY else to_text(key[:_LONGEST_KEY])


class _Sampler:
    """Copies the start of a value, and says at each cut how much is left out."""

    def __init__(self, items: int, characters: int, most_values: int) -> None:
        self._items = items
        self._characters = characters
        self._values_left = most_values

    def start_of(self, value: Any, depth: int) -> Any:
        self._values_left -= 1
        if isinstance(value, str) and len(value) > self._characters:
            return f"{value[: self._characters]}… {len(value) - self._characters} more characters"
        if not isinstance(value, list | dict) or not value:
            return value
        if not depth or self._values_left < 0:
            return "…"
        if isinstance(value, list):
            items = [self.start_of(item, depth - 1) for item in value[: self._items]]
            return items + [f"… {len(value) - len(items)} more items"] * (len(value) > len(items))
        shown = islice(value.items(), _MOST_KEYS)
        fields = {key[:_LONGEST_KEY]: self.start_of(item, depth - 1) for key, item in shown}
        return fields | ({"…": f"{len(value) - _MOST_KEYS} more keys"} if len(value) > _MOST_KEYS else {})
