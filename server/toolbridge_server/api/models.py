"""The routes that model providers define. `ModelDoor` runs the tool loop behind those that ask a model."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from toolbridge.core.errors import BridgeError, RequestError
from toolbridge.core.json import Json, dig
from toolbridge.dialects.base import NO_TOOLS, Dialect
from toolbridge.dialects.messages import MESSAGES
from toolbridge.dialects.responses import RESPONSES
from toolbridge.dialects.responses.paging import page_of
from toolbridge.dialects.translation import DIALECTS
from toolbridge.engine import Engine
from toolbridge.loop.stream import Output
from toolbridge.memory.responses import StoredResponses
from toolbridge.profiles.clients import own_text
from toolbridge.telemetry.spans import current_request
from toolbridge_server.api.relay import Relay
from toolbridge_server.web.middleware import cancel_on_disconnect, stopped
from toolbridge_server.web.responses import (
    KEEP_ALIVE,
    EventStream,
    dialect_of,
    json_response,
    read_json,
    refuse,
)

log = logging.getLogger(__name__)
_KEEP_ALIVE_S = 10


def chat_routes(engine: Engine) -> list[Route]:
    return [Route(f"/v1{each.path}", ModelDoor(engine, each), methods=["POST"]) for each in DIALECTS.values()]


def model_routes(engine: Engine) -> list[Route]:
    """The others. The last matches every path under `/v1`, so add these at the end."""

    async def count_tokens(request: Request) -> Response:
        body = await read_json(request, engine.config.http.max_body_mb)
        return json_response(
            await engine.count_tokens(
                MESSAGES.read_request({"max_tokens": 1} | body), request.scope["caller"]
            )
        )

    async def input_tokens(request: Request) -> Response:
        caller = request.scope["caller"]
        asked = RESPONSES.read_request(await read_json(request, engine.config.http.max_body_mb))
        return json_response({"object": "response.input_tokens"} | await engine.count_tokens(asked, caller))

    async def models(request: Request) -> Response:
        listing = await engine.upstreams.models(engine.config, request.scope["caller"])
        if dialect_of(request.scope) is not MESSAGES:
            return json_response(listing | {"data": [*map(_as_openai_lists, listing["data"])]})
        ids = [model.get("id") for model in listing["data"]] or [None]
        page = {"has_more": False, "first_id": ids[0], "last_id": ids[-1]}
        return json_response(page | {"data": [*map(_as_anthropic_lists, listing["data"])]})

    async def model(request: Request) -> Response:
        wanted = request.path_params["model"].removesuffix(NO_TOOLS)
        found = await engine.upstreams.model(wanted, engine.config, request.scope["caller"])
        as_listed = _as_anthropic_lists if dialect_of(request.scope) is MESSAGES else _as_openai_lists
        return json_response(as_listed(found))

    def stored(request: Request) -> tuple[StoredResponses, str]:
        return engine.stored_responses(request.scope["caller"]), f"resp_{request.path_params['id']}"

    async def response(request: Request) -> Response:
        responses, response_id = stored(request)
        if request.method == "DELETE":
            await responses.delete(response_id)
            return json_response({"id": response_id, "object": "response", "deleted": True})
        if request.query_params.get("stream") == "true":
            raise RequestError("stream", "is only for background responses, which the bridge does not make")
        return json_response((await responses.get(response_id))["response"])

    async def input_items(request: Request) -> Response:
        responses, response_id = stored(request)
        inputs = (await responses.get(response_id))["input"]
        return json_response(page_of(inputs, response_id, request.query_params))

    return [
        Route("/v1/messages/count_tokens", count_tokens, methods=["POST"]),
        Route("/v1/responses/input_tokens", input_tokens, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{model:path}", model),
        Route("/v1/responses/resp_{id}", response, methods=["GET", "DELETE"]),
        Route("/v1/responses/resp_{id}/input_items", input_items),
        Route("/v1/{path:path}", Relay(engine)),
    ]


def _as_openai_lists(model: Json) -> Json:
    if model.get("type") != "model" or "object" in model:
        return model
    try:
        created = int(datetime.fromisoformat(model["created_at"]).timestamp())
    except (KeyError, TypeError, ValueError):
        created = 0
    return {"object": "model", "created": created, "owned_by": "anthropic"} | model


def _as_anthropic_lists(model: Json) -> Json:
    try:
        created = datetime.fromtimestamp(model["created"], UTC)
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        created = datetime.fromtimestamp(0, UTC)
    return {"display_name": model.get("id"), "created_at": created.isoformat()} | model | {"type": "model"}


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
            body = await read_json(Request(scope, receive), engine.config.http.max_body_mb)
            if span := current_request():
                span.asks(body.get("model"), body.get("user"), partial(_last_words, body))
            request = dialect.read_request(
                body | {"model": scope["deployment"]} if "deployment" in scope else body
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
                await refuse(failure, dialect)(scope, receive, send)
                return
            error = failure if isinstance(failure, BridgeError) else _crash()
            await stream.write(dialect.encode_events(turn.failure(error), last=True), last=True)
        finally:
            stream.stop_keeping_alive()


def _last_words(body: Json) -> str:
    """The user's, in the body of any API. It may be one that was refused, so nothing is taken for granted."""
    items = body.get("messages") or body.get("input")
    if isinstance(items, list):
        items = next((dig(item, "content") for item in reversed(items) if dig(item, "role") == "user"), None)
    texts = [dig(part, "text") for part in items] if isinstance(items, list) else [items]
    return own_text("\n".join(text for text in texts if isinstance(text, str)))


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
