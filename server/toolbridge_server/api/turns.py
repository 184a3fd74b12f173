"""A provider's own route, such as `/v1/chat/completions`, with the tool loop behind it."""

import asyncio
import logging
from collections.abc import Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect
from toolbridge.dialects.responses import RESPONSES
from toolbridge.engine import Engine
from toolbridge.loop.stream import Output
from toolbridge.loop.turn import Turn
from toolbridge.memory.responses import StoredResponses
from toolbridge.upstreams import Router
from toolbridge_server.web.middleware import stopped, until_client_leaves
from toolbridge_server.web.responses import error_response, json_response, read_json

log = logging.getLogger(__name__)

_KEEP_ALIVE_S = 10
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class ModelDoor:
    def __init__(self, engine: Engine, upstreams: Router, dialect: Dialect) -> None:
        self._engine = engine
        self._upstreams = upstreams
        self._dialect = dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        engine, caller, dialect = self._engine, scope["caller"], self._dialect
        stream, turn = _EventStream(dialect, send), None
        try:
            request = dialect.read_request(
                await read_json(Request(scope, receive), engine.config.http.max_body_mb)
            )
            output = stream if request.stream else Output()
            stored = StoredResponses(engine.store, caller, request.user) if dialect is RESPONSES else None
            with until_client_leaves(receive):
                request = await stored.resolve(request) if stored else request
                upstream = await self._upstreams.for_model(request.model, engine.config, caller, dialect.name)
                turn = Turn(engine, request, caller, upstream, output)
                writer = await turn.run()
                ending = writer.last_events() if request.stream else []
                if stored and request.reply_id:
                    await stored.save(writer.body())
            if request.stream:
                await stream.write(dialect.encode_events(ending, last=True), last=True)
            else:
                await json_response(writer.body(), headers=output.headers)(scope, receive, send)
        except ClientDisconnect:
            if not stream.has_begun:
                raise
        except (Exception, asyncio.CancelledError) as failure:
            if isinstance(failure, asyncio.CancelledError):
                # Only the end of the drain cancels a request's task.
                failure = stopped()
                failure.after_writes(turn.writes if turn else [])
            if not (turn and stream.has_begun):
                if not isinstance(failure, BridgeError):
                    raise
                await error_response(failure, dialect)(scope, receive, send)
                return
            error = failure if isinstance(failure, BridgeError) else _crash()
            await stream.write(dialect.encode_events(turn.writer.failure(error), last=True), last=True)
        finally:
            stream.stop_keeping_alive()


def _crash() -> BridgeError:
    log.exception("a stream failed")
    return BridgeError("The bridge failed; its log has the details.", status=500)


class _EventStream(Output):
    """The headers go out with the first event, so that an error until then can still have its own status."""

    def __init__(self, dialect: Dialect, send: Send) -> None:
        super().__init__()
        self._dialect = dialect
        self._send = send
        self._keeper: asyncio.Task[None] | None = None
        self.has_begun = False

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
        if not self.has_begun:
            self.has_begun = True
            headers = [
                (name.encode(), value.encode()) for name, value in (self.headers | _STREAM_HEADERS).items()
            ]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def _keep_alive(self) -> None:
        while True:
            # A little early, so that a client that waits for exactly this long is not cut off.
            await asyncio.sleep(_KEEP_ALIVE_S - 0.5)
            await self.write(b": keep-alive\n\n")
