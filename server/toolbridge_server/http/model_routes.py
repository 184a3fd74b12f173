"""The routes that model providers define."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.dialects.chat import CHAT
from toolbridge.engine import Engine
from toolbridge.upstreams import Upstreams
from toolbridge_server.http.model_door import ModelDoor
from toolbridge_server.http.replies import json_response


def model_routes(engine: Engine, upstreams: Upstreams) -> list[Route]:
    async def models(request: Request) -> Response:
        return json_response(await upstreams.models(engine.config, request.scope["caller"]))

    return [
        Route("/v1/chat/completions", ModelDoor(engine, upstreams, CHAT), methods=["POST"]),
        Route("/v1/models", models),
    ]
