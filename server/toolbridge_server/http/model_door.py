"""A provider's own route, such as `/v1/chat/completions`, with the tool loop behind it."""

import asyncio
from collections.abc import Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from toolbridge.dialects.interface import Dialect
from toolbridge.engine import Engine
from toolbridge.errors import BridgeError
from toolbridge.loop.output import Output
from toolbridge.loop.turn import Turn
from toolbridge.upstreams import Upstreams
from toolbridge.wire import Json
from toolbridge_server.http.leaving import until_client_leaves
from toolbridge_server.http.replies import error_response, json_response, read_json

_KEEP_ALIVE_S = 10
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class ModelDoor:
    def __init__(self, engine: Engine, upstreams: Upstreams, dialect: Dialect) -> None:
        self._engine = engine
        self._upstreams = upstreams
        self._dialect = dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        config, caller, dialect = self._engine.config, scope["caller"], self._dialect
        stream = _EventStream(dialect, send)
        try:
            request = dialect.read_request(await read_json(Request(scope, receive), config.http.max_body_mb))
            upstream = self._upstreams.for_model(request.model, config, caller)
            output = stream if request.stream else Output()
            with until_client_leaves(receive):
                writer = await Turn(self._engine, request, caller, upstream, output).run()
            if request.stream:
                await stream.write(dialect.encode_events(writer.last_events(), last=True), last=True)
            else:
                await json_response(writer.body(), headers=output.headers)(scope, receive, send)
        except BridgeError as error:
            if stream.has_begun:
                await stream.write(dialect.encode_events([dialect.error_body(error)], last=True), last=True)
            else:
                await error_response(error, dialect)(scope, receive, send)
        except ClientDisconnect:
            if not stream.has_begun:
                raise
        finally:
            stream.stop_keeping_alive()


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
