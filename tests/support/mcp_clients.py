"""Clients of the MCP endpoint: the SDK's, which checks all that it receives, and raw ones, which send anything."""

import itertools
import json
import queue
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from support.sidecar import COMMAND, isolated_environment

OLD, NEW = "2025-11-25", "2026-07-28"
FOR_SCRIPTS = ["run_script", "run_read_script", "read_result"]
"""What every list of tools ends with."""


def full_server(revision, **settings):
    """The config entry of a server with every feature, which the bridge reaches on `revision`."""
    script = str(Path(__file__).with_name("full_server.py"))
    entry = {"command": sys.executable, "args": [script], "start_timeout_s": 120}
    return entry | {"revision": "old" if revision == OLD else "auto"} | settings


def sdk_client(target, revision=OLD, **options):
    mode = "legacy" if revision == OLD else revision
    return Client(target, mode=mode, read_timeout_seconds=60, cache=None, **options)


def stdio_arguments(folder, config):
    path = Path(folder) / "bridge.json"
    path.write_text(json.dumps({"selection": {"model": False}} | config))
    return ["stdio", "--config", str(path)]


@asynccontextmanager
async def over_stdio(folder, config):
    """A transport for `sdk_client`."""
    arguments = stdio_arguments(folder, config)
    command = StdioServerParameters(command=COMMAND, args=arguments, env=isolated_environment(folder))
    async with stdio_client(command, errlog=sys.__stderr__) as streams:
        yield streams


async def soon(condition):
    """Wait until the awaited `condition()` holds."""
    with anyio.fail_after(60):
        while not await condition():
            await anyio.sleep(0.02)


def text_of(result):
    content = result["content"] if isinstance(result, dict) else result.model_dump()["content"]
    return "\n".join(block["text"] for block in content)


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


class RawClient:
    """An old-revision client that shows replies as they were sent."""

    _ids = itertools.count(1)

    def greet(self, revision=OLD, **capabilities):
        client = {"name": "tests", "version": "1"}
        greeting = self.result(
            "initialize", protocolVersion=revision, capabilities=capabilities, clientInfo=client
        )
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return greeting

    def ask(self, method, **params):
        return self.exchange(request(method, next(self._ids), **params))

    def result(self, method, **params):
        reply = self.ask(method, **params)
        assert "result" in reply, reply
        return reply["result"]

    def names(self, listed="tools"):
        return [each["name"] for each in self.result(f"{listed}/list")[listed]]

    def call(self, tool, /, **arguments):
        return self.result("tools/call", name=tool, arguments=arguments)


class HttpClient(RawClient):
    def __init__(self, sidecar, **headers):
        self._http = sidecar.http
        self.headers = {"accept": "application/json"} | headers

    def send(self, message):
        response = self._http.post("/mcp", json=message, headers=self.headers)
        if "mcp-session-id" in response.headers:
            self.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        return response

    def exchange(self, message):
        return self.send(message).json()


class StdioClient(RawClient):
    """Runs `toolbridge stdio`. A line on its standard output that is not JSON fails the test."""

    def __init__(self, folder, config, **variables):
        self._log = Path(folder) / "stdio.log"
        arguments = ["stdio"] if config is None else stdio_arguments(folder, config)
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [COMMAND, *arguments],
                cwd=folder,
                env=isolated_environment(folder, **variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._lines, self._unclaimed = queue.SimpleQueue(), []
        threading.Thread(target=lambda: [self._lines.put(line) for line in self.process.stdout]).start()

    @property
    def log(self):
        return self._log.read_text()

    def send(self, message):
        self.process.stdin.write(
            (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"
        )
        self.process.stdin.flush()

    def receive(self, **fields):
        """The first message that has these fields."""
        while True:
            for message in self._unclaimed:
                if all(message.get(key) == value for key, value in fields.items()):
                    self._unclaimed.remove(message)
                    return message
            self._unclaimed.append(json.loads(self._lines.get(timeout=60)))

    def exchange(self, message):
        self.send(message)
        return self.receive(id=message["id"], method=None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.process.stdin.close()
            self.process.wait(40)
        finally:
            self.process.kill()
        assert "Traceback" not in self.log
