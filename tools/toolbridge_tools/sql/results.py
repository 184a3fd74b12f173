"""Keeps as many rows as a model can use, as plain JSON, and reads no further."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from typing_extensions import TypedDict

MAX_CHARS = 100_000
MAX_VALUE_CHARS = 10_000
_MAX_HEX_BYTES = 32


class Result(TypedDict, total=False):
    columns: list[str]
    rows: list[list[Any]]
    truncated: str
    rows_changed: int


def take_rows(rows: Iterable[Sequence[object]], max_rows: int) -> Result:
    kept: list[list[Any]] = []
    room = MAX_CHARS
    for row in rows:
        values = [_plain(value) for value in row]
        room -= len(to_json(values))
        if len(kept) == max_rows or room < 0:
            advice = "Filter, aggregate, pick fewer columns, or page with LIMIT and OFFSET."
            return {"rows": kept, "truncated": f"Only the first {len(kept)} rows are shown. {advice}"}
        kept.append(values)
    return {"rows": kept}


def _plain(value: object) -> object:
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, bytes):
        return f"0x{value.hex()}" if len(value) <= _MAX_HEX_BYTES else f"[{len(value)} bytes]"
    text = (
        to_json(value, fallback=str, bytes_mode="hex").decode()
        if isinstance(value, list | dict)
        else str(value)
    )
    if len(text) > MAX_VALUE_CHARS:
        return f"{text[:MAX_VALUE_CHARS]}… [cut from {len(text)} characters]"
    return text
