"""Codex and Cline, each with 200 MCP tools of its own, finish a turn with the sidecar as their model provider."""

import json
from contextlib import closing

import pytest

from support.agents import Cline, Codex, CodexModel, codex_call
from support.apis import Provider
from support.model import call, calls
from support.rig import Rig
from support.rig_server import READ, tool

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]

PROMPT = "Tell the time of day."
TOOLS = [
    tool("now", "Tell the time of day.", READ),
    *(
        tool(f"count_bin_{n}", f"Count the spare parts in bin {n} of the warehouse. " * 6, READ)
        for n in range(199)
    ),
]


@pytest.fixture
def provider():
    with closing(Provider()) as running:
        yield running


@pytest.mark.parametrize(
    ("program", "model", "api", "name"),
    [
        (Cline, "claude-opus-5-5", "messages", "depot__now"),
        (Cline, "deepseek-v4-pro", "chat", "depot__now"),
        (Codex, "claude-opus-5-5", "messages", "mcp__depot__now"),
        (Codex, "deepseek-v4-pro", "chat", "mcp__depot__now"),
    ],
)
def test_their_tools_are_selected(npm_package, tmp_path, start, provider, program, model, api, name):
    depot = Rig(tmp_path, "depot", tools=TOOLS)
    bridge = start({}, upstreams={"main": {"base_url": provider.url, "api": api}})
    # Claude is given the likely tool's definition, and calls it by name.
    made = call(name) if api == "messages" else call("call_tool", {"name": name, "arguments": {}})
    provider.script(calls(made), "It is noon.")
    agent = program(npm_package, tmp_path, f"{bridge.url}/v1", {"depot": depot.entry}, model)
    assert "It is noon." in agent.say(PROMPT)
    assert (depot.ran(), "noon" in provider.results()[0], provider.refusals) == (["now"], True, [])
    first = json.dumps(provider.requests[0])
    assert (name in first, "tool_addition" in first) == (True, api == "messages")
    assert first.count("count_bin_") < 30


SEARCH = {"type": "tool_search_call", "execution": "client", "arguments": {"query": "time of day"}}
SCRIPT = {"type": "custom_tool_call", "name": "exec", "input": "text(await tools.mcp__depot__now({}))"}


@pytest.mark.parametrize(
    ("model", "steps"), [("gpt-5.5", [SEARCH, codex_call("depot", "now")]), ("gpt-6.1-sol", [SCRIPT])]
)
def test_codex_keeps_its_own_way_to_them_for_openais_models(npm_package, tmp_path, start, model, steps):
    depot = Rig(tmp_path, "depot", tools=TOOLS)
    with CodexModel(*steps, "It is noon.") as upstream:
        bridge = start({}, upstreams={"main": {"base_url": upstream.url, "api": "responses"}})
        agent = Codex(npm_package, tmp_path, f"{bridge.url}/v1", {"depot": depot.entry}, model)
        assert "It is noon." in agent.say(PROMPT)
    assert (depot.ran(), "noon" in json.dumps(upstream.requests[-1]["input"][-1])) == (["now"], True)
    assert "<more_tools>" not in json.dumps(upstream.requests)
