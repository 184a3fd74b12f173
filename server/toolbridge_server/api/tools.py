"""`/v1/tools`, for a program with a loop of its own."""

from functools import lru_cache
from typing import Any, Literal

from orjson import Fragment
from pydantic import NonNegativeInt
from starlette.requests import Request
from starlette.routing import Route

from toolbridge import own_loop
from toolbridge.config.model import PolicySettings
from toolbridge.core.calls import Call
from toolbridge.core.json import Json, dumps
from toolbridge.core.tools import Catalogue, Effect
from toolbridge.engine import Engine
from toolbridge.execution.planning import ValidatedCall
from toolbridge_server.web.endpoints import Endpoint, NoInput, Shape
from toolbridge_server.web.middleware import until_client_leaves
from toolbridge_server.web.views import match_view, tool_view


class _Named(Shape):
    name: str
    """The public name, which models and clients use."""
    server: str
    tool: str
    """The server's own name for it."""


class ListedTool(_Named):
    description: str
    tokens: int
    """An estimate of what its definition costs in a prompt."""
    effect: Effect
    needs_approval: bool
    parameters: Json
    """The JSON Schema of its arguments."""


class ToolList(Shape):
    tools: list[ListedTool]


class SelectBody(Shape):
    messages: list[Any]
    """The conversation so far, as chat-completions messages."""
    limit: NonNegativeInt | None = None
    """The length of `ranking`. Default: 20."""
    user: str | None = None


class RankedTool(_Named):
    score: float


class Selected(Shape):
    tools: list[Json]
    """Function definitions: the block that the sidecar would send."""
    signatures: str
    """More tools, in brief. Append this to the latest user message, and keep it there."""
    ranking: list[RankedTool]
    """The best tools for the latest user turn."""
    tokens: int
    """What `tools` and `signatures` cost."""


class CallBody(Shape):
    tool_calls: list[Any]
    """The `tool_calls` of a chat-completions reply."""
    approve: list[str] | None = None
    """The ids of the calls that the user has approved."""
    user: str | None = None


class ToolMessage(Shape):
    role: Literal["tool"]
    tool_call_id: str
    content: str


class Called(Shape):
    messages: list[ToolMessage]
    """One for each call, in order. A call that failed has a message that says so."""
    held: list[str] | None = None
    """The id of the call that waits for approval, if one does."""
    images: Json | None = None
    """A user message with the images among the results, to append after `messages`."""


async def list_tools(engine: Engine, request: Request, _: NoInput) -> Json:
    """List the tools that the caller may use."""
    toolbox = engine.toolbox(request.scope["caller"])
    await engine.pool.wait_briefly(toolbox.caller)
    return {"tools": _listing(toolbox.tools, engine.config.policy)}


@lru_cache(maxsize=4)
def _listing(tools: Catalogue, policy: PolicySettings) -> Fragment:
    return Fragment(dumps([tool_view(tool, policy) for tool in tools.values()]))


async def select_tools(engine: Engine, request: Request, body: SelectBody) -> Json:
    """Pick the tools for a conversation."""
    limit = 20 if body.limit is None else body.limit
    selection = await own_loop.select(engine, request.scope["caller"].named(body.user), body.messages, limit)
    return vars(selection) | {"ranking": [match_view(match) for match in selection.ranking]}


async def call_tools(engine: Engine, request: Request, body: CallBody) -> Json:
    """Run a reply's tool calls."""

    async def is_listed(call: Call, run: ValidatedCall) -> bool | None:
        return call.id in (body.approve or ()) or None

    caller = request.scope["caller"].named(body.user)
    with until_client_leaves(request.receive):
        answers = await own_loop.call(engine, caller, body.tool_calls, is_listed)
    count = len(answers.calls)
    messages, images = answers.messages[:count], answers.messages[count:]
    extras = {"held": answers.held, "images": images[0] if images else None}
    return {"messages": messages} | {name: value for name, value in extras.items() if value}


TOOL_ENDPOINTS = (
    Endpoint("GET", "/v1/tools", list_tools, gives=ToolList),
    Endpoint("POST", "/v1/tools/select", select_tools, SelectBody, Selected),
    Endpoint("POST", "/v1/tools/call", call_tools, CallBody, Called),
)


def tool_routes(engine: Engine) -> list[Route]:
    return [endpoint.route(engine) for endpoint in TOOL_ENDPOINTS]
