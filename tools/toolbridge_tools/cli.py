"""`toolbridge-tools NAME`. Each command imports its own server, so that the others cost nothing."""

import sys
from typing import TYPE_CHECKING

from cyclopts import App

from toolbridge_tools.errors import SetupError

if TYPE_CHECKING:
    from toolbridge_tools.tool import Tool

app = App(name="toolbridge-tools", help="Standalone MCP servers.")


@app.command
def calc() -> None:
    """Exact arithmetic."""
    from toolbridge_tools.calc import TOOLS

    _serve("calc", TOOLS)


@app.command
def clock() -> None:
    """The time in any zone, and conversion between zones."""
    from toolbridge_tools.clock import TOOLS

    _serve("clock", TOOLS)


def _serve(name: str, tools: "list[Tool]") -> None:
    import anyio

    from toolbridge_tools.serving import build_server, serve_stdio

    anyio.run(serve_stdio, build_server(name, tools))


def main() -> None:
    try:
        app()
    except SetupError as error:
        sys.exit(f"toolbridge-tools: {error}")
