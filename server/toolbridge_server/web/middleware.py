"""A request's life cycle: its id and span, and its early end when the bridge stops or the client disconnects."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolbridge.core.artifacts import ROUTE as ARTIFACTS
from toolbridge.core.errors import BridgeError
from toolbridge.telemetry import RequestSpan, Telemetry
from toolbridge_server.web.responses import dialect_of, error_response

REQUEST_ID_HEADER = b"x-toolbridge-request-id"

_DOORS = {
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
    "/v1/responses": "responses",
    "/v1/tools": "tools",
    "/v1/tools/select": "tools",
    "/v1/tools/call": "tools",
    "/mcp": "mcp",
    "/console/api/call": "console",
}
# Probes, scrapes and an open console ask every few seconds, and would drown out the rest.
# The path of an artifact is the secret that opens it.
_is_unobserved = re.compile(rf"/(healthz|readyz|metrics|console/.*)?|{ARTIFACTS}.*").fullmatch
_is_plain_id = re.compile(r"[\w.:-]{1,100}", re.ASCII).fullmatch
_CARRIED = frozenset((b"x-request-id", b"traceparent", b"tracestate", b"user-agent"))


class Observing:
    """Gives each request an id and a span. It runs before `Guard`, so that refused requests are seen too."""

    def __init__(self, app: ASGIApp, telemetry: Telemetry) -> None:
        self._app = app
        self._observers = telemetry.observers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"] in ("GET", "HEAD") and _is_unobserved(scope["path"])):
            await self._app(scope, receive, send)
            return
        carried = {
            name.decode(): value.decode("latin-1") for name, value in scope["headers"] if name in _CARRIED
        }
        their_id = carried.pop("x-request-id", "")
        client = carried.pop("user-agent", None)
        request = RequestSpan(
            self._observers,
            _DOORS.get(scope["path"], "other"),
            their_id if _is_plain_id(their_id) else None,
            carried,
        )
        request.arrived(scope["method"], scope["path"])
        request.sent_with(client)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                request.answered(message["status"])
                message["headers"] = [*message.get("headers", ()), (REQUEST_ID_HEADER, request.id.encode())]
            await send(message)

        with request:
            try:
                await self._app(scope, receive, send_with_id)
            except Exception:
                # Starlette sends the answer to a crash from outside all middleware.
                request.answered(500)
                raise
            # `Guard` lets anyone reach the console, which turns strangers away itself.
            is_turned_away = request.door == "console" and request.status == 401
            request.concluded(is_from_stranger=is_turned_away or "caller" not in scope)


def stopped() -> BridgeError:
    message = "The bridge stopped before this request was done (http.drain_timeout_s). Tools may have run."
    return BridgeError(message, status=503, code="shutting_down", headers={"x-should-retry": "false"})


class Draining:
    """Answers a request that shutdown cuts off with a 503. uvicorn would send a bare 500 and log a traceback."""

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


@contextmanager
def cancel_on_disconnect(receive: Receive) -> Iterator[None]:
    """Cancel the block and raise `ClientDisconnect` if the client disconnects. Read the request's body first."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()
    if scope.cancelled_caught:
        raise ClientDisconnect
