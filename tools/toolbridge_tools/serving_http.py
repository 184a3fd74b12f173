"""Serves an MCP server over Streamable HTTP: open on loopback, and behind a bearer token anywhere else."""

import ipaddress
import os
import secrets
import socket
import sys
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge_tools.errors import SetupError

TOKEN_VARIABLE = "TOOLBRIDGE_TOOLS_TOKEN"
_SHUTDOWN_TIMEOUT_S = 5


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
