"""PostgreSQL, held to reading by a cursor in a read-only transaction that is never committed."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import errors
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

from toolbridge_tools import SetupError, ToolError
from toolbridge_tools.sql.config import Config, Value
from toolbridge_tools.sql.database import Result, Transaction, take_rows, timed_out, write_refused
from toolbridge_tools.sql.statements import Statement

_DEFINITIONS = """
    select c.oid::regclass::text, concat_ws(', ',
        (select string_agg(
            format('%I %s', attname, format_type(atttypid, atttypmod))
                || coalesce(' /* ' || (
                    select string_agg(quote_literal(enumlabel), ', ' order by enumsortorder)
                    from pg_enum where enumtypid = atttypid) || ' */', '')
                || case when attnotnull then ' NOT NULL' else '' end
                || coalesce(' /* ' || col_description(c.oid, attnum) || ' */', ''),
            ', ' order by attnum)
         from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped),
        (select string_agg(pg_get_constraintdef(oid), ', ' order by conname)
         from pg_constraint where conrelid = c.oid and contype in ('p', 'f', 'u', 'c'))),
        case when c.relkind in ('v', 'm') then 'VIEW' else 'TABLE' end
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and not c.relispartition
        and n.nspname <> 'information_schema' and n.nspname !~ '^pg_'
        and has_schema_privilege(n.oid, 'usage') and has_any_column_privilege(c.oid, 'select')
    order by 1
"""
# Python's types would change these: a month becomes 30 days, 0.00000001 becomes 1E-8, and infinity an error.
_KEPT_AS_TEXT = ("date", "interval", "json", "jsonb", "numeric", "time", "timestamp", "timestamptz", "timetz")
_SUPERUSER_WARNING = (
    "Warning: the database role is a superuser, so `query` can call functions that reach the server's files "
    "and other sessions. Connect as a role with fewer rights, or set query = false."
)


class Postgres:
    """A `Database` on a PostgreSQL server."""

    dialect = "PostgreSQL"

    def __init__(self, config: Config) -> None:
        self._config = config
        try:
            psycopg.conninfo.conninfo_to_dict(config.database)
        except psycopg.Error:
            # The driver's message would quote the password.
            raise SetupError("database is not a valid PostgreSQL URL. Percent-encode the password.") from None
        with self._connection(writable=False) as connection:
            if config.query and connection.info.parameter_status("is_superuser") == "on":
                print(_SUPERUSER_WARNING, file=sys.stderr)

    @contextmanager
    def transaction(self, *, writable: bool) -> Iterator[Transaction]:
        with self._connection(writable=writable) as connection:
            run = self._write if writable else self._read
            yield lambda statement, values: run(connection, statement, list(map(_as_literal, values)))

    def definitions(self) -> dict[str, str]:
        with self._connection(writable=False) as connection:
            tables = connection.execute(_DEFINITIONS)
            return {name: f"CREATE {kind} {name} ({columns});" for name, columns, kind in tables}

    @contextmanager
    def _connection(self, *, writable: bool) -> Iterator[psycopg.Connection[Any]]:
        timeout_s = self._config.timeout_s
        try:
            connection = psycopg.connect(
                self._config.database, connect_timeout=math.ceil(timeout_s), cursor_factory=psycopg.RawCursor
            )
            with closing(connection):
                for type_name in _KEPT_AS_TEXT:
                    connection.adapters.register_loader(type_name, TextLoader)
                connection.read_only = not writable
                connection.execute(
                    "select set_config('statement_timeout', $1, true)", [f"{timeout_s * 1000:.0f}"]
                )
                yield connection
                if writable:
                    connection.commit()
        except errors.QueryCanceled:
            raise timed_out(timeout_s) from None
        except psycopg.Error as error:
            if isinstance(error, errors.ReadOnlySqlTransaction) and not writable:
                raise write_refused() from None
            parts = (
                error.diag.message_primary or str(error),
                error.diag.message_detail,
                error.diag.message_hint,
            )
            raise ToolError("PostgreSQL: " + "\n".join(filter(None, parts))) from None

    def _write(
        self, connection: psycopg.Connection[Any], statement: Statement, values: Sequence[object]
    ) -> Result:
        cursor = connection.execute(statement.numbered("$"), values)
        result = self._rows(cursor)
        if statement.writes and not (cursor.statusmessage or "").startswith("SELECT"):
            result["rows_changed"] = max(cursor.rowcount, 0)
        return result

    def _read(
        self, connection: psycopg.Connection[Any], statement: Statement, values: Sequence[object]
    ) -> Result:
        sql = statement.numbered("$")
        if statement.words[0] in ("explain", "show"):
            # Preparing makes the server refuse a second statement.
            return self._rows(connection.execute(sql, values, prepare=True))
        # The server accepts only a single query here: no COPY, DO, SET or COMMIT.
        try:
            connection.execute(f"declare result no scroll cursor for {sql}", values, prepare=True)
        except (errors.SyntaxError, errors.FeatureNotSupported):
            if statement.writes:
                raise write_refused() from None
            raise
        result = self._rows(connection.execute("fetch forward 0 from result"))
        # Streaming holds one row at a time, however wide the rows are.
        rows = connection.cursor().stream(f"fetch forward {self._config.max_rows + 1} from result")
        result |= take_rows(rows, self._config.max_rows)
        for _ in rows:  # Abandoning the stream would abort the transaction.
            pass
        connection.execute("close result")
        return result

    def _rows(self, cursor: psycopg.Cursor[Any]) -> Result:
        if cursor.description is None:
            return {}
        result: Result = {"columns": [column.name for column in cursor.description]}
        return result | take_rows(cursor, self._config.max_rows)


def _as_literal(value: Value) -> Value | Decimal:
    """Give a number the type that it would have if it were written in the statement.

    As the driver's smallint, 300 * 300 overflows; as its float, `round(price * 1.2, 2)` is refused.
    """
    if isinstance(value, float):
        return Decimal(repr(value))
    return Int4(value) if type(value) is int and abs(value) < 2**31 else value
