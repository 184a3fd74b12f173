"""The `sql` server: the statements in a TOML file as tools, and a read-only view of the database.

`config` reads the file and `statements` parses its SQL. `sqlite` and `postgres` implement `database.Database`.
"""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from toolbridge_tools import SetupError, ToolError, destructive, read_only, writes
from toolbridge_tools.sql.config import Config, ToolEntry, Value, load
from toolbridge_tools.sql.database import MAX_CHARS, Database, Result
from toolbridge_tools.sql.sqlite import Sqlite
from toolbridge_tools.sql.statements import Statement, parse
from toolbridge_tools.tool import Tool


def sql_tools(file: Path) -> list[Tool]:
    config = load(file)
    try:
        database = _open(config, file.parent)
        # A wrong password, or a file that is not a database, should stop the start and not each call.
        database.definitions()
    except (SetupError, ToolError) as error:
        raise SetupError(f"{file}: {error}") from None
    tools = [_statement_tool(database, name, entry) for name, entry in config.tools.items()]
    return tools + _browsing_tools(database) if config.query else tools


def _open(config: Config, folder: Path) -> Database:
    if config.database.startswith("sqlite:///"):
        return Sqlite(folder / Path(config.database.removeprefix("sqlite:///")).expanduser(), config)
    if not config.database.startswith(("postgresql://", "postgres://")):
        raise SetupError("database must look like sqlite:///shop.db or postgresql://user@host/shop.")
    try:
        from toolbridge_tools.sql.postgres import Postgres
    except ImportError:
        raise SetupError("PostgreSQL needs its driver: pip install 'toolbridge[postgres]'") from None
    return Postgres(config)


def _run(
    database: Database, statements: Sequence[Statement], values: Mapping[str, Value], writable: bool
) -> Result:
    """One transaction. It gives the last rows that any statement gave, and all the changes."""
    outcome: Result = {}
    changes = []
    with database.transaction(writable=writable) as execute:
        for statement in statements:
            result = execute(statement, [values[name] for name in statement.names])
            if "rows_changed" in result:
                changes.append(result.pop("rows_changed"))
            outcome = result or outcome
    if changes:
        outcome["rows_changed"] = sum(changes)
    return outcome


def _statement_tool(database: Database, name: str, entry: ToolEntry) -> Tool:
    def call(**values: Value) -> Result:
        return _run(database, entry.statements, values, entry.changes_data)

    parameters = [
        inspect.Parameter(
            f"parameter_{number}",  # The real name is an alias, since it may be a Python keyword: `from`.
            inspect.Parameter.KEYWORD_ONLY,
            default=parameter.default if parameter.optional else inspect.Parameter.empty,
            annotation=Annotated[
                parameter.annotation | None if parameter.nullable else parameter.annotation,
                Field(alias=alias, description=parameter.description),
            ],
        )
        for number, (alias, parameter) in enumerate(entry.parameters.items())
    ]
    call.__signature__ = inspect.Signature(parameters, return_annotation=Result)  # type: ignore[attr-defined]
    mark = read_only if not entry.changes_data else destructive if entry.destructive else writes
    return Tool(mark(call), name=name, description=entry.description)


def _browsing_tools(database: Database) -> list[Tool]:
    @read_only
    def schema(table: str | None = None) -> str:
        """Show the database's tables with their columns and keys.

        Args:
            table: Show only this table.
        """
        definitions = database.definitions()
        names = ", ".join(definitions)[:MAX_CHARS]
        if table:
            wanted = [sql for name, sql in definitions.items() if _same_table(name, table)]
            if not wanted:
                raise ToolError(f"There is no table {table!r}. The tables are: {names}.")
            return "\n".join(wanted)
        if len(everything := "\n".join(definitions.values())) > MAX_CHARS:
            return f"The schema is long, so ask for one table at a time: {names}."
        return everything or "The database has no tables."

    @read_only
    def query(sql: Annotated[str, Field(max_length=MAX_CHARS)]) -> Result:
        statements = parse(sql)
        if len(statements) != 1:
            raise ToolError("Send exactly one SQL statement.")
        if statements[0].placeholders:
            raise ToolError(f"Write the value itself in place of :{statements[0].placeholders[0]}.")
        return _run(database, statements, {}, writable=False)

    return [
        Tool(schema),
        Tool(query, description=f"Run one read-only SQL query on the {database.dialect} database."),
    ]


def _same_table(name: str, asked: str) -> bool:
    return name.replace('"', "").lower() == asked.replace('"', "").lower().removeprefix("public.")
