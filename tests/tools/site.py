"""A web site on loopback, for `fetch` to read."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(ThreadingHTTPServer):
    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.pages = {}
        self.visits = 0
        self.closing = threading.Event()

    def serve(self, path, body=b"", content_type="text/html; charset=utf-8", status=200, headers=None):
        """A body of None is never finished."""
        self.pages[path] = (status, {"Content-Type": content_type} | (headers or {}), body)
        return f"http://{self.server_address[0]}:{self.server_port}{path}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.visits += 1
        status, headers, body = self.server.pages[self.path]
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if body is None:
            self.server.closing.wait()
        with suppress(ConnectionError):
            self.wfile.write(body or b"")


@contextmanager
def running(host):
    with Site(host) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            yield site
        finally:
            site.closing.set()
            site.shutdown()
