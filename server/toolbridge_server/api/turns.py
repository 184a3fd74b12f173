"""A provider's own route, such as `/v1/chat/completions`, with the tool loop behind it."""

import asyncio
import logging
from collections.abc import Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect
from toolbridge.engine import Engine
from toolbridge.loop.stream import Output
from toolbridge_server.web.middleware import cancel_on_disconnect, stopped
from toolbridge_server.web.responses import error_response, json_response, read_json
from toolbridge_server.web.sse import KEEP_ALIVE, EventStream

log = logging.getLogger(__name__)

_KEEP_ALIVE_S = 10


class ModelDoor:
    """The ASGI app for one provider's API: it runs a turn and answers in that API's format."""

    def __init__(self, engine: Engine, dialect: Dialect) -> None:
        self._engine = engine
        self._dialect = dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        engine, caller, dialect = self._engine, scope["caller"], self._dialect
        events = EventStream(send)
        stream, turn = _StreamedOutput(dialect, events), None
        try:
            request = dialect.read_request(
                await read_json(Request(scope, receive), engine.config.http.max_body_mb)
            )
            output = stream if request.stream else Output()
            with cancel_on_disconnect(receive):
                turn = await engine.open_turn(request, caller, output)
                ending = await turn.run()
            if request.stream:
                await stream.write(dialect.encode_events(ending, last=True), last=True)
            else:
                await json_response(turn.body(), headers=output.headers)(scope, receive, send)
        except ClientDisconnect:
            if not events.has_begun:
                raise
        except (Exception, asyncio.CancelledError) as failure:
            if isinstance(failure, asyncio.CancelledError):
                # Only shutdown cancels a request's task, once http.drain_timeout_s has passed.
                failure = stopped()
                failure.after_writes(turn.writes if turn else [])
            if not (turn and events.has_begun):
                if not isinstance(failure, BridgeError):
                    raise
                await error_response(failure, dialect)(scope, receive, send)
                return
            error = failure if isinstance(failure, BridgeError) else _crash()
            await stream.write(dialect.encode_events(turn.failure(error), last=True), last=True)
        finally:
            stream.stop_keeping_alive()


def _crash() -> BridgeError:
    log.exception("a stream failed")
    return BridgeError("The bridge failed; its log has the details.", status=500)


class _StreamedOutput(Output):
    """Sends a turn's events to the client, with keep-alive comments once the upstream has accepted the request."""

    def __init__(self, dialect: Dialect, events: EventStream) -> None:
        super().__init__()
        self._dialect = dialect
        self._events = events
        self._keeper: asyncio.Task[None] | None = None

    def accepted(self) -> None:
        self._keeper = self._keeper or asyncio.create_task(self._keep_alive())

    def stop_keeping_alive(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            self._keeper = None

    async def send(self, events: Sequence[Json]) -> None:
        await self.write(self._dialect.encode_events(events))

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if last:
            self.stop_keeping_alive()
        await self._events.write(data, self.headers, last=last)

    async def _keep_alive(self) -> None:
        while True:
            # A little early, so that a client that waits for exactly this long is not cut off.
            await asyncio.sleep(_KEEP_ALIVE_S - 0.5)
            await self.write(KEEP_ALIVE)
