"""A client's cache markers cross between APIs, and the bridge adds its own wherever the provider has them."""

import pytest

from support.apis.messages import unmarked
from support.apis.rules import markers
from support.doors import DOORS, Clients
from support.model import call, calls
from support.sidecar import Sidecar

CONTROL, BREAKPOINT = "cache_control", "prompt_cache_breakpoint"
HOUR = {CONTROL: {"type": "ephemeral", "ttl": "1h"}}
MARKS = {
    "chat": {BREAKPOINT: {"mode": "explicit"}},
    "messages": HOUR,
    "responses": {BREAKPOINT: {"mode": "explicit"}},
}
GATEWAY = "bedrock/claude-sonnet-5"
SPELLINGS = {"claude-sonnet-5": CONTROL, GATEWAY: CONTROL, "gpt-5.6": BREAKPOINT}


@pytest.fixture(scope="module")
def clients(tmp_path_factory, shared_provider, shared_rig):
    entry = {"base_url": shared_provider.url, "api_key": "provider-key", "max_retries": 0}
    upstreams = {
        "anthropic": entry | {"api": "messages", "models": ["claude-*"]},
        "openai": entry | {"api": "responses", "models": ["gpt-*"]},
        "gateway": entry,
    }
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": upstreams, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("markers"), config) as bridge:
        yield Clients(bridge.url)


def text(door, words, marker=None):
    return {"type": "input_text" if door == "responses" else "text", "text": words} | (marker or {})


def marked(request, name):
    """The marker on each part that has one, by the part's text."""
    found = {}
    for place, marker in markers(request, name).items():
        part = request
        for step in place:
            part = part[step]
        found[part.get("text")] = marker
    return found


@pytest.mark.parametrize(("model", "name"), SPELLINGS.items())
def test_a_marker_stays_where_the_client_put_it(clients, provider, door, model, name):
    provider.script(calls(call("rig__now")), "Yes.")
    # Within one API nothing is translated, so the client spells it as the gateway does.
    own = HOUR if (door, model) == ("chat", GATEWAY) else MARKS[door]
    DOORS[door](clients, model, stream=False).say([text(door, "A document.", own), text(door, "Is it long?")])
    lives = [marked(request, name)["A document."].get("ttl") for request in provider.requests]
    assert (lives, provider.refusals) == (["1h" if own is HOUR and name == CONTROL else None] * 2, [])


@pytest.mark.parametrize(("model", "name"), SPELLINGS.items())
def test_the_system_text_is_marked_unasked_and_each_request_extends_the_last(
    clients, provider, door, model, name
):
    provider.script(calls(call("rig__now")), "Noon.", "Yes.")
    talk = DOORS[door](clients, model, stream=False)
    talk.say("Time?")
    talk.say("Sure?")
    assert all(talk.system in marked(request, name) for request in provider.requests)
    first, second, third = (unmarked(each.get("messages") or each["input"]) for each in provider.requests)
    assert (second[: len(first)], third[: len(second)], provider.refusals) == (first, second, [])


@pytest.mark.parametrize("model", ["llama-4", "gpt-5.5", GATEWAY])
def test_a_marker_that_moves_on_leaves_the_same_history(clients, provider, model):
    provider.script("One.", "Two.")
    talk = DOORS["messages"](clients, model, stream=False)
    talk.say([text("messages", "A."), text("messages", "B.", HOUR)], tools=["pick"])
    talk.history[0] = unmarked(talk.history[0])
    talk.say([text("messages", "C.", HOUR)], tools=["pick"])
    first, second = (unmarked(each.get("messages") or each["input"]) for each in provider.requests)
    assert (second[: len(first)], provider.refusals) == (first, [])


def test_markers_on_tools_and_results_reach_claude_behind_a_gateway(clients, provider):
    provider.script("Red.")
    use = {"type": "tool_use", "id": "a", "name": "pick", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "red"} | HOUR
    history = [("user", "Pick."), ("assistant", [use]), ("user", [result])]
    clients.anthropic.messages.create(
        model=GATEWAY,
        max_tokens=9,
        tools=[{"name": "pick", "input_schema": {"type": "object"}} | HOUR],
        messages=[{"role": role, "content": content} for role, content in history],
    )
    assert markers(provider.requests[0]) == dict.fromkeys(
        [("tools", 0), ("messages", 2, "content", 0)], HOUR[CONTROL]
    )


def test_the_system_text_gets_a_breakpoint_on_chat_completions_too(clients, provider):
    talk = DOORS["chat"](clients, "openai/gpt-5.6", stream=False, reasoning_effort="none")
    talk.say("Hello.")
    assert (provider.paths, [*marked(provider.requests[0], BREAKPOINT)]) == (
        ["/v1/chat/completions"],
        [talk.system],
    )


def test_explicit_mode_has_the_clients_breakpoints_and_no_others(clients, provider):
    talk = DOORS["chat"](clients, "gpt-5.6", stream=False, prompt_cache_options={"mode": "explicit"})
    talk.say([text("chat", "Marked.", MARKS["chat"])])
    assert [*marked(provider.requests[0], BREAKPOINT)] == ["Marked."]


def test_many_breakpoints_become_the_four_markers_that_anthropic_takes(clients, provider):
    DOORS["chat"](clients, "claude-sonnet-5", stream=False).say(
        [text("chat", n, MARKS["chat"]) for n in "123456"]
    )
    assert ([*marked(provider.requests[0], CONTROL)], provider.refusals) == (["1", "4", "5", "6"], [])


def test_a_breakpoint_that_is_refused_is_left_out(clients, provider):
    provider.script("Hello.")
    assert (
        DOORS["chat"](clients, "gpt-4.1", stream=False).say([text("chat", "Hi.", MARKS["chat"])]).text
        == "Hello."
    )


def test_a_later_system_message_stays_in_its_place(clients, provider):
    provider.script("One.", "Two.")
    talk = DOORS["chat"](clients, "claude-sonnet-5", stream=False)
    talk.say("First.")
    talk.history.append({"role": "system", "content": "It is late."})
    talk.say("Second.")
    first, second = map(unmarked, provider.requests)
    assert (second["system"], second["messages"][:1]) == (first["system"], first["messages"])
    assert "It is late." in second["messages"][2]["content"][0]["text"]
