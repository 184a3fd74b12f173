"""A client that does not read costs a bounded amount of memory, and still gets its result."""

import json
import subprocess

from support.mcp_clients import request, stdio_arguments
from support.sidecar import COMMAND, eventually, isolated_environment
from support.unruly import unruly

LINES = 400
FLOOD = {"method": "notifications/message", "times": LINES, "size": 250_000, "then_touch": "flooded"}
CALL = request("tools/call", 2, name="wild__flood", arguments=FLOOD)


def test_logs_for_an_http_client_that_does_not_read_are_dropped(start, tmp_path):
    bridge = start({"wild": unruly(cwd=str(tmp_path))})
    with bridge.http.stream("POST", "/mcp", json=CALL) as response:
        eventually((tmp_path / "flooded").exists)
        events = [line for line in response.iter_lines() if line.startswith("data:")]
    assert (len(events) < LINES / 2, "flooded" in events[-1]) == (True, True)


def test_logs_for_a_stdio_client_that_does_not_read_are_dropped(tmp_path):
    command = [COMMAND, *stdio_arguments(tmp_path, {"mcpServers": {"wild": unruly(cwd=str(tmp_path))}})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    greeting = request("initialize", protocolVersion="2025-11-25", capabilities={})
    with subprocess.Popen(command, env=isolated_environment(tmp_path), **pipes) as bridge:
        for message in (greeting, CALL):
            bridge.stdin.write(json.dumps(message).encode() + b"\n")
        bridge.stdin.flush()

        eventually((tmp_path / "flooded").exists)
        heard = next(count for count, line in enumerate(bridge.stdout) if b"flooded" in line)
    assert heard < LINES / 2
