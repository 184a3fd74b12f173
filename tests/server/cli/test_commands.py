"""`serve`, `tools` and `call`, as a newcomer meets them."""

import json
import shlex
import socket

from support.chat import Chat
from support.model import call, calls
from support.rig import Rig
from support.sidecar import Sidecar, toolbridge


def test_with_no_config_and_no_key_the_printed_requests_work(tmp_path):
    with Sidecar(tmp_path, None) as bridge:
        del bridge.http.headers["authorization"]
        pasted = [shlex.split(line) for line in bridge.log.splitlines() if line.startswith("  curl ")]
        listed, selected, called, chatted = (
            bridge.http.post(words[1], content=words[-1]) if "-d" in words else bridge.http.get(words[1])
            for words in pasted
        )
    assert {tool["server"] for tool in listed.json()["tools"]} == {"calc", "clock"}
    assert "calc__evaluate" in [tool["function"]["name"] for tool in selected.json()["tools"]]
    assert "452093301" in called.json()["messages"][0]["content"]
    assert (chatted.status_code, "OPENAI_API_KEY" in chatted.json()["error"]["message"]) == (401, True)


def test_with_no_config_the_upstream_comes_from_the_environment(tmp_path, model):
    model.script(calls(call("calc__evaluate", {"expression": "2**70"})))
    with Sidecar(tmp_path, None, env={"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "mine"}) as bridge:
        assert str(2**70) in Chat(bridge.client).say("What is 2 to the 70th?").content
    assert model.headers[0]["authorization"] == "Bearer mine"


def test_a_port_in_use_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = toolbridge("serve", "--port", str(taken.getsockname()[1]), folder=tmp_path)
    assert (refused.returncode, refused.stderr.count("\n"), "--port" in refused.stderr) == (2, 1, True)


def test_a_misspelt_command_gets_a_suggestion(tmp_path):
    refused = toolbridge("serv", folder=tmp_path)
    assert (refused.returncode > 0, '"serve"' in refused.stderr, "Traceback" in refused.stderr) == (
        True,
        True,
        False,
    )


def test_tools_and_call(tmp_path):
    rig = Rig(tmp_path)
    (tmp_path / "toolbridge.json").write_text(json.dumps({"mcpServers": {"rig": rig.entry}}))

    def run(*arguments, **options):
        return toolbridge(*arguments, folder=tmp_path, **options)

    assert "rig__add" in [tool["name"] for tool in json.loads(run("tools", "--json").stdout)["tools"]]
    assert run("call", "rig__add", "-", input='{"x": 1}').stdout == "2\n"
    assert "\x1b" not in run("call", "rig__repeat", json.dumps({"text": "\x1b[2J", "times": 1})).stdout
    wrong = run("call", "rig__add", '{"x": "one"}')
    assert (wrong.returncode, wrong.stdout, "integer" in wrong.stderr) == (1, "", True)
    unasked = run("call", "rig__delete", '{"key": "k"}')
    assert (unasked.returncode, "--yes" in unasked.stderr, rig.ran("delete")) == (1, True, [])
    assert run("call", "rig__delete", '{"key": "k"}', "--yes").stdout == "deleted k\n"


def test_call_advises_a_person_and_not_a_model(tmp_path):
    servers = {"down": {"command": "false"}}
    (tmp_path / "toolbridge.json").write_text(json.dumps({"mcpServers": servers}))
    assert "`toolbridge tools` lists them." in toolbridge("call", "nope", folder=tmp_path).stderr
    assert "`toolbridge servers` shows" in toolbridge("call", "down__add", folder=tmp_path).stderr
