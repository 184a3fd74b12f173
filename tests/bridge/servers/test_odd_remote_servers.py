"""Remote servers whose replies are broken, too large or point elsewhere."""

import gzip
import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.model import call
from support.sidecar import Sidecar

TRANSPORTS = ("json", "gzip", "events", "sse")


def tool(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


def reply_to(message, is_new):
    match message["method"]:
        case "server/discover" if is_new:
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        case "tools/list":
            invalid = tool("invalid", zone={"type": "string", "x-mcp-header": "no spaces"})
            result = {"tools": [tool("say", zone={"type": "string", "x-mcp-header": "Zone"}), invalid]}
        case "tools/call":
            text = "x" * 70 * 2**20 if message["params"]["arguments"].get("huge") else "😀 cut \ud83d"
            result = {"content": [{"type": "text", "text": text}]}
        case _:
            result = {}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()


class OddServer(BaseHTTPRequestHandler):
    def do_POST(self):
        message, way = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.path[1:]
        if way in ("sse", "elsewhere"):
            self.begin(405)
        elif "id" not in message:
            self.begin(202)
        elif way == "messages" and "refuse" in message.get("params", {}).get("arguments", {}):
            self.begin(413)
        elif way == "messages":
            self.server.replies.put(reply_to(message, False))
            self.begin(202)
        elif way == "events":
            self.begin(200, "text/event-stream")
            self.write(b"event: message\r\ndata: %b\r\n\r\n" % reply_to(message, False))
        elif way == "gzip":
            self.begin(200, "application/json", "gzip")
            self.write(gzip.compress(reply_to(message, False), 1))
        else:
            self.begin(200, "application/json")
            self.write(reply_to(message, True))

    def do_GET(self):
        self.begin(200, "text/event-stream")
        # The same server under another name, which is another origin.
        origin = "" if self.path == "/sse" else f"http://localhost:{self.server.server_port}"
        replies = queue.SimpleQueue()
        if not origin:
            self.server.replies.put(None)
            self.server.replies = replies
        self.write(f": hello\n\nevent: endpoint\ndata: {origin}/messages\n\n".encode())
        if origin:
            self.rfile.read(1)
            return
        while reply := replies.get():
            self.write(b"event: message\ndata: %b\n\n" % reply)

    def begin(self, status, content_type=None, encoding=None):
        self.send_response(status)
        for name, value in {"content-type": content_type, "content-encoding": encoding}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()

    def write(self, data):
        with suppress(ConnectionError):
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), OddServer) as server:
        server.replies = queue.SimpleQueue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        servers = {
            way: {"url": f"http://127.0.0.1:{server.server_port}/{way}"} for way in (*TRANSPORTS, "elsewhere")
        }
        with Sidecar(
            tmp_path_factory.mktemp("odd"), {"mcpServers": servers, "selection": {"model": False}}
        ) as bridge:
            yield bridge
        server.replies.put(None)
        server.shutdown()
    assert "Traceback" not in bridge.log


@pytest.mark.parametrize("way", TRANSPORTS)
def test_half_an_emoji_becomes_a_replacement_character(bridge, way):
    assert bridge.run(call(f"{way}__say")) == ["😀 cut \ufffd"]


@pytest.mark.parametrize("way", TRANSPORTS)
def test_a_reply_over_the_limit_fails_its_call_and_keeps_the_connection(bridge, way):
    assert "over 64 MB" in bridge.run(call(f"{way}__say", {"huge": True}))[0][:500]
    assert "cut" in bridge.run(call(f"{way}__say"))[0]
    assert f"server {way} is down" not in bridge.log


def test_an_endpoint_at_another_origin_is_refused_with_that_reason(bridge):
    assert "server elsewhere is down: it asks for messages at another origin, http://localhost:" in bridge.log


def test_a_tool_with_an_invalid_header_annotation_is_left_out_where_headers_are_sent(bridge):
    assert {"json__say", "json__invalid", "events__invalid"} - set(bridge.tool_names()) == {"json__invalid"}
    assert "tool 'invalid' of server json is left out" in bridge.log


def test_a_refused_message_does_not_leave_an_sse_server_mute(bridge):
    assert "HTTP 413" in bridge.run(call("sse__say", {"refuse": True}))[0]
    assert "cut" in bridge.run(call("sse__say"))[0]
