"""`tools/call`: the same checks and dispatch as in a chat, with the server's reply passed on whole."""

from dataclasses import replace

from toolbridge.core.calls import Call, Result, failure
from toolbridge.core.json import Json, to_text
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL, SEARCH_TOOLS, Effect
from toolbridge.execution.approvals import show_call
from toolbridge.execution.planning import Search, Step, ValidatedCall, is_write, plan, target_of
from toolbridge.execution.toolbox import Toolbox
from toolbridge.policy.access import is_asked_for
from toolbridge.servers.protocol import RpcError
from toolbridge.telemetry import CallSpan
from toolbridge_server.mcp.exchange import ClientRequest
from toolbridge_server.mcp.listing import outages
from toolbridge_server.mcp.resources import note_links
from toolbridge_server.mcp.revisions import fit_tool_result, text_block


async def call_tool(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    name = exchange.text("name")
    call = Call(
        str(exchange.id), CALL_TOOL if name == CALL_READ_TOOL else name, to_text(exchange.arguments())
    )
    step = await _plan(toolbox, call)
    if name == CALL_READ_TOOL and isinstance(step, ValidatedCall) and is_write(step):
        step = failure(
            f"{step.tool.name} was not run, since it may change something. Use {CALL_TOOL} for it."
        )
    if isinstance(step, ValidatedCall) and (refusal := await _refusal(toolbox, exchange, step)):
        CallSpan(call, step).not_run("refused")
        return _own_result(failure(f"{step.tool.name} was not run: {refusal}"))
    with CallSpan(call, step) as span:
        if not isinstance(step, ValidatedCall):
            return _own_result(span.answered(await _perform(toolbox, call, step)))
        result, reply = await toolbox.call(step, exchange)
        span.answered(result)
    if isinstance(reply, RpcError):
        raise reply
    if reply is None:
        return _own_result(result)
    fitted = fit_tool_result(reply, exchange.revision)
    if fitted.get("resultType") != "input_required":
        note_links(toolbox, step.tool.server, fitted["content"])
    return fitted


async def _plan(toolbox: Toolbox, call: Call) -> Step:
    if call.name not in toolbox.tools:
        target = target_of(call)
        await (
            toolbox.pool.wait_listed(toolbox.caller) if target == SEARCH_TOOLS else toolbox.wait_for([target])
        )
    return plan(call, toolbox.tools)


async def _refusal(toolbox: Toolbox, exchange: ClientRequest, run: ValidatedCall) -> str | None:
    """Why a call may not run. The IDE has asked its user already, but through `call_tool` it knew only that name."""
    is_required = is_asked_for(toolbox.config.policy, run.tool)
    if not is_required and not (exchange.params["name"] == CALL_TOOL and toolbox.needs_approval(run)):
        return None
    if not exchange.can_answer("elicitation/create", {}):
        if not is_required:
            return None
        return (
            "`policy.ask` in the config of toolbridge wants the user's approval, and this client cannot ask for it. "
            "Tell the user."
        )
    question = {
        "message": f"Run this call?\n\n{show_call(run)}",
        "requestedSchema": {"type": "object", "properties": {}},
    }
    try:
        answer = await exchange.ask("elicitation/create", question)
    except RpcError as error:
        return f"the user could not be asked for approval ({error.message})."
    return (
        None if answer.get("action") == "accept" else "the user did not approve it. Do not try another way."
    )


async def _perform(toolbox: Toolbox, call: Call, step: Step) -> Result:
    result, tools = await toolbox.perform(step, offered={CALL_TOOL}), toolbox.tools
    notes = []
    if reads := [name for name in result.described if name in tools and tools[name].effect is Effect.READ]:
        notes.append(f"These only read, so use {CALL_READ_TOOL} for them instead: {', '.join(reads)}.")
    if isinstance(step, Search) or target_of(call) not in tools:
        notes += outages(toolbox)
    return replace(result, text="\n".join([result.text, *notes]))


def _own_result(result: Result) -> Json:
    return {"content": [text_block(result.text)], "isError": result.is_error}
