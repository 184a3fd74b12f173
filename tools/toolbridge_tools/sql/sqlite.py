"""SQLite, held to reading by a read-only connection and an authorizer."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from toolbridge_tools import SetupError, ToolError
from toolbridge_tools.sql.config import Config, Value
from toolbridge_tools.sql.database import Result, Transaction, take_rows, timed_out, write_refused
from toolbridge_tools.sql.statements import Statement

_MAX_VALUE_BYTES = 16_000_000
_MAX_HEAP_BYTES = 128_000_000
_STEPS_BETWEEN_CLOCK_CHECKS = 1000
_READING_PRAGMAS = frozenset(
    {
        "data_version",
        "database_list",
        "foreign_key_check",
        "foreign_key_list",
        "index_info",
        "index_list",
        "index_xinfo",
        "integrity_check",
        "quick_check",
        "table_info",
        "table_list",
        "table_xinfo",
    }
)
# These read only when they are given no value.
_SETTING_PRAGMAS = frozenset(
    "application_id compile_options encoding foreign_keys journal_mode page_count page_size user_version".split()
)
_DEFINITIONS = """
    select tbl_name, sql from sqlite_master
    where type in ('table', 'view', 'index') and sql is not null and name not like 'sqlite!_%' escape '!'
    order by tbl_name, type = 'index', name
"""


class Sqlite:
    """A `Database` in a SQLite file."""

    dialect = "SQLite"

    def __init__(self, file: Path, config: Config) -> None:
        if not file.is_file():
            raise SetupError(f"The database {file} does not exist.")
        self._uri = file.resolve().as_uri()
        self._config = config

    @contextmanager
    def transaction(self, *, writable: bool) -> Iterator[Transaction]:
        with self._connection(writable=writable) as connection:
            yield partial(self._execute, connection, writable)

    def definitions(self) -> dict[str, str]:
        found: dict[str, str] = {}
        with self._connection(writable=False) as connection:
            for table, sql in connection.execute(_DEFINITIONS):
                found[table] = f"{found[table]}\n{sql};" if table in found else f"{sql};"
        return found

    @contextmanager
    def _connection(self, *, writable: bool) -> Iterator[sqlite3.Connection]:
        timeout_s = self._config.timeout_s
        deadline = time.monotonic() + timeout_s
        uri = f"{self._uri}?mode={'rw' if writable else 'ro'}"
        try:
            # Closing without a commit rolls back.
            with closing(sqlite3.connect(uri, timeout_s, uri=True, isolation_level=None)) as connection:
                connection.text_factory = partial(bytes.decode, errors="replace")
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
                connection.execute(f"pragma hard_heap_limit = {_MAX_HEAP_BYTES}")
                connection.execute("pragma foreign_keys = on")
                connection.execute("begin immediate" if writable else "begin")
                if not writable:
                    connection.execute("pragma query_only = on")
                    connection.set_authorizer(_authorize_read)
                connection.set_progress_handler(
                    lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CLOCK_CHECKS
                )
                yield connection
                connection.commit()
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise timed_out(timeout_s) from None
            if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY) and not writable:
                raise write_refused() from None
            raise ToolError(f"SQLite: {error}") from None
        except MemoryError:
            raise ToolError("The statement needs too much memory. Ask for less.") from None
        except OverflowError:
            raise ToolError("SQLite's integers have 64 bits, and an argument is larger.") from None

    def _execute(
        self, connection: sqlite3.Connection, writable: bool, statement: Statement, values: Sequence[Value]
    ) -> Result:
        result: Result = {}
        changes_before = connection.total_changes
        with closing(connection.execute(statement.numbered("?"), values)) as cursor:
            if cursor.description:
                result["columns"] = [column[0] for column in cursor.description]
                result |= take_rows(cursor, self._config.max_rows)
        if writable and statement.writes:
            # The cursor's own count misses WITH ... UPDATE, and RETURNING rows that were not all read.
            changed = connection.total_changes != changes_before
            result["rows_changed"] = connection.execute("select changes()").fetchone()[0] if changed else 0
        return result


def _authorize_read(action: int, subject: str | None, value: str | None, *_: str | None) -> int:
    """Refuse what a read-only connection would still do: open other files, and change settings."""
    if action == sqlite3.SQLITE_PRAGMA:
        pragma = (subject or "").lower()
        reads = pragma in _READING_PRAGMAS or (pragma in _SETTING_PRAGMAS and value is None)
        return sqlite3.SQLITE_OK if reads else sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK
