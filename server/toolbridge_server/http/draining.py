"""Ends the requests that outlast the drain at shutdown with an error that says so."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbridge.errors import BridgeError
from toolbridge_server.http.replies import dialect_of, error_response


def stopped() -> BridgeError:
    message = "The bridge stopped before this request was done (http.drain_timeout_s). Tools may have run."
    return BridgeError(message, status=503, code="shutting_down", headers={"x-should-retry": "false"})


class Draining:
    """uvicorn cancels such a request, and would answer it with a bare 500 and log a traceback."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def noting(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except asyncio.CancelledError:
            if not has_begun:
                await error_response(stopped(), dialect_of(scope))(scope, receive, send)
