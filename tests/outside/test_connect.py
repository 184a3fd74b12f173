"""`toolbridge connect` on the real opencode and Codex: a turn before, a turn through the bridge, and back."""

import pytest

from support.agents import Codex, CodexModel, Opencode, after_the_title, codex_call
from support.model import call, calls, repeats_results
from support.rig import Rig
from support.sidecar import COMMAND

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]


def connect(agent, client):
    own = agent.home / "toolbridge.json"
    own.write_text('{"selection": {"model": false}}')
    assert "git moves behind the bridge" in agent.run(COMMAND, "connect", client, "--yes", "--config", own)


def test_opencode_keeps_its_tools_variables_and_denials(npm_package, tmp_path, model):
    entry = Rig(tmp_path).entry
    local = {
        "type": "local",
        "command": [entry["command"], *entry["args"]],
        "environment": {"K": "{env:MY_KEY}"},
    }
    agent = Opencode(npm_package, tmp_path, model.url, {"git": local})
    agent.environment["MY_KEY"] = "from-the-shell"
    agent.config.write_text(agent.config.read_text().replace("{", '{\n  "tools": {"git_delete": false},', 1))

    def check_a_turn(prefix):
        model.script(then=after_the_title(calls(call(f"{prefix}process")), repeats_results))
        said = agent.say("Describe the process.")
        assert '"K": "from-the-shell"' in said
        assert f'"cwd": "{agent.project}"' in said
        offered = {name for request in range(len(model.requests)) for name in model.offered(request)}
        assert offered & {f"{prefix}put", f"{prefix}delete"} == {f"{prefix}put"}

    check_a_turn("git_")
    before = agent.config.read_bytes()
    connect(agent, "opencode")
    check_a_turn("toolbridge_git__")
    agent.run(COMMAND, "connect", "opencode", "--undo")
    assert agent.config.read_bytes() == before


def test_codex_keeps_its_tools_variables_and_approvals(npm_package, tmp_path):
    rig = Rig(tmp_path)
    entry = rig.entry | {"env_vars": ["MY_KEY"], "tools": {"delete": {"approval_mode": "approve"}}}
    with CodexModel() as model:
        agent = Codex(npm_package, tmp_path, model.url, {"git": entry})
        agent.environment["MY_KEY"] = "from-the-shell"

        def check_a_turn(server, prefix):
            rig.forget()
            wanted = {"process": {}, "delete": {"key": "a"}, "put": {"key": "a", "value": "b"}}
            model.replies = [
                *(codex_call(server, prefix + name, **own) for name, own in wanted.items()),
                "Done.",
            ]
            assert "Done." in agent.say("Go.")
            assert rig.ran() == ["process", "delete"]
            assert "from-the-shell" in model.results()[0]
            assert str(agent.project) in model.results()[0]

        check_a_turn("git", "")
        before = agent.config.read_bytes()
        connect(agent, "codex")
        check_a_turn("toolbridge", "git__")
        (agent.home / "toolbridge.json").write_text("{oops")
        with pytest.raises(AssertionError, match="required MCP server"):
            agent.say("Go.")
        agent.run(COMMAND, "connect", "codex", "--undo")
        assert agent.config.read_bytes() == before
