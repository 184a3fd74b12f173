"""`toolbridge stdio`: a quick start, lazy servers, and a clean end."""

import json
import shlex
import signal

import psutil
import pytest

from support.mcp_clients import (
    FOR_SCRIPTS,
    NEW,
    OLD,
    StdioClient,
    full_server,
    request,
    stdio_arguments,
    text_of,
)
from support.rig import Rig
from support.rig_server import DESTRUCTIVE, READ, tool
from support.sidecar import COMMAND, eventually, toolbridge

CHANGED = "notifications/tools/list_changed"


class Gate:
    """Holds back the start of a server until the test lets it go."""

    def __init__(self, folder, entry):
        self._file = folder / "gate"
        line = (
            f'until [ -e "$0" ]; do sleep 0.05; done; exec {shlex.join([entry["command"], *entry["args"]])}'
        )
        self.entry = entry | {"command": "sh", "args": ["-c", line, str(self._file)], "start_timeout_s": 120}
        self.open, self.close = self._file.touch, self._file.unlink


def list_once(folder, config):
    with StdioClient(folder, config) as client:
        client.greet()
        return client.names()


def test_the_handshake_does_not_wait_and_the_first_list_does(tmp_path):
    gate = Gate(tmp_path, Rig(tmp_path, "rig", "--noisy").entry)
    with StdioClient(tmp_path, {"mcpServers": {"rig": gate.entry}}) as client:
        assert "rig" in client.greet()["instructions"]
        client.send(request("tools/list", "list"))
        assert client.result("ping") == {}
        gate.open()
        assert "rig__now" in [each["name"] for each in client.receive(id="list")["result"]["tools"]]


def test_the_last_known_list_serves_until_the_server_is_up(tmp_path):
    gate = Gate(tmp_path, Rig(tmp_path, tools=[tool("before", "", READ), tool("tidy", "", READ)]).entry)
    config = {"mcpServers": {"rig": gate.entry}}
    gate.open()
    list_once(tmp_path, config)
    gate.close()
    rig = Rig(tmp_path, tools=[tool("after", "", READ), tool("tidy", "", DESTRUCTIVE)])
    with StdioClient(tmp_path, config) as client:
        client.greet()
        assert client.names() == ["rig__before", "rig__tidy", *FOR_SCRIPTS]
        client.send(request("tools/call", "read", name="call_read_tool", arguments={"name": "rig__tidy"}))
        client.result("ping")
        gate.open()
        assert client.receive(id="read")["result"]["isError"] and rig.ran() == []
        client.receive(method=CHANGED)
        assert client.names() == ["rig__after", "rig__tidy", *FOR_SCRIPTS]


def test_a_client_that_lists_only_once_can_still_reach_a_late_server(tmp_path):
    gate = Gate(tmp_path, Rig(tmp_path, "late").entry)
    servers = {"prompt": Rig(tmp_path, tools=[tool("first", "", READ)]).entry, "late": gate.entry}
    with StdioClient(tmp_path, {"mcpServers": servers}) as client:
        client.greet()
        assert client.names() == [
            "prompt__first",
            "search_tools",
            "call_read_tool",
            "call_tool",
            *FOR_SCRIPTS,
        ]
        gate.open()
        assert text_of(client.call("call_read_tool", name="late__now", arguments={})) == "noon"
        client.receive(method=CHANGED)
        assert "late__now" in text_of(client.call("search_tools", query="tell the time"))


def test_a_lazy_server_starts_on_its_first_call(tmp_path):
    servers = {"rig": Rig(tmp_path, lazy=True).entry, "full": full_server(NEW, lazy=True)}
    with StdioClient(tmp_path, {"mcpServers": servers}) as client:
        client.greet()
        client.call("full__test_tool_with_progress")
        client.call("rig__now")
        names = client.names()
    with StdioClient(tmp_path, {"mcpServers": servers}) as client:
        client.greet()
        assert client.names() == names and client.names("prompts") and client.names("resources")
        assert psutil.Process(client.process.pid).children() == []
        assert text_of(client.call("rig__now")) == "noon"
        assert "server full is up" not in client.log


