"""Gemini CLI, Cline and Qwen Code finish the same headless turn before `connect`, after it and after `--undo`."""

import json
from contextlib import closing

import pytest

from support.agents import Cline, Gemini, GeminiModel, Qwen
from support.model import call, calls
from support.rig import Rig
from support.sidecar import COMMAND

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

WANTED = [("git", "process", {}), ("git", "delete", {"key": "a"}), ("db", "put", {"key": "a", "value": "b"})]
TRUSTED = {"trust": True}


@pytest.fixture
def model():
    with closing(GeminiModel()) as running:
        yield running


def use_what_is_offered(agent, wanted):
    """A model that calls each tool in whichever way it is offered, and then says so."""
    left = list(wanted)

    def reply(body):
        offered = {tool["function"]["name"] for tool in body.get("tools", ())}
        bridge = agent.prefix.format("toolbridge")
        while left and offered:
            server, tool, arguments = left.pop(0)
            ways = {
                agent.prefix.format(server) + tool: arguments,
                f"{bridge}{server}__{tool}": arguments,
                f"{bridge}call_tool": {"name": f"{server}__{tool}", "arguments": arguments},
            }
            if name := next(filter(offered.__contains__, ways), None):
                return calls(call(name, ways[name]))
        return "All done."

    return reply


@pytest.mark.parametrize(
    ("program", "git", "db", "settings", "expected", "moving"),
    [
        pytest.param(Gemini, TRUSTED, TRUSTED, {}, "process delete put", 2, id="gemini-trusts-both"),
        pytest.param(Gemini, TRUSTED, {}, {}, "process delete", 1, id="gemini-trusts-one"),
        pytest.param(
            Gemini,
            {},
            {},
            {"tools": {"allowed": ["mcp_git_process"]}},
            "process",
            2,
            id="gemini-allows-a-tool",
        ),
        pytest.param(Qwen, TRUSTED, {}, {}, "process delete", 1, id="qwen-trusts-one"),
        pytest.param(
            Qwen, {}, {}, {"permissions": {"allow": ["mcp__git"]}}, "process delete", 2, id="qwen-allows-one"
        ),
        pytest.param(Cline, {}, {}, {}, "process delete put", 2, id="cline"),
    ],
)
def test_the_same_calls_run(npm_package, tmp_path, model, program, git, db, settings, expected, moving):
    rigs = {"git": Rig(tmp_path, "git", **git), "db": Rig(tmp_path, "db", **db)}
    loaded = {"alwaysLoadTools": True} if program is Qwen else {}
    servers = {name: rig.entry | loaded for name, rig in rigs.items()}
    agent = program(npm_package, tmp_path, model.url, servers, **settings)
    agent.environment["GIT_REMOTE_NAME"] = "from-the-shell"
    own = agent.home / "toolbridge.json"
    # So small a budget leaves the tools to be reached through `call_tool`, as with many servers.
    own.write_text('{"selection": {"model": false, "budget_tokens": 200}}')

    def check_a_turn():
        for rig in rigs.values():
            rig.forget()
        model.script(then=use_what_is_offered(agent, WANTED))
        assert "All done." in agent.say("Go on.")
        assert rigs["git"].ran() + rigs["db"].ran() == expected.split()
        assert "from-the-shell" in json.dumps(model.requests)

    check_a_turn()
    before = agent.config.read_bytes()
    said = agent.run(COMMAND, "connect", agent.name, "--yes", "--config", own)
    assert said.count("moves behind the bridge") == moving
    check_a_turn()
    agent.run(COMMAND, "connect", agent.name, "--undo")
    assert agent.config.read_bytes() == before
    check_a_turn()


@pytest.mark.parametrize("program", [Gemini, Qwen, Cline])
def test_a_shared_bridge_is_reached_with_the_key(npm_package, tmp_path, model, start, rig, program):
    bridge = start({"git": rig.entry}, keys={"ide": {"key": "made-up-key"}})
    agent = program(npm_package, tmp_path, model.url, {})
    agent.environment["TOOLBRIDGE_KEY"] = "made-up-key"
    assert "Warning" not in agent.run(COMMAND, "connect", agent.name, "--yes", "--url", bridge.url)
    settings = json.loads(agent.config.read_text())
    settings["mcpServers"]["toolbridge"] |= TRUSTED
    agent.config.write_text(json.dumps(settings))
    model.script(then=use_what_is_offered(agent, WANTED[:1]))
    assert "All done." in agent.say("Go on.")
    assert rig.ran() == ["process"]
