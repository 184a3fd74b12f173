"""`/v1/tools`, for a program with a loop of its own."""

from functools import lru_cache, partial
from typing import Any

from orjson import Fragment
from pydantic import BaseModel, NonNegativeInt
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.config.model import PolicySettings
from toolbridge.core.json import dumps
from toolbridge.core.tools import Catalogue
from toolbridge.engine import Engine
from toolbridge.loop.showing import listed
from toolbridge_server.web.middleware import cancel_on_disconnect
from toolbridge_server.web.responses import json_response, read_fields
from toolbridge_server.web.views import match_view, tool_view


class SelectBody(BaseModel):
    """A conversation, as chat-completions messages, and how many ranked tools to return for it."""

    messages: list[Any]
    limit: NonNegativeInt | None = None
    user: str | None = None


class CallBody(BaseModel):
    """A chat-completions reply's `tool_calls`, and the ids of those that the user has approved."""

    tool_calls: list[Any]
    approve: list[str] | None = None
    user: str | None = None


def tool_routes(engine: Engine) -> list[Route]:
    return [
        Route("/v1/tools", partial(list_tools, engine)),
        Route("/v1/tools/select", partial(select_tools, engine), methods=["POST"]),
        Route("/v1/tools/call", partial(call_tools, engine), methods=["POST"]),
    ]


async def list_tools(engine: Engine, request: Request) -> Response:
    """List the tools that the caller may use."""
    toolbox = engine.toolbox(request.scope["caller"])
    await toolbox.wait_briefly()
    return json_response({"tools": _listing(toolbox.tools, engine.config.policy)})


@lru_cache(maxsize=4)
def _listing(tools: Catalogue, policy: PolicySettings) -> Fragment:
    return Fragment(dumps([tool_view(tool, policy) for tool in tools.values()]))


async def select_tools(engine: Engine, request: Request) -> Response:
    """Pick the tools for a conversation."""
    body = await read_fields(request, SelectBody, engine.config.http.max_body_mb)
    limit = 20 if body.limit is None else body.limit
    caller = request.scope["caller"].named(body.user)
    await engine.toolbox(caller).allowance.take_request()
    selection = await engine.select_tools(caller, body.messages, limit)
    return json_response(vars(selection) | {"ranking": [match_view(match) for match in selection.ranking]})


async def call_tools(engine: Engine, request: Request) -> Response:
    """Run a reply's tool calls."""
    body = await read_fields(request, CallBody, engine.config.http.max_body_mb)
    caller = request.scope["caller"].named(body.user)
    await engine.toolbox(caller).allowance.take_request()
    with cancel_on_disconnect(request.receive):
        answers = await engine.call_tools(caller, body.tool_calls, body.approve or ())
    count = len(answers.calls)
    messages, images = answers.messages[:count], answers.messages[count:]
    extras = {"held": answers.held, "sign_in": answers.sign_in, "images": images[0] if images else None}
    results = [
        {
            "id": call_id,
            "is_error": result.is_error,
            "structured": answers.structured.get(call_id),
            "files": [listed(file, engine.toolbox(caller)) for file in result.files],
        }
        for call_id, result in answers.results.items()
    ]
    return json_response(
        {"messages": messages, "results": results} | {name: value for name, value in extras.items() if value}
    )
