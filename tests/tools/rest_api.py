"""A REST API on loopback, and the parts of descriptions for it."""

import asyncio
import email
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from toolbridge_tools.openapi import api_tools
from toolbridge_tools.openapi.client import Credentials

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
LIST, OBJECT = {"type": "array", "items": {}}, {"type": "object"}
BINARY = TEXT | {"format": "binary"}
PNG = b"\x89PNG\r\n\x1a\n\0\0"


class Api(ThreadingHTTPServer):
    """Notes each request, and answers with what `pages` holds for its path, or else with an empty object."""

    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.pages, self.requests = {}, []

    def answer(self, path, body=b"", status=200, **headers):
        self.pages[path] = status, {"content_type": "application/json"} | headers, body

    @property
    def last(self):
        return self.requests[-1]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path, _, query = self.path.partition("?")
        request = SimpleNamespace(
            method=self.command, path=path, query=query, headers=self.headers, body=body
        )
        self.server.requests.append(request)
        status, headers, reply = self.server.pages.get(
            path, (200, {"content_type": "application/json"}, b"{}")
        )
        if status:
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(reply)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_GET


@contextmanager
def serving(host="127.0.0.1"):
    with Api(host) as api:
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        try:
            yield api
        finally:
            api.shutdown()


def parameter(name, schema=TEXT, place="query", **more):
    return {"name": name, "in": place, "schema": schema} | more


def operation(name, *parameters, body=None, media="application/json", required=True, **encoding):
    content = {media: {"schema": body, "encoding": encoding}}
    return {"operationId": name, "parameters": parameters} | (
        {"requestBody": {"required": required, "content": content}} if body else {}
    )


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": required}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


SCHEMAS = {
    "File": BINARY,
    "Base": record(["id", "name"], id=INTEGER | {"readOnly": True}, name=TEXT),
    "Node": record(label=TEXT, children={"type": "array", "items": ref("Node")}),
}


def described(folder, paths, **more):
    file = folder / "api.json"
    file.write_text(
        json.dumps({"openapi": "3.0.3", "paths": paths, "components": {"schemas": SCHEMAS}} | more)
    )
    return file


def listed(source):
    tools = api_tools(str(source), "http://127.0.0.1:9", Credentials([], []), 10)
    return {tool.listing.name: tool.listing for tool in tools}


def parts_of(request):
    head = f"content-type: {request.headers['content-type']}\n\n".encode()
    return [
        (each.get_filename(), each.get_content_type(), each.get_payload(decode=True))
        for each in email.message_from_bytes(head + request.body).get_payload()
    ]


def sent(api, folder, paths, arguments, headers=(), **more):
    """The one operation's listing, and the result of a call of it."""
    file = described(folder, paths, **{"servers": [{"url": api.url}]} | more)
    (tool,) = api_tools(str(file), None, Credentials(headers, []), 10)
    return tool.listing, asyncio.run(tool.call(arguments, {}))


def taking(content, method="post"):
    return {"/p": {method: {"requestBody": {"content": content}}}}


def form_of(schema, media="multipart/form-data", **encoding):
    return {media: {"schema": schema, "encoding": encoding}}


def array(items):
    return {"type": "array", "items": items}


OCTETS, NULL = "application/octet-stream", {"type": "null"}
