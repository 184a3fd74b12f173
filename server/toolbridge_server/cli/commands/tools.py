"""`toolbridge tools`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from toolbridge.config import load_config
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge.engine import Engine
from toolbridge.selection import Query
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import printable
from toolbridge_server.web.views import match_view, tool_view


def command(
    query: str | None = None,
    /,
    *,
    config: ConfigOption = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
    json: bool = False,
) -> int:
    """
    Parameters
    ----------
    query
        A request, as a user would word it.
    limit
        How many ranked tools to show.
    json
        Print JSON.
    """
    return run_command(_list_tools(query, config, limit, as_json=json))


async def _list_tools(query: str | None, config_path: Path | None, limit: int, *, as_json: bool) -> int:
    async with Engine.running(load_config(config_path)) as engine:
        await engine.wait_for_servers()
        tools = engine.toolbox(Caller()).tools
        if query is None:
            report: Json = {
                "tools": [tool_view(tool, engine.config.policy) for tool in tools.values()],
                "tokens": tools.tokens,
            }
            columns, footer = ["name", "effect", "tokens"], f"{len(tools)} tools, {tools.tokens} tokens"
        else:
            report = await _rank(engine, tools, Query([query]), limit)
            columns = ["name", "score", "tier", "tokens"]
            footer = f"{report['tokens']} tokens offered, of {tools.tokens} for all {len(tools)} tools"
        if as_json:
            print(json.dumps(report, indent=2))
        else:
            _print_table(report["tools"], columns, footer)
        has_failed = engine.config.broken_servers or any(s.tools is None for s in engine.servers.values())
        return 1 if has_failed and not tools else 0


async def _rank(engine: Engine, tools: Catalogue, query: Query, limit: int) -> Json:
    ranking = await engine.selector.rank(tools, query, limit, patient=True)
    offered = await engine.preview(Caller(), query)
    rows = [
        tool_view(match.tool, engine.config.policy)
        | match_view(match)
        | {"tier": offered.added.tier(match.tool), "tokens": offered.added.tokens_of(match.tool)}
        for match in ranking
    ]
    return {"tools": rows, "tokens": offered.tokens()}


def _print_table(rows: list[Json], columns: list[str], footer: str) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    headings = [Column(name, justify="right" if name in ("tokens", "score") else "left") for name in columns]
    table = Table(*headings, "description", box=None, pad_edge=False)
    cells = [[f"{row[name]:.3f}" if name == "score" else str(row[name]) for name in columns] for row in rows]
    # Names are for copying, so the description is what gives way on a narrow screen.
    taken = sum(max(map(len, column)) + 2 for column in zip(columns, *cells, strict=True))
    for row, values in zip(rows, cells, strict=True):
        description = Text(printable(" ".join(row["description"][:400].split())))
        description.truncate(max(console.width - taken, len("description")), overflow="ellipsis")
        table.add_row(*values, description)
    console.width = max(console.width, taken + len("description"))
    console.print(table)
    console.print(footer, style="dim", markup=False)
