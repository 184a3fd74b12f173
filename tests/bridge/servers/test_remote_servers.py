"""Servers over Streamable HTTP and SSE, on old and new revisions."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import support
from support.model import call
from support.programs import free_port, is_listening
from support.sidecar import eventually

SDK_SERVER = str(Path(support.__file__).with_name("sdk_server.py"))


@contextmanager
def sdk_server(transport, port=None):
    port = port or free_port()
    with subprocess.Popen([sys.executable, SDK_SERVER, transport, str(port)]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def http_url():
    with sdk_server("streamable-http") as url:
        yield url


def test_every_transport_is_found_and_called(start, http_url):
    with sdk_server("sse") as sse_url:
        servers = {
            "stdio": {"command": sys.executable, "args": [SDK_SERVER, "stdio"]},
            "http": {"url": http_url},
            "sse": {"url": sse_url},
            "stated": {"url": sse_url, "type": "sse"},
        }
        bridge = start(servers)
        assert bridge.run(*(call(f"{name}__double", {"n": 4}) for name in servers)) == ["8"] * 4
    for name in ("stdio", "http"):
        assert f"server {name} is up with 3 tools (MCP 2026-07-28)" in bridge.log
        bridge.run(call(f"{name}__unlock"))
        eventually(lambda name=name: f"{name}__extra" in bridge.tool_names())


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_a_server_may_come_up_late_and_restart(start, transport):
    port = free_port()
    bridge = start({"late": {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}})
    assert "cannot be reached" in bridge.log
    for _ in range(2):
        with sdk_server(transport, port):
            eventually(bridge.tool_names)
            assert bridge.run(call("late__double", {"n": 1})) == ["2"]
        assert bridge.run(call("late__double", {"n": 1}))[0].startswith("Error:")


def test_each_user_reaches_a_server_with_their_own_credential(start, http_url):
    entry = {"url": http_url, "headers": {"X-Fixed": "yes"}, "forward_headers": ["X-Token", "Authorization"]}
    bridge = start({"crm": entry}, key="bridge-key", keys={"app": {"key": "bridge-key"}})

    def seen(name, **headers):
        return bridge.run(call("crm__header", {"name": name}), headers=headers)[0]

    users = ["alice-secret", "bob-secret", "alice-secret"]
    assert [seen("x-token", **{"X-Token": token}) for token in users] == users
    assert (seen("x-token"), seen("x-fixed"), seen("authorization")) == ("none", "yes", "none")
    assert "-secret" not in bridge.log


class OldServer(BaseHTTPRequestHandler):
    """The old revision, with sessions that a test can make it forget."""

    def do_POST(self):
        state = self.server
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method, session = message.get("method"), self.headers.get("mcp-session-id")
        if method == "server/discover":
            return self.answer(state.probe_status)
        if method == "initialize":
            state.greetings.append(session)
            state.session = f"s{len(state.greetings)}"
            info = {"name": "old", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        elif session != state.session or (method == "tools/call" and state.always_forgets):
            return self.answer(404)
        elif "id" not in message:
            return self.answer(202)
        elif method == "tools/list":
            result = {"tools": [{"name": "get_session", "inputSchema": {"type": "object"}}]}
        else:
            state.calls += 1
            result = {"content": [{"type": "text", "text": session}]}
        return self.answer(
            200, json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()
        )

    def do_GET(self):
        self.answer(405)

    def answer(self, status, body=b""):
        self.send_response(status)
        if body:
            self.send_header("content-type", "application/json")
            self.send_header("mcp-session-id", self.server.session)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(params=[400, 404])
def old_server(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), OldServer) as server:
        vars(server).update(
            probe_status=request.param, greetings=[], calls=0, session="", always_forgets=False
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_forgotten_session_is_renewed_once(start, old_server):
    bridge = start({"old": {"url": f"http://127.0.0.1:{old_server.server_port}/mcp"}})
    assert bridge.run(call("old__get_session")) == ["s1"]
    old_server.session = "forgotten"
    assert bridge.run(*(call("old__get_session") for _ in range(3))) == ["s2"] * 3
    assert (old_server.greetings, old_server.calls) == ([None, None], 4)
    old_server.always_forgets = True
    assert "keeps forgetting" in bridge.run(call("old__get_session"))[0]
