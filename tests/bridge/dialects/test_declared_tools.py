"""A client's tools are all those that it declares, in `tools` or in its history."""

import pytest

from support.model import call, calls

USER = {"role": "user", "content": "List the files."}
WAIT = {"type": "function", "name": "wait", "parameters": {"type": "object"}, "strict": False}
EXEC = {"type": "custom", "name": "exec", "description": "Run JavaScript"}
SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Find tools",
    "parameters": {"type": "object"},
}


def respond(bridge, api, **fields):
    reply = bridge.http.post("/v1/responses", json={"model": f"{api}-model"} | fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


@pytest.mark.parametrize(
    "tools", [[EXEC, WAIT], [{"type": "namespace", "name": "functions", "tools": [EXEC, WAIT]}]]
)
def test_calls_of_additional_tools_go_to_the_client(bridge, provider, api, tools):
    provider.script(calls(call("rig__now")), calls(call("exec", {"input": "ls()"})), calls(call("wait")))
    first = respond(
        bridge, api, input=[{"type": "additional_tools", "role": "developer", "tools": tools}, USER]
    )
    (made,) = first["output"]
    assert (made["type"], made["name"], made["input"]) == ("custom_tool_call", "exec", "ls()")
    assert provider.offered().count("exec") == (api != "responses")
    answer = {"type": "custom_tool_call_output", "call_id": made["call_id"], "output": "a.txt"}
    second = respond(bridge, api, input=[answer], previous_response_id=first["id"])
    assert (second["output"][0]["name"], provider.results()) == ("wait", ["noon", "a.txt"])


def test_the_choice_of_tool_stays_with_tools_that_only_the_history_has(bridge, provider):
    items = [{"type": "additional_tools", "role": "developer", "tools": [WAIT]}, USER]
    respond(bridge, "responses", model="responses-model:notools", input=items, tool_choice="required")
    assert provider.requests[0]["tool_choice"] == "required"


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_clients_own_tool_search_works_on_any_upstream(bridge, provider, api):
    provider.script(calls(call("tool_search", {"query": "wait"})), calls(call("wait")))
    (search,) = respond(bridge, api, input=[USER], tools=[SEARCH])["output"]
    assert (search["type"], search["execution"], search["arguments"]) == (
        "tool_search_call",
        "client",
        {"query": "wait"},
    )
    found = {
        "type": "tool_search_output",
        "execution": "client",
        "call_id": search["call_id"],
        "tools": [WAIT],
    }
    (made,) = respond(bridge, api, input=[USER, search, found], tools=[SEARCH])["output"]
    assert (made["name"], "wait" in provider.offered(), provider.refusals) == ("wait", True, [])


@pytest.mark.parametrize("model", ["claude-opus-5-5", "chat-model", "responses-model"])
def test_a_call_of_a_tool_that_a_system_message_defines_goes_to_the_client(bridge, provider, model):
    provider.script(calls(call("wait")))
    tool = {"type": "tool_definition", "definition": {"name": "wait", "input_schema": {"type": "object"}}}
    messages = [USER, {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]}]
    reply = bridge.http.post(
        "/v1/messages",
        json={"model": model, "max_tokens": 99, "messages": messages},
        headers={"anthropic-beta": "inline-tools-2026-09-15"},
    ).json()
    assert (reply["stop_reason"], reply["content"][0]["name"]) == ("tool_use", "wait")
    assert ("wait" in provider.offered()) == (not model.startswith("claude"))
