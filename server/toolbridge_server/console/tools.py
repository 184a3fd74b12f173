"""Finding, reading and calling tools, and deciding on calls that are held for approval."""

import secrets
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.calls import Call
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, to_text
from toolbridge.core.schemas import inline_references
from toolbridge.core.tools import Tool
from toolbridge.engine import Engine
from toolbridge.execution.approvals import HELD, ONCE, Verdict
from toolbridge.execution.arguments import ArgumentChecker
from toolbridge.execution.planning import ValidatedCall
from toolbridge.execution.toolbox import Toolbox
from toolbridge.selection import Query, signature
from toolbridge_server.web.middleware import cancel_on_disconnect
from toolbridge_server.web.responses import json_response, read_fields

_RANKED = 40
_SUMMARY_LENGTH = 200


class SearchQuery(BaseModel):
    """What to look for among the tools, and how to list them."""

    query: str = ""
    """A request, as a user would word it, or part of a name."""
    server: str = ""
    order: Literal["name", "tokens"] = "name"
    """Of the tools that are not ranked."""
    limit: Annotated[int, Field(ge=1)] = 100


class ToolQuery(BaseModel):
    """A tool's public name."""

    name: str


class ConsoleCallBody(BaseModel):
    """A call from a tool's form."""

    name: str
    arguments: str
    """A JSON object, as text."""
    approve: bool = False


async def search_tools(engine: Engine, request: Request) -> Response:
    """List the tools, or rank them and say what a conversation that opens with `query` is offered."""
    search = await read_fields(request, SearchQuery, engine.config.http.max_body_mb)
    toolbox, query = engine.toolbox(request.scope["caller"]), search.query.strip()
    permitted, everything = toolbox.tools, engine.catalogue(toolbox.caller)
    answer: Json = {"available": len(permitted), "available_tokens": permitted.tokens, "offer": None}
    found: dict[Tool, Json] = {}
    if query:
        offered = await engine.preview(toolbox.caller, Query([query]))
        selection = offered.added
        # One server's best may all be far down the whole ranking.
        ranking = await engine.selector.rank(
            permitted, Query([query]), len(permitted) if search.server else _RANKED
        )
        for match in [each for each in ranking if search.server in ("", each.tool.server)][:_RANKED]:
            found[match.tool] = {"score": match.score, "tier": selection.tier(match.tool)}
        for tool in (*selection.defined, *(each.tool for each in selection.listed)):
            found.setdefault(tool, {"tier": selection.tier(tool)})
        answer["offer"] = {
            "definitions": len(selection.defined),
            "signatures": len(selection.listed),
            "tokens": offered.tokens(),
        }
    # The ranker knows neither half a word nor a denied tool, and a person may be looking for either.
    named = [tool for tool in everything.values() if query.lower() in tool.name.lower()]
    if search.order == "tokens":
        named.sort(key=lambda tool: -tool.tokens)
    for tool in named:
        found.setdefault(tool, {"tier": "search"} if query and tool.name in permitted else {})
    shown = [tool for tool in found if search.server in ("", tool.server)]
    shown.sort(key=lambda tool: query.lower() not in (tool.name.lower(), tool.tool.lower()))
    rows = [_row(tool, toolbox) | found[tool] for tool in shown[: search.limit]]
    return json_response(answer | {"found": len(shown), "tools": rows})


async def read_tool(engine: Engine, request: Request) -> Response:
    """One tool in full."""
    query = await read_fields(request, ToolQuery, engine.config.http.max_body_mb)
    toolbox = engine.toolbox(request.scope["caller"])
    tool = engine.catalogue(toolbox.caller).get(query.name)
    if tool is None:
        raise BridgeError(f"There is no tool named {query.name[:200]!r}.", status=404, code="tool_not_found")
    return json_response(
        _row(tool, toolbox)
        | {
            "description": tool.description,
            "signature": signature(tool),
            "schema": to_text(tool.input_schema),
            "form": _form(tool),
        }
    )


async def call_tool(engine: Engine, request: Request) -> Response:
    """Run one tool, under the same policy as any other call."""
    body = await read_fields(request, ConsoleCallBody, engine.config.http.max_body_mb)

    async def as_asked(asked: ValidatedCall) -> Verdict:
        return ONCE if body.approve else HELD

    caller, call = request.scope["caller"], Call(f"console_{secrets.token_hex(4)}", body.name, body.arguments)
    with cancel_on_disconnect(request.receive):
        execution = await engine.call_tool(caller, call, as_asked, door="console")
    if execution.held:
        return json_response({"held": True, "awaits_admin": execution.held[0].awaits_admin})
    result, tool = execution.results[call.id], engine.catalogue(caller).get(call.name)
    return json_response(
        {
            "text": result.text,
            "is_error": result.is_error,
            "held": False,
            "images": [image.url for image in result.images],
            "faults": _faults(_form(tool), call.arguments) if tool and not result.ran else {},
        }
    )


def _form(tool: Tool) -> Json:
    return inline_references(tool.definition["function"]["parameters"])


def _faults(form: Json, arguments: str) -> dict[str, str]:
    """What is wrong with each field, for those that have something wrong by themselves."""
    faults: dict[str, str] = {}
    with suppress(BadArguments):
        given = parse_arguments(arguments)
        for name, schema in form["properties"].items():
            try:
                if name in given:
                    ArgumentChecker({"type": "object", "properties": {name: schema}}).check(
                        {name: given[name]}
                    )
                elif isinstance(form.get("required"), list) and name in form["required"]:
                    faults[name] = "This is required."
            except BadArguments as fault:
                faults[name] = str(fault).removeprefix(f"{name}: ")
    return faults


def _row(tool: Tool, toolbox: Toolbox) -> Json:
    return {
        "name": tool.name,
        "server": tool.server,
        "tool": tool.tool,
        "description": tool.description[:_SUMMARY_LENGTH],
        "tokens": tool.tokens,
        "effect": tool.effect,
        "policy": _policy(tool, toolbox),
    }


def _policy(tool: Tool, toolbox: Toolbox) -> str:
    if tool.name not in toolbox.tools:
        return "denied"
    if toolbox.needs_admin(tool):
        return "ask_admin"
    return "ask" if toolbox.is_asked_for(tool) else "held" if toolbox.needs_approval(tool) else "runs"


class DecisionBody(BaseModel):
    """An admin's answer to a held call."""

    id: str
    decision: Literal["approved", "denied"]


async def list_held_calls(engine: Engine, request: Request) -> Response:
    """The calls that wait for approval, on any replica."""
    return json_response({"held": await engine.held_calls.waiting(engine.config)})


async def decide_held_call(engine: Engine, request: Request) -> Response:
    """Deny a hold, or approve one that waits for the console. It takes effect when its caller comes back."""
    body = await read_fields(request, DecisionBody, engine.config.http.max_body_mb)
    admin = request.scope["caller"].identity.name or "an operator"
    await engine.held_calls.decide(body.id, body.decision, engine.config, by=f"{admin} in the console")
    return json_response({"decision": body.decision})
