"""A client's own tools are selected like the bridge's, and the client sees no difference."""

import itertools
import json

import pytest

from support.apis.messages import unmarked
from support.doors import DOORS, Clients
from support.model import call, calls
from support.sidecar import Sidecar

LAMP = "mcp__home__dim_lamp"
MANY = [LAMP, "mcp__post__track_parcel", *(f"mcp__store{n % 9}__operation_{n}" for n in range(198))]
THEIRS = ["shell", *MANY]
SCHEMA = {"type": "object", "properties": {"shade": {"type": "string"}}}
USER = {"role": "user", "content": "Dim the lamp"}


def through(name, arguments=None):
    return call("call_tool", {"name": name, "arguments": arguments or {}})


def function(name, **more):
    return {"type": "function", "name": name, "parameters": SCHEMA, "strict": False} | more


def post(bridge, path, **body):
    reply = bridge.http.post(f"/v1/{path}", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def assert_each_extends_the_last(requests):
    for before, after in itertools.pairwise(map(unmarked, requests)):
        field = "input" if "input" in before else "messages"
        assert json.dumps(after["tools"]) == json.dumps(before["tools"])
        assert json.dumps(after[field]).startswith(json.dumps(before[field])[:-1] + ", ")


def test_the_client_gets_an_ordinary_call_and_the_model_its_own_back(talk, provider):
    talk.options["tools"] = THEIRS
    provider.script(calls(through(LAMP, {"shade": "dark"})), "Dimmed.", "Welcome.")
    seen = talk.say("Dim the lamp")
    assert (seen.calls[0][1:], seen.ending) == ((LAMP, {"shade": "dark"}), "calls")
    assert set(provider.offered()) & set(THEIRS) == {"shell"}
    assert f"{LAMP}(shade?" in provider.seen()[-1][1]
    assert talk.answer(seen, "done").text == "Dimmed."
    talk.say("Thanks.")
    assert provider.seen()[2:4] == [("call", "call_tool"), ("result", "done")]
    assert_each_extends_the_last(provider.requests)


def test_a_search_finds_them_and_a_bad_call_goes_back_to_the_model(talk, provider, rig):
    talk.options["tools"] = THEIRS
    parcel = "mcp__post__track_parcel"
    provider.script(
        calls(call("search_tools", {"query": "track a parcel"})),
        calls(through(parcel, {"shade": {"not": "text"}})),
        calls(through("rig__now"), through(parcel), call(LAMP), through("rig__add", {"x": 1})),
    )
    seen = talk.say("Hello.")
    assert [name for _, name, _ in seen.calls] == [parcel, LAMP]
    assert talk.answer(seen, "sent", "dim").text == "noon | sent | dim | 2"
    found, refused = provider.results()[:2]
    assert (parcel in found, f"{parcel} was not run" in refused, "Its definition" in refused) == (True,) * 3


def test_the_tool_that_tool_choice_names_is_sent_and_stays(talk, provider):
    talk.options["tools"] = THEIRS
    provider.script(calls(call(LAMP)))
    talk.answer(talk.say("Go.", force=LAMP), "done")
    assert (provider.offered(0).count(LAMP), provider.is_forced(0)) == (1, True)
    assert provider.offered(1) == provider.offered(0)


def test_a_bridge_with_no_servers_selects_them_too(tmp_path, routes, provider):
    with Sidecar(tmp_path, {"mcpServers": {}, "upstreams": routes, "selection": {"model": False}}) as empty:
        for name, door in DOORS.items():
            provider.script(calls(through(LAMP)))
            talk = door(Clients(empty.url), f"{name}-model", stream=True, tools=THEIRS)
            assert talk.answer(talk.say("Dim the lamp"), "done").text == "done"
            assert provider.offered() == ["shell", "search_tools", "call_tool"]


def test_tools_that_grow_past_the_budget_stay_within_reach(clients, provider):
    talk = DOORS["chat"](clients, "chat-model", stream=False)
    talk.say("Hello.", tools=MANY[:5])
    assert provider.offered()[:5] == MANY[:5]
    provider.script(calls(through(LAMP)))
    assert talk.say("Dim the lamp", tools=THEIRS).calls[0][1] == LAMP
    assert {"search_tools", "call_tool"} <= set(provider.offered())


def test_a_script_cannot_call_them(clients, provider):
    provider.script(calls(call("run_script", {"code": f"call_tool({LAMP!r}, {{}})"})))
    seen = DOORS["chat"](clients, "chat-model", stream=False).say("Dim the lamp", tools=THEIRS)
    assert (seen.calls, seen.text.startswith("Error")) == ([], True)
    assert "cannot call the tools of these servers: home, post" in json.dumps(provider.requests[0]["tools"])


def test_call_tool_is_no_way_round_allowed_tools(bridge, provider):
    provider.script(calls(through(LAMP)))
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "shell"}]}
    tools = [*map(function, THEIRS)]
    reply = post(bridge, "responses", model="responses-model", input=[USER], tools=tools, tool_choice=choice)
    assert "allows only these tools: shell" in reply["output"][0]["content"][0]["text"]


