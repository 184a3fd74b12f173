"""The routes that model providers define."""

from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.base import NO_TOOLS
from toolbridge.dialects.messages import MESSAGES
from toolbridge.dialects.responses import RESPONSES
from toolbridge.dialects.responses.paging import page_of
from toolbridge.dialects.translation import DIALECTS
from toolbridge.engine import Engine
from toolbridge.memory.responses import StoredResponses
from toolbridge_server.api.relay import Relay
from toolbridge_server.api.turns import ModelDoor
from toolbridge_server.web.responses import dialect_of, json_response, read_json


def model_routes(engine: Engine) -> list[Route]:
    """The last route matches every path under `/v1`, so add these after the others."""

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
        *(Route(f"/v1{each.path}", ModelDoor(engine, each), methods=["POST"]) for each in DIALECTS.values()),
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
