"""`/v1/tools`, for a program with a loop of its own."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge import own_loop
from toolbridge.calls.model import Call
from toolbridge.calls.steps import Run
from toolbridge.engine import Engine
from toolbridge.errors import RequestError
from toolbridge_server.http.leaving import until_client_leaves
from toolbridge_server.http.replies import json_response, read_json
from toolbridge_server.views import match_view, tool_view

Body = TypeVar("Body", bound=BaseModel)


class SelectBody(BaseModel):
    model_config = ConfigDict(strict=True)

    messages: list[Any]
    limit: NonNegativeInt | None = None
    user: str | None = None


class CallBody(BaseModel):
    model_config = ConfigDict(strict=True)

    tool_calls: list[Any]
    approve: list[str] | None = None
    user: str | None = None


def tool_routes(engine: Engine) -> list[Route]:
    async def read(request: Request, model: type[Body]) -> Body:
        try:
            return model.model_validate(await read_json(request, engine.config.http.max_body_mb))
        except ValidationError as error:
            problem = error.errors()[0]
            fix = (
                "is required"
                if problem["type"] == "missing"
                else problem["msg"].replace("Input should", "must")
            )
            raise RequestError(".".join(map(str, problem["loc"])), fix) from None

    async def list_tools(request: Request) -> Response:
        toolbox = engine.toolbox(request.scope["caller"])
        await engine.pool.wait_briefly(toolbox.caller)
        return json_response({"tools": [tool_view(tool, engine.config) for tool in toolbox.tools.values()]})

    async def select(request: Request) -> Response:
        body = await read(request, SelectBody)
        limit = 20 if body.limit is None else body.limit
        selection = await own_loop.select(
            engine, request.scope["caller"].named(body.user), body.messages, limit
        )
        ranking = [match_view(match) for match in selection.ranking]
        return json_response(vars(selection) | {"ranking": ranking})

    async def call(request: Request) -> Response:
        body = await read(request, CallBody)

        async def is_listed(call: Call, run: Run) -> bool | None:
            return call.id in (body.approve or ()) or None

        with until_client_leaves(request.receive):
            answers = await own_loop.call(
                engine, request.scope["caller"].named(body.user), body.tool_calls, is_listed
            )
        count = len(answers.calls)
        messages, images = answers.messages[:count], answers.messages[count:]
        extras = {"held": answers.held, "images": images[0] if images else None}
        return json_response(
            {"messages": messages} | {name: value for name, value in extras.items() if value}
        )

    return [
        Route("/v1/tools", list_tools),
        Route("/v1/tools/select", select, methods=["POST"]),
        Route("/v1/tools/call", call, methods=["POST"]),
    ]
