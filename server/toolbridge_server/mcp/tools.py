"""`tools/call`: one call through the executor, with the server's reply passed on whole."""

from functools import partial

from toolbridge.core.calls import Call, Result
from toolbridge.core.json import Json, to_text
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL, SEARCH_TOOLS, Effect
from toolbridge.engine import Engine
from toolbridge.execution.approvals import ONCE, Verdict, show_call
from toolbridge.execution.planning import ValidatedCall, target_of
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import RpcError
from toolbridge_server.mcp.request import ClientRequest
from toolbridge_server.mcp.resources import note_links
from toolbridge_server.mcp.revisions import fit_tool_result, text_block


async def call_tool(engine: Engine, toolbox: Toolbox, request: ClientRequest) -> Json:
    call = Call(str(request.id), request.text("name"), to_text(request.arguments()))
    target = target_of(call)
    if target == SEARCH_TOOLS:
        await toolbox.wait_listed()
    approver = partial(_approve, toolbox, request)
    execution = await engine.call_tool(request.caller, call, approver, door="mcp", context=request)
    outcome = execution.outcomes[call.id]
    if outcome.response is None:
        text = "\n".join([outcome.result.text, *_notes(toolbox, target, outcome.result)])
        return {"content": [text_block(text)], "isError": outcome.result.is_error}
    if error := outcome.response.get("error"):
        raise RpcError(error["code"], error["message"], error.get("data"))
    fitted = fit_tool_result(outcome.response["result"], request.revision)
    if fitted.get("resultType") != "input_required" and (tool := toolbox.tools.get(target)):
        note_links(toolbox, tool.server, fitted["content"])
    return fitted


async def _approve(toolbox: Toolbox, request: ClientRequest, asked: ValidatedCall) -> Verdict:
    """The IDE has asked its user already, but of a call through `call_tool` it knew only that name."""

    def refusal(reason: str) -> Verdict:
        return Verdict("refused", f"{asked.tool.name} was not run: {reason}")

    can_ask = request.can_answer("elicitation/create", {})
    if not toolbox.is_asked_for(asked.tool) and not (asked.call.name == CALL_TOOL and can_ask):
        return ONCE
    if not can_ask:
        return refusal(
            "`policy.ask` in the config of toolbridge wants the user's approval, and this client cannot ask for it. "
            "Tell the user."
        )
    question = {
        "message": f"Run this call?\n\n{show_call(asked)}",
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


def _notes(toolbox: Toolbox, target: str, result: Result) -> list[str]:
    """What an IDE's model should know beside an answer of the bridge's own."""
    tools, notes = toolbox.tools, []
    if reads := [name for name in result.described if name in tools and tools[name].effect is Effect.READ]:
        notes.append(f"These only read, so use {CALL_READ_TOOL} for them instead: {', '.join(reads)}.")
    return notes if target in tools else notes + toolbox.outages()
