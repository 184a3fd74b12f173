"""Counts the processes and memory of three IDE windows with twelve servers, connected directly and through the bridge.

scripts/bench windows

The servers are the bundled ones, which are lighter than most. Memory is the sum of resident sizes, and in brackets of
proportional ones, which count shared pages once.
"""

import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from support.mcp_clients import OLD, StdioClient, request, text_of
from support.sidecar import COMMAND, toolbridge

WINDOWS = 3
TOOLS = str(Path(COMMAND).with_name("toolbridge-tools"))


def servers_in(folder: Path) -> dict[str, dict[str, object]]:
    kinds = {"calc": [], "clock": [], "fetch": [], "files": [str(folder)]}
    return {
        f"{kind}{copy}": {"command": TOOLS, "args": [kind, *arguments], "env": {"COPY": str(copy)}}
        for kind, arguments in kinds.items()
        for copy in range(3)
    }


def report(label: str) -> None:
    time.sleep(2)
    sizes = [process.memory_full_info() for process in psutil.Process().children(recursive=True)]
    resident, proportional = (sum(getattr(size, kind) for size in sizes) / 1e6 for kind in ("rss", "pss"))
    print(f"{label}: {len(sizes)} processes, {resident:.0f} MB ({proportional:.0f})", flush=True)


def direct(folder: Path) -> None:
    hello = request(
        "initialize", protocolVersion=OLD, capabilities={}, clientInfo={"name": "ide", "version": "1"}
    )
    with ExitStack() as running:
        for entry in [*servers_in(folder).values()] * WINDOWS:
            server = subprocess.Popen(
                [TOOLS, *entry["args"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            running.enter_context(server)
            for message in (hello, request("tools/list", 2)):
                print(json.dumps(message), file=server.stdin, flush=True)
                assert "result" in json.loads(server.stdout.readline())
        report("direct")


def bridged(folder: Path) -> None:
    # The budget is small, so that the tools are searched as those of twelve larger servers would be.
    config = {"mcpServers": servers_in(folder), "selection": {"budget_tokens": 2000}}
    (folder / "bridge.json").write_text(json.dumps(config))
    assert toolbridge("servers", "--config", "bridge.json", folder=folder).stdout.count("ready") == 12
    with ExitStack() as running:
        windows = [running.enter_context(StdioClient(folder, config)) for _ in range(WINDOWS)]
        for window in windows:
            window.greet()
            assert "search_tools" in window.names()
        report("through the bridge, idle")
        assert "calc0__evaluate" in text_of(windows[0].call("search_tools", query="calculate an expression"))
        assert text_of(windows[0].call("calc0__evaluate", expression="6 * 7")) == "42"
        report("after a search and a call in one window")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        direct(Path(temporary))
        bridged(Path(temporary))
