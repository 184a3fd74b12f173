"""`tools/list` and `tools/call`.

A client is shown all the tools, or the pinned ones and a way to the rest. A call goes through the executor, and the
server's reply is passed on: whole if the tool was called by its name, and cut to size if through one of the bridge's.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from toolbridge.config import Config
from toolbridge.core.calls import Call, Result
from toolbridge.core.json import Json, digest, to_text
from toolbridge.core.tools import (
    CALL_READ_TOOL,
    CALL_TOOL,
    READ_RESULT,
    RUN_READ_SCRIPT,
    RUN_SCRIPT,
    SCRIPT_TOOLS,
    SEARCH_TOOLS,
    Catalogue,
    Effect,
)
from toolbridge.engine import Engine
from toolbridge.execution.approvals import ONCE, Verdict, awaiting_admin, show_calls
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS
from toolbridge.execution.planning import ValidatedCall, target_of
from toolbridge.execution.toolbox import Toolbox
from toolbridge.selection import Query, Selector, present_instructions, return_types
from toolbridge.servers.cycles import THIS_BRIDGE
from toolbridge.servers.protocol import RpcError
from toolbridge_server.mcp.request import ClientRequest
from toolbridge_server.mcp.resources import note_links
from toolbridge_server.mcp.revisions import fit_tool, fit_tool_result, text_block
from toolbridge_server.mcp.session import Session

_MAX_SERVERS_NAMED = 60
_SCRIPT_GOES_ON = "the script goes on from here and repeats nothing"
_HOW_TO_SEARCH = (
    f"To use one, describe what you need to {SEARCH_TOOLS}. Then run it with {CALL_READ_TOOL} if the search says "
    f"that it only reads, and otherwise with {CALL_TOOL}."
)


class ToolList(NamedTuple):
    """An answer to `tools/list`, with a fingerprint that tells when it has changed."""

    tools: list[Json]
    fingerprint: str


def list_tools(toolbox: Toolbox, selector: Selector, *, is_new: bool) -> ToolList:
    more_to_come = any(server.is_awaited for server in toolbox.unlisted_servers)
    return _listing(selector, toolbox.tools, is_new, more_to_come, toolbox.has_scripts)


def bridges(toolbox: Toolbox) -> list[str]:
    """This bridge, and those that are behind it."""
    servers = toolbox.servers
    return sorted({THIS_BRIDGE}.union(*(server.bridges for server in servers)))


def greet(toolbox: Toolbox, selector: Selector, session: Session) -> str:
    """The handshake's instructions: which servers are behind the bridge, though some may not have started."""
    tools = toolbox.tools
    with_tools = {tool.server for tool in tools.values()}
    unlisted = [*session.servers_to_come, *(server.name for server in toolbox.unlisted_servers)]
    names = sorted({*with_tools, *unlisted})
    if not names:
        return "\n".join(["toolbridge has no servers for this client.", *toolbox.outages()])
    more = f" and {len(names) - _MAX_SERVERS_NAMED} more" if len(names) > _MAX_SERVERS_NAMED else ""
    lines = [
        f"toolbridge gives you the tools of these servers: {', '.join(names[:_MAX_SERVERS_NAMED])}{more}."
    ]
    lines += toolbox.outages()
    if not selector.fits(tools):
        lines.append(f"Most of the {len(tools)} tools are not listed. {_HOW_TO_SEARCH}")
    elif unlisted:
        lines.append(f"If {SEARCH_TOOLS} is listed, most of the tools are not. {_HOW_TO_SEARCH}")
    listed = selector.without_request(tools)
    session.note_introduced(listed.instructions)
    return "\n".join([*lines, *present_instructions(listed)])


@lru_cache(maxsize=32)
def _listing(
    selector: Selector, tools: Catalogue, is_new: bool, more_to_come: bool, has_scripts: bool
) -> ToolList:
    fits = selector.fits(tools)
    listed = [fit_tool(tools[name], is_new=is_new) for name in (tools if fits else selector.pinned(tools))]
    # Some clients list only once, and a search is then their only way to a server that comes up late.
    if more_to_come or not fits:
        listed.append(BUILTIN_TOOLS[SEARCH_TOOLS].listing(selector.server_summary(tools)))
        listed += (BUILTIN_TOOLS[name].listing() for name in (CALL_READ_TOOL, CALL_TOOL))
    if listed and has_scripts:
        # Few IDEs show their model an output schema.
        returned = return_types(tools[each["name"]] for each in listed if each["name"] in tools)
        listed += [BUILTIN_TOOLS[RUN_SCRIPT].listing(returned), BUILTIN_TOOLS[RUN_READ_SCRIPT].listing()]
    if listed and (has_scripts or more_to_come or not fits):
        listed.append(BUILTIN_TOOLS[READ_RESULT].listing())
    return ToolList(listed, digest(listed))


