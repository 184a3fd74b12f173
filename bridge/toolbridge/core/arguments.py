"""Parses the arguments that a model wrote for a call, forgiving the slips that can have only one meaning."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyjson5

from toolbridge.core.json import Json, digest, loads, to_text

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_SPACE = re.compile(r"[\s,]*")


class BadArguments(Exception):
    """The message tells the model what to change."""


def parse_arguments(text: str) -> Json:
    """The object that `text` holds. Text that stops short is never completed."""
    text = text.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1].strip()
    if text in ("", "null"):
        return {}
    value = _parse(text)
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _parse(value)
    if not isinstance(value, dict):
        raise BadArguments("the arguments must be one JSON object")
    return value


def valid_json(text: str) -> str:
    """`text` as a history may hold it: providers refuse every later request over one broken call."""
    with suppress(ValueError):
        if isinstance(loads(text.encode()), dict):
            return text
    try:
        return to_text(parse_arguments(text))
    except BadArguments:
        return "{}"


def _parse(text: str) -> Any:
    try:
        return loads(text.encode(errors="replace"))
    except ValueError as error:
        problem = error
    with suppress(ValueError, RecursionError, pyjson5.Json5Exception):
        # The trip through strict JSON refuses NaN and deep nesting, and mends half a surrogate pair.
        return loads(json.dumps(_parse_leniently(text)).encode())
    raise BadArguments(f"the arguments are cut off or are not valid JSON ({problem})")


def _parse_leniently(text: str) -> Any:
    try:
        first, *others = _joined_values(text)
    except ValueError:
        if "\\" in re.sub(r"""\\(["'\\/bfnrt]|u[0-9a-fA-F]{4})""", "", text):
            # JSON5 would read `"\d+"` as `d+`.
            raise
        return pyjson5.decode(text)
    if any(digest(other) != digest(first) for other in others):
        raise BadArguments("the arguments hold several JSON objects; make one call for each")
    return first


def _joined_values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(strict=False)  # admits raw line ends within strings
    position = 0
    while position < len(text):
        value, position = decoder.raw_decode(text, position)
        position = gap.end() if (gap := _SPACE.match(text, position)) else position
        yield value
