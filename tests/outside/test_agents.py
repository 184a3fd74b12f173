"""opencode and Codex, each finishing a turn with some 300 tools behind the bridge."""

import itertools
import json
import re

import pytest

from support.agents import Codex, CodexModel, Opencode, after_the_title, codex_call
from support.mcp_clients import stdio_arguments
from support.model import call, calls
from support.rig import Rig
from support.rig_server import READ, TOOLS, tool
from support.sidecar import COMMAND

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]

PROMPT, NEED = "Add one to the number 41.", "add one to a number"
VERBS = "list show export compare summarise validate preview locate audit inspect".split()
THINGS = "invoice ticket branch album sensor route recipe lease shipment survey".split()


@pytest.fixture
def rigs(tmp_path):
    filler = [
        tool(
            f"{verb}_{thing}", f"{verb.title()} one {thing} of the current workspace. " * 8, READ, id="string"
        )
        for verb, thing in itertools.product(VERBS, THINGS)
    ]
    catalogues = {"rig": TOOLS} | dict.fromkeys(("north", "south", "west"), filler)
    return {name: Rig(tmp_path, name, tools=tools) for name, tools in catalogues.items()}


@pytest.fixture
def servers(rigs):
    return {name: rig.entry for name, rig in rigs.items()}


def best_hit(search_result):
    return re.search(r"\b[a-z]+__\w+", search_result)[0]


@pytest.mark.parametrize("door", ["stdio", "http"])
def test_opencode_searches_and_calls(npm_package, tmp_path, start, model, rigs, servers, door):
    if door == "stdio":
        entry = {"type": "local", "command": [COMMAND, *stdio_arguments(tmp_path, {"mcpServers": servers})]}
    else:
        entry = {"type": "remote", "url": f"{start(servers).url}/mcp", "oauth": False}

    def calls_the_hit(body):
        arguments = {"name": best_hit(body["messages"][-1]["content"]), "arguments": {"x": 41}}
        return calls(call("toolbridge_call_read_tool", arguments))

    searches = calls(call("toolbridge_search_tools", {"query": NEED}))
    model.script(then=after_the_title(searches, calls_the_hit, lambda _: f"It is {model.results()[-1]}."))
    assert "It is 42." in Opencode(npm_package, tmp_path, model.url, {"toolbridge": entry}).say(PROMPT)
    assert rigs["rig"].ran("add") == [{"x": 41}]
    first = next(request for request in model.requests if "tools" in request)
    assert len(json.dumps(first, separators=(",", ":"))) < 40_000


def test_opencode_with_the_sidecar_as_its_provider(npm_package, tmp_path, start, model, rigs, servers):
    opencode = Opencode(npm_package, tmp_path, f"{start(servers).url}/v1", {})
    (note := opencode.project / "note.txt").write_text("A word from the file.")

    def reply(body):
        if "read" not in model.offered():
            return "A title"
        if results := model.results():
            return " and ".join(results)
        return calls(call("rig__add", {"x": 41}), call("read", {"filePath": str(note)}))

    model.script(then=reply)
    answer = opencode.say(PROMPT)
    assert "42 and" in answer and "A word from the file." in answer
    assert rigs["rig"].ran("add") == [{"x": 41}]


@pytest.mark.parametrize("door", ["stdio", "http", "http on the new revision"])
def test_codex_searches_and_calls(npm_package, tmp_path, start, rigs, servers, door):
    switch = "--disable" if door == "http" else "--enable"
    if door == "stdio":
        entry = {"command": COMMAND, "args": stdio_arguments(tmp_path, {"mcpServers": servers})}
    else:
        bridge = start(servers)
        entry = {"url": f"{bridge.url}/mcp"}
    entry |= {"required": True, "startup_timeout_sec": 120}
    with CodexModel(
        codex_call("toolbridge", "search_tools", query=NEED),
        lambda: codex_call(
            "toolbridge", "call_read_tool", name=best_hit(model.results()[0]), arguments={"x": 41}
        ),
        "Done.",
    ) as model:
        assert "Done." in Codex(npm_package, tmp_path, model.url, {"toolbridge": entry}).say(
            PROMPT, switch, "mcp_2026_07_28"
        )
    assert "42" in model.results()[1] and rigs["rig"].ran("add") == [{"x": 41}]
    # Only the old handshake has a notification, which is answered with 202.
    assert door == "stdio" or ("status=202" in bridge.log) == (door == "http")
