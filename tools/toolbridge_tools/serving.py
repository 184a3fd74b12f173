"""Makes an MCP server of a list of tools, and serves it on stdio or over Streamable HTTP.

HTTP is open on loopback, and needs a bearer token anywhere else.
"""

import difflib
import ipaddress
import os
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, redirect_stdout
from importlib.metadata import version
from typing import Any, Protocol

import anyio
import mcp_types
import uvicorn
from mcp.server import NotificationOptions, Server
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import (
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    PaginatedRequestParams,
    TextContent,
)
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge_tools import SetupError

TOKEN_VARIABLE = "TOOLBRIDGE_TOOLS_TOKEN"
_SHUTDOWN_TIMEOUT_S = 5
_MOST_SUGGESTED = 30


class Servable(Protocol):
    """A tool that a server can offer."""

    listing: mcp_types.Tool

    async def call(self, arguments: dict[str, Any], headers: Mapping[str, str]) -> CallToolResult:
        """`headers` are those of the caller's HTTP request, if there is one. A failure is a result too."""


Updates = Callable[[], AsyncIterator[Sequence[Servable]]]
"""Gives the whole list of tools again each time that it changes."""


def failure(message: str) -> CallToolResult:
    return CallToolResult(content=[text_content(message)], is_error=True)


def text_content(text: str) -> TextContent:
    # A lone surrogate, as in a file name that is not UTF-8, would end the connection.
    return TextContent(text=text.encode(errors="replace").decode())


class ToolServer:
    """An MCP server over a list of tools, which tells its clients when `updates` replaces the list."""

    def __init__(self, name: str, tools: Sequence[Servable], updates: Updates | None = None) -> None:
        self._tools = {tool.listing.name: tool for tool in tools}
        self._updates = updates
        self._bus = InMemorySubscriptionBus()
        self._old_client: ServerSession | None = None
        """On stdio, a client from before MCP's 2026 revision, which hears of changes without subscribing."""
        self.sdk: Server[Any] = Server(
            name,
            version=version("toolbridge"),
            lifespan=self._following_updates,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._bus) if updates else None,
            get_tool_input_schema=lambda name: (
                tool.listing.input_schema if (tool := self._tools.get(name)) else None
            ),
        )

    async def serve_stdio(self) -> None:
        options = self.sdk.create_initialization_options(
            NotificationOptions(tools_changed=bool(self._updates))
        )
        async with stdio_server() as (incoming, outgoing):
            # The SDK diverts the descriptor, but a print left in Python's buffer would reach the wire at exit.
            with redirect_stdout(sys.stderr):
                await self.sdk.run(incoming, outgoing, options)

    async def _list_tools(
        self, context: ServerRequestContext[Any], _: PaginatedRequestParams | None
    ) -> ListToolsResult:
        if context.request is None and context.protocol_version < "2026":
            self._old_client = context.session
        return ListToolsResult(tools=[tool.listing for tool in self._tools.values()])

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: CallToolRequestParams
    ) -> CallToolResult:
        if params.name not in self._tools:
            near = difflib.get_close_matches(params.name[:200], self._tools, _MOST_SUGGESTED, cutoff=0)
            some = "The tools are" if len(near) == len(self._tools) else "The nearest are"
            return failure(
                f"Unknown tool {params.name!r}. {some}: {', '.join(name for name in self._tools if name in near)}."
            )
        headers = context.request.headers if context.request else {}
        return await self._tools[params.name].call(params.arguments or {}, headers)

    @asynccontextmanager
    async def _following_updates(self, _: Server[Any]) -> AsyncIterator[None]:
        async with anyio.create_task_group() as tasks:
            if self._updates:
                tasks.start_soon(self._follow, self._updates)
            yield
            tasks.cancel_scope.cancel()

    async def _follow(self, updates: Updates) -> None:
        async for tools in updates():
            self._tools = {tool.listing.name: tool for tool in tools}
            await self._bus.publish(ToolsListChanged())
            if self._old_client:
                await self._old_client.send_tool_list_changed()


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
