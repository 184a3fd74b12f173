"""Makes an MCP server of a list of tools, and serves it on stdio or over Streamable HTTP.

HTTP is open on loopback, and needs a bearer token anywhere else.
"""

import ipaddress
import os
import secrets
import socket
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import CallToolRequestParams, CallToolResult, ListToolsResult, PaginatedRequestParams
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge_tools import SetupError
from toolbridge_tools.tool import Tool, failure

TOKEN_VARIABLE = "TOOLBRIDGE_TOOLS_TOKEN"
_SHUTDOWN_TIMEOUT_S = 5


def build_server(name: str, tools: Sequence[Tool]) -> Server[Any]:
    by_name = {tool.listing.name: tool for tool in tools}
    schemas = {tool.listing.name: tool.listing.input_schema for tool in tools}

    async def list_tools(_: ServerRequestContext[Any], __: PaginatedRequestParams | None) -> ListToolsResult:
        return ListToolsResult(tools=[tool.listing for tool in tools])

    async def call_tool(_: ServerRequestContext[Any], params: CallToolRequestParams) -> CallToolResult:
        if params.name not in by_name:
            return failure(f"Unknown tool {params.name!r}. The tools are: {', '.join(by_name)}.")
        return await by_name[params.name].call(params.arguments or {})

    return Server(
        name,
        version=version("toolbridge"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=schemas.get,
    )


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        # The SDK diverts the descriptor, but a print left in Python's buffer would reach the wire at exit.
        with redirect_stdout(sys.stderr):
            await server.run(incoming, outgoing, server.create_initialization_options())


def serve_http(server: Server[Any], host: str, port: int) -> None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    listener = _listen(host, port, has_token=bool(token))
    url_host = f"[{host}]" if ":" in host else host
    print(
        f"{server.name} is at http://{url_host}:{listener.getsockname()[1]}/mcp", file=sys.stderr, flush=True
    )
    app = _app(server, url_host, token)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S)
    uvicorn.Server(config).run([listener])


def _listen(host: str, port: int, *, has_token: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = str(socket.getaddrinfo(host, port, family)[0][4][0])
        if not has_token and not ipaddress.ip_address(address).is_loopback:
            raise SetupError(
                f"--host {host} is open to other machines. Set {TOKEN_VARIABLE} to a secret token."
            )
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    # Connections inherit this. Without it, a reply's body waits for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _app(server: Server[Any], url_host: str, token: str) -> Starlette:
    hosts = [name + port for name in ("localhost", "127.0.0.1", "[::1]", url_host) for port in ("", ":*")]
    security = TransportSecuritySettings(
        allowed_hosts=hosts,
        allowed_origins=[f"http://{host}" for host in hosts],
        # A page that rebinds its name to this address has no token, so with one any name may be used.
        validate_host=not token,
    )
    # No sessions, so a restart goes unnoticed; JSON replies, because clients cap the size of an event.
    manager = StreamableHTTPSessionManager(
        server, stateless=True, json_response=True, json_cancel_on_disconnect=True, security_settings=security
    )
    endpoint = StreamableHTTPASGIApp(manager)
    routes = [
        Route("/mcp", _RequireToken(endpoint, token) if token else endpoint),
        Route("/healthz", PlainTextResponse("ok"), methods=["GET"]),
    ]
    return Starlette(routes=routes, lifespan=lambda _: manager.run())


class _RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(token.encode("latin-1"), self._token):
            await self._app(scope, receive, send)
        else:
            advice = f"Send 'Authorization: Bearer TOKEN' with this server's {TOKEN_VARIABLE}."
            await PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
