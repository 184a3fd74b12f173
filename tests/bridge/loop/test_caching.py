"""The prefix that a provider caches stays the same, and is marked where the provider needs that."""

import json

import pytest

from support.apis.messages import unmarked
from support.apis.rules import markers
from support.chat import Chat
from support.doors import DOORS
from support.model import call, calls
from support.rig import Rig
from support.rig_server import READ, tool

MARKER = {"cache_control": {"type": "ephemeral"}}


def text(words, **extra):
    return {"type": "text", "text": words} | extra


def test_the_tools_are_the_same_bytes_whatever_order_they_came_in(start, routes, provider, tmp_path):
    for folder, step in (("first", 1), ("second", -1)):
        tools = [tool("b", "Bee.", READ), tool("a", "Ay.", READ)][::step]
        servers = {name: Rig(tmp_path, name + folder, tools=tools).entry for name in ("x", "y")[::step]}
        bridge = start(servers, upstreams=routes, folder=tmp_path / folder)
        for api in DOORS:
            Chat(bridge.client, model=f"{api}-model").say("Hello.")
    written = [json.dumps(request["tools"]) for request in provider.requests]
    assert (written[:3], len(provider.offered())) == (written[3:], 6)


def test_a_search_leaves_the_tools_alone(start, routes, provider, tmp_path):
    filler = [tool(f"get_item{n}", f"Fetch item {n} of the stock.", READ, id="string") for n in range(299)]
    schema = {
        "type": "object",
        "properties": {"unit": {"$ref": "#/$defs/U"}},
        "$defs": {"U": {"enum": ["kelvin"]}},
    }
    rig = Rig(
        tmp_path, tools=[*filler, tool("forecast", "Tomorrow's weather.", READ) | {"inputSchema": schema}]
    )
    bridge = start({"rig": rig.entry}, upstreams=routes)
    for model in ("gemini-3-pro", "messages-model", "responses-model"):
        through = call("call_tool", {"name": "rig__forecast", "arguments": {"unit": "kelvin"}})
        provider.script(calls(call("search_tools", {"query": "weather forecast"})), calls(through), "Cold.")
        Chat(bridge.client, model=model).say("Hello.")
        assert len({json.dumps(request["tools"]) for request in provider.requests}) == 1
        assert ("kelvin" in provider.results()[0], "$ref" in provider.results()[0]) == (True, False)
    assert rig.ran("forecast") == [{"unit": "kelvin"}] * 3


def test_markers_are_added_unasked_and_each_request_extends_the_last(connect, provider):
    provider.script(calls(call("rig__now")), "Noon.", "Yes.")
    talk = connect("messages-model")
    talk.say("Time?")
    talk.say("Sure?")
    for request in provider.requests:
        last = len(request["messages"]) - 1
        assert {("system", 0), ("messages", last, "content", 0)} <= set(markers(request))
    first, second, third = map(unmarked, provider.requests)
    assert first | {"messages": []} == third | {"messages": []}
    assert (third["messages"][:3], second["messages"][:1]) == (second["messages"], first["messages"])
    assert provider.refusals == []


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_clients_markers_stay_and_count_against_the_four(clients, provider, count):
    own = [MARKER] * count + [{}] * 4
    request = {
        "tools": [{"name": "pick", "input_schema": {"type": "object"}} | own[0]],
        "system": [text(f"{count} markers.", **own[1]), text("More.")],
        "messages": [{"role": "user", "content": [text("A.", **own[2]), text("B.", **own[3]), text("C.")]}],
    }
    provider.script(calls(call("rig__now")))
    clients.anthropic.messages.create(model="messages-model", max_tokens=100, **request)
    for sent in provider.requests:
        assert (len(markers(sent)), set(markers(request)) <= set(markers(sent))) == (4, True)


def test_no_short_marker_goes_ahead_of_a_long_one(clients, provider):
    long = text("Hello.", cache_control={"type": "ephemeral", "ttl": "1h"})
    provider.script(calls(call("rig__now")))
    DOORS["messages"](clients, "messages-model", stream=False).say([long])
    assert [*markers(provider.requests[1])] == [("messages", 0, "content", 0), ("messages", 2, "content", 0)]


def test_anthropics_headers_are_forwarded_to_anthropic_alone(clients, provider):
    theirs = {"anthropic-beta": "one,two", "anthropic-version": "2099-01-01"}
    for model in ("messages-model", "chat-model"):
        DOORS["messages"](clients, model, stream=False).say("Hello.", extra_headers=theirs)
    anthropic, openai = provider.headers
    assert {name: anthropic[name] for name in theirs} == theirs
    assert (anthropic["x-api-key"], anthropic.get("authorization")) == ("provider-key", None)
    assert (openai["authorization"], openai.get("x-api-key"), openai.get("anthropic-beta")) == (
        "Bearer provider-key",
        None,
        None,
    )
