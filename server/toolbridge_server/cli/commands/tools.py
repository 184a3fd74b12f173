"""`toolbridge tools`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from toolbridge.config import Config, load_config
from toolbridge.core.caller import Caller
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge.engine import Engine
from toolbridge.selection import Query
from toolbridge_server.cli.progress import ranking_spinner
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.tool_table import print_tool_table
from toolbridge_server.cli.wording import counted
from toolbridge_server.web.views import match_view, tool_view


def command(
    *query: str,
    server: Sequence[str] = (),
    config: ConfigOption = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
    json: bool = False,
) -> int:
    """
    Parameters
    ----------
    query
        A request, as a user would word it. It needs no quotes.
    server
        Only this server's tools. May be repeated.
    limit
        How many ranked tools to show.
    json
        Print JSON.
    """
    return run_command(_list_tools(" ".join(query) or None, server, config, limit, as_json=json))


async def _list_tools(
    query: str | None, servers: Sequence[str], config_path: Path | None, limit: int, *, as_json: bool
) -> int:
    async with Engine.running(_narrowed(load_config(config_path), servers)) as engine:
        await engine.wait_for_servers()
        tools = engine.toolbox(Caller()).tools
        catalogue = f"{counted(len(tools), 'tool')}, {counted(tools.tokens, 'token')}"
        if query is None:
            report: Json = {
                "tools": [tool_view(tool, engine.config.policy) for tool in tools.values()],
                "tokens": tools.tokens,
            }
            columns, footer = ["name", "effect", "tokens"], catalogue
        else:
            report = await _rank(engine, tools, Query([query]), limit)
            columns = ["name", "score", "tier", "tokens"]
            footer = (
                f"{report['tokens']:,} tokens offered, built-in tools included. The servers have {catalogue}."
            )
        if as_json:
            print(json.dumps(report, indent=2))
        else:
            print_tool_table(report["tools"], columns, footer)
        has_failed = engine.config.broken_servers or any(s.tools is None for s in engine.servers.values())
        return 1 if has_failed and not tools else 0


def _narrowed(config: Config, names: Sequence[str]) -> Config:
    known = [*config.servers, *config.broken_servers]
    if unknown := [name for name in names if name not in known]:
        raise ConfigError(f"there is no server {unknown[0]}; the config has {', '.join(known) or 'none'}")
    servers = {name: entry for name, entry in config.servers.items() if name in (names or known)}
    broken = {name: problem for name, problem in config.broken_servers.items() if name in (names or known)}
    return config.model_copy(update={"servers": servers, "broken_servers": broken})


async def _rank(engine: Engine, tools: Catalogue, query: Query, limit: int) -> Json:
    with ranking_spinner(engine.selector):
        ranking = await engine.selector.rank(tools, query, limit, patient=True)
    offered = await engine.preview(Caller(), query)
    rows = [
        tool_view(match.tool, engine.config.policy)
        | match_view(match)
        | {"tier": offered.added.tier(match.tool), "tokens": offered.added.tokens_of(match.tool)}
        for match in ranking
    ]
    return {"tools": rows, "tokens": offered.tokens()}
