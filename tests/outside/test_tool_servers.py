"""The MCP Inspector's command line lists and calls each bundled server, on stdio and over HTTP."""

import json
import os
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tools.processes import COMMAND, http_server
from tools.site import running

pytestmark = pytest.mark.outside
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def cases(tmp_path):
    """For each server: its arguments, a tool, that tool's argument and a piece of the answer."""
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript((EXAMPLES / "shop" / "shop.sql").read_text())
    (tmp_path / "shop.toml").write_text((EXAMPLES / "shop" / "shop.toml").read_text())
    with running("127.0.0.1") as site:
        yield {
            "calc": ([], "evaluate", "expression=6*7", "42"),
            "clock": ([], "now", "timezone=Tokyo", "Asia/Tokyo"),
            "files": ([EXAMPLES / "files" / "notes"], "read_file", "path=monday.txt", "Order more paper."),
            "sql": ([tmp_path / "shop.toml"], "get_order", "order_id=1042", "Grace"),
            "fetch": (["--allow", "127.0.0.1"], "fetch", f"url={site.serve('/', b'<h1>Tea')}", "# Tea"),
            "host": ([EXAMPLES / "weather" / "weather.py"], "get_weather", "city=Berlin", "overcast"),
        }


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("name", ["calc", "clock", "files", "sql", "fetch", "host"])
def test_the_inspector_lists_and_calls(npm_package, cases, tmp_path, name, transport):
    inspector = npm_package("@modelcontextprotocol/inspector@2.19.0", node=22) / ".bin" / "mcp-inspector"
    arguments, tool, argument, answer = cases[name]
    config = tmp_path / "mcp.json"

    def inspect(*options):
        command = [inspector, "--cli", "--config", config, "--server", name, "--method", *options]
        return json.loads(subprocess.check_output(command, env=os.environ | {"HOME": str(tmp_path)}))

    with ExitStack() as stack:
        if transport == "http":
            entry = {"type": "http", "url": stack.enter_context(http_server(name, *arguments))}
        else:
            entry = {"command": COMMAND[0], "args": [*COMMAND[1:], name, *map(str, arguments)]}
        config.write_text(json.dumps({"mcpServers": {name: entry}}))
        assert tool in [each["name"] for each in inspect("tools/list")["tools"]]
        result = inspect("tools/call", "--tool-name", tool, "--tool-arg", argument)
    assert answer in result["content"][0]["text"]
