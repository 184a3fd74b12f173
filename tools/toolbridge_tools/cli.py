"""`toolbridge-tools NAME`. Each command imports its own server, so that the others cost nothing."""

import gc
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from toolbridge_tools import SetupError

if TYPE_CHECKING:
    from toolbridge_tools.serving import Servable, Updates

app = App(
    name="toolbridge-tools",
    help="Standalone MCP servers. Each speaks on stdin and stdout, or on a port with --http.",
    default_parameter=Parameter(negative=(), show_default=False),
)

_Seconds = Annotated[float, Parameter(validator=validators.Number(gt=0))]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Transport:
    """The options that every command shares: whether to serve on stdio or over HTTP."""

    http: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))] = None
    """Serve Streamable HTTP at /mcp on this port. 0 picks a free one."""
    host: str | None = None
    """The address for --http, by default 127.0.0.1. Beyond loopback, set TOOLBRIDGE_TOOLS_TOKEN."""

    def serve(self, name: str, tools: "Sequence[Servable]", updates: "Updates | None" = None) -> None:
        import anyio

        from toolbridge_tools.serving import ToolServer, serve_http

        server = ToolServer(name, tools, updates)
        if self.http is not None:
            serve_http(server.sdk, self.host or "127.0.0.1", self.http)
        elif self.host:
            raise SetupError("--host needs --http PORT.")
        else:
            anyio.run(server.serve_stdio)


_STDIO = Transport()


@app.command
def calc(*, transport: Transport = _STDIO) -> None:
    """Exact arithmetic."""
    from toolbridge_tools.calc import TOOLS

    transport.serve("calc", TOOLS)


@app.command
def clock(*, transport: Transport = _STDIO) -> None:
    """The time in any zone, and conversion between zones."""
    from toolbridge_tools.clock import TOOLS

    transport.serve("clock", TOOLS)


@app.command
def files(folders: list[Path], /, *, read_only: bool = False, transport: Transport = _STDIO) -> None:
    """Read, search and change the files in some folders.

    Args:
        folders: The folders to serve. Relative paths in calls start from the first.
        read_only: Offer only the tools that change nothing.
    """
    from toolbridge_tools.files import file_tools

    transport.serve("files", file_tools(folders, writable=not read_only))


@app.command
def sql(file: Path, /, *, transport: Transport = _STDIO) -> None:
    """SQL statements as tools, on SQLite or PostgreSQL.

    Args:
        file: A SQLite database to query, or a TOML file that names a database and statements.
    """
    from toolbridge_tools.sql import sql_tools

    transport.serve("sql", sql_tools(file))


@app.command
def fetch(
    *,
    allow: tuple[str, ...] = (),
    allow_private: bool = False,
    timeout: _Seconds = 20,
    transport: Transport = _STDIO,
) -> None:
    """Web pages as Markdown.

    Args:
        allow: A private address or network to permit, such as 10.1.0.0/16. May be repeated.
        allow_private: Permit every private and loopback address.
        timeout: Seconds allowed for one page, by default 20.
    """
    from toolbridge_tools.fetch.server import fetch_tools

    transport.serve("fetch", fetch_tools(["0.0.0.0/0", "::/0"] if allow_private else allow, timeout))


@app.command
def host(file: Path, /, *, transport: Transport = _STDIO) -> None:
    """The public, typed functions of a Python file as tools.

    Args:
        file: The Python file. It is loaded again whenever it is saved.
    """
    from toolbridge_tools.host import HostedFile

    hosted = HostedFile(file)
    transport.serve(file.stem, hosted.load(), hosted.reloads)


@app.command
def openapi(
    spec: str,
    /,
    *,
    base_url: str | None = None,
    header: tuple[str, ...] = (),
    forward_header: tuple[str, ...] = (),
    timeout: _Seconds = 55,
    transport: Transport = _STDIO,
) -> None:
    """The operations of a REST API as tools.

    Args:
        spec: Its OpenAPI 3 or Swagger 2 description: a file or a URL, in JSON or YAML.
        base_url: Where the API is, in place of the address in the description.
        header: 'Name: value', sent with each request. May be repeated, or be lines of TOOLBRIDGE_OPENAPI_HEADERS.
        forward_header: With --http, a header of the caller's to pass on: NAME, or NAME=NAME-AT-THE-API.
        timeout: Seconds allowed for one request, by default 55.
    """
    from toolbridge_tools.openapi import api_tools
    from toolbridge_tools.openapi.client import HEADERS_VARIABLE, Credentials
    from toolbridge_tools.serving import TOKEN_VARIABLE

    lines = filter(str.strip, os.environ.get(HEADERS_VARIABLE, "").splitlines())
    credentials = Credentials([*lines, *header], forward_header)
    if forward_header and transport.http is None:
        raise SetupError("--forward-header needs --http PORT.")
    if "authorization" in credentials.forwarded and os.environ.get(TOKEN_VARIABLE, "").strip():
        raise SetupError(
            f"Authorization holds this server's own {TOKEN_VARIABLE}, which is not for the API. "
            "Have callers use another header: --forward-header X-Api-Token=Authorization."
        )
    transport.serve("openapi", api_tools(spec, base_url, credentials, timeout))


def main() -> None:
    # Nearly all that a start makes lives for good, so collecting as often as Python does by default only slows it.
    gc.set_threshold(50_000)
    try:
        app()
    except SetupError as error:
        sys.exit(f"toolbridge-tools: {error}")