def test_a_server_is_told_what_the_client_can_do_and_that_its_roots_changed(tmp_path):
    rig = Rig(tmp_path)
    with StdioClient(tmp_path, {"mcpServers": {"rig": rig.entry}}) as client:
        client.greet(roots={"listChanged": True}, sampling={})
        client.names()
        assert rig.received("initialize")[0]["capabilities"] == {
            "roots": {"listChanged": True},
            "sampling": {},
        }
        client.send({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"})
        eventually(lambda: rig.received("notifications/roots/list_changed"))


def test_started_in_the_home_folder_it_takes_the_first_root_for_the_workspace(tmp_path):
    (project := tmp_path / "my project").mkdir()
    config = {"mcpServers": {"rig": Rig(tmp_path, cwd="${workspaceFolder}").entry}}
    with StdioClient(tmp_path, config, HOME=str(tmp_path)) as client:
        assert "these servers: rig." in client.greet(roots={})["instructions"]
        asked = client.receive(method="roots/list")
        client.send({"jsonrpc": "2.0", "id": asked["id"], "result": {"roots": [{"uri": project.as_uri()}]}})
        assert json.loads(text_of(client.call("rig__process")))["cwd"] == str(project)


def test_a_saved_config_is_taken_up_and_announced(tmp_path):
    with StdioClient(tmp_path, {"mcpServers": {"rig": Rig(tmp_path).entry}}) as client:
        client.greet()
        assert "rig__now" in client.names()
        stdio_arguments(
            tmp_path, {"mcpServers": {"rig": Rig(tmp_path).entry}, "policy": {"deny": ["*__now"]}}
        )
        client.receive(method=CHANGED)
        assert "rig__now" not in client.names()


def test_a_bad_line_is_refused_and_the_next_is_served(tmp_path):
    with StdioClient(tmp_path, {"mcpServers": {}}) as client:
        for line, cause in {
            b"hello": "not valid JSON",
            b"[]": "batches",
            b"x" * (2**26 + 1): "larger than",
        }.items():
            client.send(line)
            assert cause in client.receive(id=None)["error"]["message"]
        client.send(b"\xef\xbb\xbf" + json.dumps(request("ping")).encode() + b"\r\n")
        assert client.receive(id=1)["result"] == {}


def test_a_script_gets_its_replies_after_closing_the_input(tmp_path):
    arguments = stdio_arguments(tmp_path, {"mcpServers": {"rig": Rig(tmp_path).entry}})
    lines = [request("initialize", 1, protocolVersion=OLD), request("tools/call", 2, name="rig__now")]
    run = toolbridge(*arguments, folder=tmp_path, input="\n".join(map(json.dumps, lines)))
    replies = [json.loads(line) for line in run.stdout.splitlines()]
    assert (run.returncode, text_of(replies[-1]["result"])) == (0, "noon")


def test_a_config_in_the_working_folder_is_not_run(tmp_path):
    (tmp_path / "toolbridge.json").write_text(json.dumps({"mcpServers": {"rig": Rig(tmp_path).entry}}))
    with StdioClient(tmp_path, None) as client:
        assert "these servers: calc, clock." in client.greet()["instructions"]


def test_a_bridge_that_starts_itself_through_a_script_is_stopped(tmp_path):
    script = tmp_path / "again.sh"
    script.write_text(shlex.join([COMMAND, *stdio_arguments(tmp_path, {})]))
    with StdioClient(tmp_path, {"mcpServers": {"again": {"command": "sh", "args": [str(script)]}}}) as client:
        client.greet()
        eventually(lambda: "starts the bridge on the same config" in client.log, timeout=90)


@pytest.mark.parametrize("ending", ["end of input", signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_client(tmp_path, ending):
    rig = Rig(tmp_path, "rig", "--stubborn", "--children")
    with StdioClient(tmp_path, {"mcpServers": {"rig": rig.entry}}) as client:
        client.greet()
        client.send(request("tools/call", "long", name="rig__sleep", arguments={"seconds": 100}))
        eventually(rig.ran)
        family = psutil.Process(client.process.pid).children(recursive=True)
        if ending != "end of input":
            client.process.send_signal(ending)

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(family) >= 3
    eventually(lambda: all(map(is_gone, family)))
