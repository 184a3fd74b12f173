"""A remote MCP server that serves many users, tells them apart by a header, and counts its handshakes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class TeamServer(ThreadingHTTPServer):
    """`tools_of(user)` gives a user's tools, or None to refuse them. Any path is an endpoint."""

    request_queue_size = 128

    def __init__(self, tools_of=lambda user: [tool("whoami")]):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.tools_of = tools_of
        self.handshakes = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def tool(name, description="Say who is calling."):
    hints = {"readOnlyHint": True}
    return {"name": name, "description": description, "inputSchema": {"type": "object"}, "annotations": hints}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message, user = (
            json.loads(self.rfile.read(int(self.headers["content-length"]))),
            self.headers["x-user"],
        )
        tools = self.server.tools_of(user)
        if message["method"] == "initialize":
            self.server.handshakes.append(user)
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "prompts": {}}},
            "tools/list": {"tools": tools},
            "prompts/list": {"prompts": [{"name": "greeting"}]},
            "prompts/get": {
                "messages": [{"role": "user", "content": {"type": "text", "text": f"I am {user}"}}]
            },
            "tools/call": {"content": [{"type": "text", "text": str(user)}]},
        }.get(message["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        status = 401 if tools is None else 200 if "id" in message else 202
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"]} | answer).encode() if status == 200 else b""
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