def test_strict_and_free_text_tools_are_untouched_and_deferred_ones_are_taken(bridge, provider):
    closed = SCHEMA | {"required": ["shade"], "additionalProperties": False}
    kept = [
        function("mcp__a__strict", strict=True, parameters=closed),
        {"type": "custom", "name": "mcp__a__text"},
    ]
    waiting = [function(f"plain{n}", defer_loading=True) for n in range(200)]
    post(bridge, "responses", model="responses-model", input=[USER], tools=[*kept, *waiting])
    assert provider.requests[0]["tools"][:2] == kept
    assert provider.offered()[2:] == ["search_tools", "call_tool", "run_script"]


@pytest.mark.parametrize(
    ("extra", "more"),
    [([], {"model": "chat-model:notools"}), (["call_tool"], {})],
)
def test_all_are_untouched_where_the_bridge_has_no_way_to_them(bridge, provider, extra, more):
    tools = [{"type": "function", "function": {"name": name}} for name in (*MANY[:110], *extra)]
    post(bridge, "chat/completions", **{"model": "chat-model", "messages": [USER], "tools": tools} | more)
    assert provider.requests[0]["tools"][: len(tools)] == tools


@pytest.mark.parametrize(("model", "is_untouched"), [("claude-opus-5-5", True), ("chat-model", False)])
def test_a_clients_own_search_is_left_to_an_upstream_that_supports_it(bridge, provider, model, is_untouched):
    tools = [{"name": "ToolSearch", "input_schema": SCHEMA}]
    tools += [{"name": name, "input_schema": SCHEMA, "defer_loading": True} for name in MANY[:110]]
    post(bridge, "messages", model=model, max_tokens=99, messages=[USER], tools=tools)
    assert (LAMP in provider.offered()) == is_untouched


def test_what_a_clients_own_search_has_loaded_is_sent(bridge, provider):
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    made = {"type": "tool_search_call", "execution": "client", "call_id": "s1", "arguments": {}}
    found = {"type": "tool_search_output", "execution": "client", "call_id": "s1", "tools": [function(LAMP)]}
    tools = [search, *(function(name, defer_loading=True) for name in MANY)]
    post(bridge, "responses", model="chat-model", input=[USER, made, found], tools=tools)
    assert set(provider.offered()) & set(MANY) == {LAMP}


@pytest.mark.parametrize("in_history", [False, True])
def test_a_tool_of_a_namespace_is_called_in_it(bridge, provider, api, in_history):
    inner = [function("dim_lamp"), *(function(f"operation_{n}") for n in range(150))]
    tools = [
        function("shell"),
        {"type": "namespace", "name": "mcp__home", "description": "Be gentle.", "tools": inner},
    ]
    items = [*[{"type": "additional_tools", "role": "developer", "tools": tools}] * in_history, USER]
    request = {"model": f"{api}-model", "store": False} | ({} if in_history else {"tools": tools})
    provider.script(calls(through(LAMP, {"shade": "dark"})))
    (made,) = post(bridge, "responses", input=items, **request)["output"]
    assert (made["namespace"], made["name"], made["arguments"]) == (
        "mcp__home",
        "dim_lamp",
        '{"shade":"dark"}',
    )
    sent = json.dumps(provider.requests[0])
    assert ("shell" in sent, "operation_149" in sent, "Be gentle." in sent) == (True, False, True)
    answer = {"type": "function_call_output", "call_id": made["call_id"], "output": "done"}
    post(bridge, "responses", input=[*items, made, answer], **request)
    assert (provider.seen()[-2:], provider.refusals) == ([("call", "call_tool"), ("result", "done")], [])
    assert_each_extends_the_last(provider.requests)