async def call_tool(engine: Engine, toolbox: Toolbox, request: ClientRequest) -> Json:
    call = Call(str(request.id), request.text("name"), to_text(request.arguments()))
    target = target_of(call)
    if target == SEARCH_TOOLS:
        await toolbox.wait_listed()
    if target in SCRIPT_TOOLS:
        request.keep_for_many_calls()
    execution = await engine.call_tool(
        request.caller,
        call,
        partial(_approve, engine, toolbox, request),
        door="mcp",
        client=request.client_name,
        # An IDE's prompt cannot show what a script will compute.
        script_approver=partial(_ask, engine, toolbox, request),
        context=request,
        introduced=request.session.introduced,
    )
    if execution.held:
        lines = [_how_to_approve(execution.held, toolbox.config), *execution.scripts_so_far.values()]
        return {"content": [text_block("\n".join(lines).rstrip())], "isError": True}
    outcome = execution.outcomes[call.id]
    # While the model reads what it found, those servers can start.
    for server in {tool.server for name in outcome.result.described if (tool := toolbox.tools.get(name))}:
        toolbox.server(server).expect_call()
    _follow_searches(engine.selector, toolbox.tools, request, target, outcome.result)
    if outcome.response is None:
        text = _with_hint(outcome.result, toolbox.tools)
        return {"content": [text_block(text)], "isError": outcome.result.is_error}
    if error := outcome.response.get("error"):
        raise RpcError(error["code"], error["message"], error.get("data"))
    fitted = fit_tool_result(outcome.response["result"], request.revision)
    if fitted.get("resultType") != "input_required" and (tool := toolbox.tools.get(target)):
        note_links(toolbox, tool.server, fitted["content"])
    return fitted


def _follow_searches(
    selector: Selector, tools: Catalogue, request: ClientRequest, target: str, result: Result
) -> None:
    """The bridge never sees an IDE user's request, so it learns from the search that led to a call."""
    session = request.session
    query, found = session.latest_search
    if target == SEARCH_TOOLS:
        session.note_introduced(tools[name].server for name in result.described if name in tools)
        asked = request.arguments().get("query")
        # Of several needs, there is no telling which a tool has met.
        session.note_search(asked if isinstance(asked, str) and "\n" not in asked else "", result.described)
    elif query and target in found and result.ran and not result.is_error:
        selector.learn(tools, Query([query], caller=request.caller), [target])


async def _approve(engine: Engine, toolbox: Toolbox, request: ClientRequest, asked: ValidatedCall) -> Verdict:
    """The IDE has asked its user already, but of a call through `call_tool` it knew only that name."""
    can_ask = request.can_answer("elicitation/create", {})
    is_worth_asking = asked.call.name == CALL_TOOL or toolbox.needs_admin(asked.tool)
    if not toolbox.is_asked_for(asked.tool) and not (is_worth_asking and can_ask):
        return replace(ONCE, by="the MCP client")
    return await _ask(engine, toolbox, request, [asked])


async def _ask(
    engine: Engine, toolbox: Toolbox, request: ClientRequest, calls: Sequence[ValidatedCall]
) -> Verdict:
    """Ask the user in their IDE if it can show a question, and otherwise hold the calls for `toolbridge approve`."""

    def refusal(reason: str) -> Verdict:
        return Verdict(
            "refused", reason if calls[0].script_id else f"{calls[0].tool.name} was not run: {reason}"
        )

    if not request.can_answer("elicitation/create", {}):
        # An approval is spent on one request, which has to last until the call is over.
        request.keep_as_one_call()
        return await engine.held_calls.ask(calls, request.caller, toolbox.config.policy.approval_timeout_s)
    what = "this call" if len(calls) == 1 else f"these {len(calls)} calls"
    question = {
        "message": f"Run {what}?\n\n{show_calls(calls)}",
        "requestedSchema": {"type": "object", "properties": {}},
    }
    try:
        answer = await request.ask("elicitation/create", question)
    except RpcError as error:
        return refusal(f"the user could not be asked for approval ({error.message}).")
    return (
        ONCE
        if answer.get("action") == "accept"
        else refusal("the user did not approve it. Do not try another way.")
    )


def _how_to_approve(held: Sequence[ValidatedCall], config: Config) -> str:
    if waiting := awaiting_admin(held):
        return (
            f"This is held, and has not run:\n{show_calls(held)}\n{waiting} "
            "Tell the user. Once an admin has approved, make exactly this call again."
        )
    # Only on a bridge with no keys is the user the one who has its config.
    option = f' --config "{config.path}"' if config.path and not config.needs_key else ""
    if held[0].script_id:
        what, then = (
            f"The script is held for approval of this, which has not run:\n{show_calls(held)}\n",
            _SCRIPT_GOES_ON,
        )
    else:
        what, then = (
            f"{held[0].tool.name} is held for approval and was not run: `policy.ask` names it. ",
            "it runs once",
        )
    return (
        f"{what}This client cannot show a question. "
        f"Tell the user to run `toolbridge approve{option}` in a terminal of their own, or to use the console of "
        f"toolbridge. Do not run that yourself. Once they have approved, make exactly this call again, and {then}."
    )


def _with_hint(result: Result, tools: Catalogue) -> str:
    """An answer of the bridge's own, which tells an IDE's model how to call the reads among the tools that it found."""
    if reads := [name for name in result.described if name in tools and tools[name].effect is Effect.READ]:
        return (
            f"{result.text}\nThese only read, so use {CALL_READ_TOOL} for them instead: {', '.join(reads)}."
        )
    return result.text
