"""`toolbridge servers`."""

import json
import re
from pathlib import Path

from toolbridge.config import Config, load_config
from toolbridge.config.bundled import bundled_command
from toolbridge.config.client_formats import entries_in
from toolbridge.config.documents import parse_document, read_text
from toolbridge.config.servers import is_switched_off
from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge.servers.server import Server
from toolbridge_server.cli.probing import probed
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import print_lines
from toolbridge_server.cli.tool_table import print_tool_table
from toolbridge_server.cli.wording import counted

_URL = re.compile(r"\b[a-z][a-z0-9+]{0,30}://(?:[^/\s]*@)?([^/?#\s]+)\S*", re.IGNORECASE)


def command(*, config: ConfigOption = None, json: bool = False) -> int:
    """
    Parameters
    ----------
    json
        Print JSON.
    """
    return run_command(_list_servers(config, as_json=json))


async def _list_servers(path: Path | None, *, as_json: bool) -> int:
    config = load_config(path, tools_only=True)
    async with probed(config.servers) as servers:
        rows = list(map(_started, servers.values()))
    rows += [_row(name, "invalid", problem=problem) for name, problem in config.broken_servers.items()]
    listed = {row["name"] for row in rows}
    rows += [_row(name, "off") for name in _switched_off(config) if name not in listed]
    if as_json:
        print(json.dumps({"config": config.path and str(config.path), "servers": rows}, indent=2))
        return 0
    described = [row | {"description": row["target"] or ""} for row in rows]
    footer = f"{counted(len(rows), 'server')} {f'in {config.path}' if config.path else 'that come with toolbridge'}"
    print_tool_table(described, ["name", "state", "tools", "tokens"], footer, last="command or host")
    print_lines(*(f"{row['name']}: {row['problem']}" for row in rows if row["problem"]))
    return 0


def _row(name: str, state: str, **known: object) -> Json:
    return {"name": name, "state": state, "target": None, "tools": 0, "tokens": 0, "problem": None} | known


def _started(server: Server) -> Json:
    entry = server.entry
    words = [entry.command or "", *entry.args]
    bundled = bundled_command()
    if words[: len(bundled["args"]) + 1] == [bundled["command"], *bundled["args"]]:
        words[: len(bundled["args"]) + 1] = ["toolbridge-tools"]
    # Of a URL only the host is shown, since its password, path or query may be a secret.
    target = _URL.sub(r"\1", entry.url or " ".join(words))
    tools = Catalogue.build(
        {server.name: server.tools or []}, unprefixed=() if entry.prefix else {server.name}
    )
    return _row(
        server.name,
        "down" if server.state == "starting" else server.state,
        target=server.without_secrets(target),
        tools=len(tools),
        tokens=tools.tokens,
        problem=server.problem,
    )


def _switched_off(config: Config) -> list[str]:
    document = parse_document(read_text(config.path), config.path) if config.path else {}
    return [keys[-1] for keys, written in entries_in(document) if is_switched_off(written)]
