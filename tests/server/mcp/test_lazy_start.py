"""Under `toolbridge stdio`, a window starts only the servers that it uses."""

import os
import time
from pathlib import Path

import psutil

from support.mcp_clients import NEW, StdioClient, full_server, stdio_arguments, text_of
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import eventually, toolbridge


def run_before(folder, config):
    assert toolbridge("servers", *stdio_arguments(folder, config)[1:], folder=folder).returncode == 0


def children_of(client):
    return psutil.Process(client.process.pid).children(recursive=True)


def test_a_search_starts_the_server_that_it_finds_and_nothing_is_loaded_before(tmp_path):
    rigs = {
        name: Rig(tmp_path, name, tools=[tool(name, f"About {name}.", READ)]) for name in ("rain", "music")
    }
    servers = {name: rig.entry for name, rig in rigs.items()} | {"full": full_server(NEW)}
    config = {"mcpServers": servers, "selection": {"model": False, "budget_tokens": 500}}
    run_before(tmp_path, config)
    for rig in rigs.values():
        rig.forget()
    with StdioClient(tmp_path, config) as client:
        client.greet()
        assert "search_tools" in client.names() and client.names("prompts") and client.names("resources")
        client.result("resources/templates/list")
        assert children_of(client) == []
        if (maps := Path(f"/proc/{client.process.pid}/maps")).exists():
            assert "numpy" not in maps.read_text()
        assert "rain__rain" in text_of(client.call("search_tools", query="rain"))
        eventually(lambda: rigs["rain"].received("tools/list"))
        assert not rigs["music"].received("initialize")
        assert client.result("prompts/get", name="full__test_simple_prompt")["messages"]


def test_one_watcher_serves_the_servers_that_are_not_lazy(tmp_path):
    config = {"mcpServers": {name: Rig(tmp_path, name, lazy=False).entry for name in "abc"}}
    run_before(tmp_path, config)
    with StdioClient(tmp_path, config) as client:
        client.greet()
        eventually(lambda: client.log.count("is up") == 3)
        assert len(children_of(client)) == 4


def test_a_list_of_over_a_day_is_refreshed_and_its_server_stopped_again(tmp_path):
    config = {"mcpServers": {"rig": Rig(tmp_path, tools=[tool("before", "", READ)]).entry}}
    run_before(tmp_path, config)
    Rig(tmp_path, tools=[tool("after", "", READ)])
    (saved,) = (tmp_path / "state/toolbridge/servers").iterdir()
    os.utime(saved, (time.time() - 25 * 3600,) * 2)
    with StdioClient(tmp_path, config) as client:
        client.greet()
        eventually(lambda: "rig__after" in client.names())
        eventually(lambda: not children_of(client))
        assert text_of(client.call("rig__after")).startswith("after ran")


def test_a_rule_that_matches_nothing_is_logged(tmp_path):
    with StdioClient(
        tmp_path, {"mcpServers": {"rig": Rig(tmp_path).entry}, "policy": {"deny": ["rig__delte"]}}
    ) as client:
        client.greet()
        eventually(lambda: 'Did you mean "rig__delete"?' in client.log)


def test_an_idle_window_with_twelve_servers_is_one_small_process(tmp_path):
    servers = {f"rig{number}": Rig(tmp_path, f"rig{number}").entry for number in range(12)}
    config = {"mcpServers": servers, "selection": {}}
    run_before(tmp_path, config)
    with StdioClient(tmp_path, config) as client:
        client.greet()
        assert "search_tools" in client.names() and children_of(client) == []
        assert psutil.Process(client.process.pid).memory_info().rss < 80e6
