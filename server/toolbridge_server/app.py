"""The HTTP app: every door's routes, behind the shared middleware and error handling."""

import asyncio

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.core.errors import BridgeError
from toolbridge.engine import Engine
from toolbridge_server.api.artifacts import artifact_route
from toolbridge_server.api.models import chat_routes, model_routes
from toolbridge_server.api.operations import operations_routes
from toolbridge_server.api.sign_in import sign_in_routes
from toolbridge_server.api.tools import tool_routes
from toolbridge_server.console import Console
from toolbridge_server.mcp.http import McpOverHttp
from toolbridge_server.web.auth import Guard
from toolbridge_server.web.azure_paths import AzurePaths
from toolbridge_server.web.identities import Identities
from toolbridge_server.web.middleware import Observing
from toolbridge_server.web.protected_resource import metadata_routes
from toolbridge_server.web.responses import dialect_of, refuse


def create_app(engine: Engine, console: Console, *, is_exposed: bool) -> Starlette:
    """`is_exposed` says that the app listens beyond loopback. Set `app.state.stopping` to end its endless streams."""
    stopping = asyncio.Event()
    mcp = McpOverHttp(engine, stopping)
    identities = Identities(engine)

    app = Starlette(
        # Routes are tried in turn, so the busiest come first.
        routes=[
            Route("/mcp", mcp),
            # Not every client follows the redirect that Starlette would send.
            Route("/mcp/", mcp),
            *chat_routes(engine),
            artifact_route(engine),
            *tool_routes(engine),
            *sign_in_routes(engine),
            *operations_routes(engine),
            *model_routes(engine),
            *metadata_routes(engine),
            *console.routes(identities),
        ],
        middleware=[
            Middleware(AzurePaths),
            Middleware(Observing, engine.telemetry),
            Middleware(Guard, engine, identities, is_exposed=is_exposed),
        ],
        exception_handlers=dict.fromkeys(
            (BridgeError, HTTPException, ClientDisconnect, Exception), _on_error
        ),
    )
    app.state.stopping = stopping
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    match error:
        case BridgeError():
            told = error
        case HTTPException():
            message = f"{error.detail}: {request.method} {request.url.path[:200]}"
            told = BridgeError(message, status=error.status_code, headers=error.headers)
        case ClientDisconnect():
            return Response(status_code=499)
        case _:
            # A write may have run, so the client's SDK must not send the request again unasked.
            message = "The bridge failed; its log has the details."
            told = BridgeError(message, status=500, headers={"x-should-retry": "false"})
    return refuse(told, dialect_of(request.scope))
