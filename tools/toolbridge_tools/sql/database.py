"""What the `sql` server needs from a database."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from toolbridge_tools.errors import ToolError
from toolbridge_tools.sql.config import Value
from toolbridge_tools.sql.results import Result
from toolbridge_tools.sql.statements import Statement


class Transaction(Protocol):
    def __call__(self, statement: Statement, values: Sequence[Value]) -> Result: ...


class Database(Protocol):
    dialect: str

    def transaction(self, *, writable: bool) -> AbstractContextManager[Transaction]:
        """A connection of its own, committed if all goes well. The database's errors become ToolErrors."""

    def definitions(self) -> Mapping[str, str]:
        """The definition of each table and view, by name."""


def timed_out(timeout_s: float) -> ToolError:
    return ToolError(f"Stopped at the time limit of {timeout_s:g} s; nothing was changed. Ask for less.")


def write_refused() -> ToolError:
    return ToolError("This tool can only read. To change data, use a tool that is made for that change.")
