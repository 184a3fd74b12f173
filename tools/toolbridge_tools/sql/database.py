"""What the SQLite and PostgreSQL back ends share: their interface, their errors and the limits on a result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from pydantic_core import to_json
from typing_extensions import TypedDict

from toolbridge_tools import ToolError
from toolbridge_tools.sql.config import Value
from toolbridge_tools.sql.statements import Statement

MAX_CHARS = 100_000
MAX_VALUE_CHARS = 10_000
_MAX_HEX_BYTES = 32
_MAX_EXACT_INTEGER = 2**53 - 1


# What a statement returns. A docstring would end up in every tool's output schema.
class Result(TypedDict, total=False):
    columns: list[str]
    rows: list[list[Any]]
    truncated: str
    rows_changed: int


def take_rows(rows: Iterable[Sequence[object]], max_rows: int) -> Result:
    """As many rows as a model can use, as plain JSON. The rest are not read."""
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
    if isinstance(value, int):
        # JavaScript would round a larger one, and so turn an id into another row's.
        return value if abs(value) <= _MAX_EXACT_INTEGER else str(value)
    if value is None or (isinstance(value, float) and math.isfinite(value)):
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


class Transaction(Protocol):
    """Runs one statement inside an open transaction."""

    def __call__(self, statement: Statement, values: Sequence[Value]) -> Result: ...


class Database(Protocol):
    """What the `sql` server needs from a database."""

    dialect: str

    def transaction(self, *, writable: bool) -> AbstractContextManager[Transaction]:
        """A connection of its own, committed if all goes well. The database's errors become ToolErrors."""

    def definitions(self) -> Mapping[str, str]:
        """The definition of each table and view, by name."""


def timed_out(timeout_s: float) -> ToolError:
    return ToolError(f"Stopped at the time limit of {timeout_s:g} s; nothing was changed. Ask for less.")


def write_refused() -> ToolError:
    return ToolError("This tool can only read. To change data, use a tool that is made for that change.")
