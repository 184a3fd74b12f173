"""Starts tool servers and PostgreSQL as a user would, and talks to the former through the SDK's client."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

COMMAND = [sys.executable, "-m", "toolbridge_tools"]


class Connection:
    def __init__(self, portal, client):
        self._portal = portal
        self._client = client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}
        self.pid = None

    def call(self, tool, /, **arguments):
        return self._portal.call(self._client.call_tool, tool, arguments)

    def text(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content
        return result.content[0].text

    def data(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content
        return result.structured_content

    def error(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error, result.content
        return result.content[0].text

    def effects(self):
        def effect(hints):
            if hints is None:
                return None
            return "read" if hints.read_only_hint else "destructive" if hints.destructive_hint else "write"

        return {name: effect(tool.annotations) for name, tool in self.tools.items()}

    def peak_megabytes(self):
        if sys.platform != "linux":
            pytest.skip("Peak memory is read from /proc.")
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024


@contextmanager
def connect(target, mode="auto"):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(target, mode=mode)) as client,
    ):
        yield Connection(portal, client)


@contextmanager
def stdio_server(*arguments, env=None, mode="auto"):
    others = set(psutil.Process().children())
    target = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *map(str, arguments)], env=env)
    with connect(target, mode) as connection:
        (process,) = set(psutil.Process().children()) - others
        connection.pid = process.pid
        yield connection


@contextmanager
def http_server(*arguments, env=None):
    """Gives the server's URL."""
    command = [*COMMAND, *map(str, arguments), "--http", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
    ) as process:
        try:
            announcement = process.stderr.readline()
            assert " is at " in announcement, announcement
            yield announcement.split()[-1]
        finally:
            process.terminate()
            process.communicate()
