"""MCP over a child process's pipes: what the process inherits, its messages, and how it and its children are ended.

The SDK's own transport hides the process, and so leaves its children behind when it exits first.
"""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, cast

import anyio
import psutil
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, JSONRPCRequest, jsonrpc_message_adapter

from toolbridge.config import ServerEntry
from toolbridge.core.json import loads
from toolbridge.servers.cycles import CONFIGS_ABOVE
from toolbridge.servers.framing import Line, LineSplitter, error_in_place_of
from toolbridge.servers.protocol import MAX_MESSAGE_BYTES, NOT_READING
from toolbridge.servers.transport import ConnectionState
from toolbridge.servers.watchdog import TREE_MARK, watched

log = logging.getLogger(__name__)

_NOISE_LINES_LOGGED = 5
# After the process exits, its last output is still on its way; a child of its own may hold the pipe for ever.
_LAST_OUTPUT_S = 0.1
# Past this much that is yet to be handled, a server's output is left in its pipe, which makes the server wait.
_MAX_BACKLOG_BYTES = 2**16

# What `npx` and `uvx` need in order to work behind a proxy or a mirror, and a browser or Docker to find
# the user's session. Names are listed one by one, since the families also hold publishing tokens.
_INHERITED = frozenset(
    """
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT
    NPM_CONFIG_CACHE NPM_CONFIG_CAFILE NPM_CONFIG_OFFLINE NPM_CONFIG_PREFIX NPM_CONFIG_REGISTRY
    PIP_CACHE_DIR PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_INDEX_URL
    UV_CACHE_DIR UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL UV_NATIVE_TLS UV_OFFLINE
    UV_PYTHON_INSTALL_DIR UV_SYSTEM_CERTS UV_TOOL_DIR
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR XDG_STATE_HOME
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS DOCKER_CONTEXT DOCKER_HOST
    LANG LC_ALL LC_CTYPE TMPDIR TZ DO_NOT_TRACK
    """.split()
) | {CONFIGS_ABOVE}

# How long a server gets to leave after its input closes, and again after SIGTERM.
_GRACE_S = 1.5


@asynccontextmanager
async def stdio_transport(entry: ServerEntry, state: ConnectionState) -> AsyncIterator[tuple[Any, Any]]:
    environment = _child_environment(entry.env) | {TREE_MARK: secrets.token_hex(8)}
    process, pipes = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Pipes(state),
        _find_command(entry, environment.get("PATH")),
        *entry.args,
        env=environment,
        cwd=entry.cwd,
        start_new_session=True,
    )
    stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
    with closing(process), closing(pipes):
        async with watched(process.get_pid(), environment[TREE_MARK]):
            try:
                yield pipes, _Input(stdin, pipes.has_room, state)
            finally:
                has_left = pipes.has_hung_up
                with anyio.CancelScope(shield=True):
                    await _end_process_tree(process.get_pid(), stdin, pipes.exited)
                if has_left and (code := process.get_returncode()) is not None:
                    state.report(state.problem or f"it exited with code {code}")


def _find_command(entry: ServerEntry, search_path: str | None) -> str:
    if entry.cwd is not None and not entry.cwd.is_dir():
        raise FileNotFoundError(f'its "cwd", {entry.cwd}, is not a folder')
    command = entry.command or ""
    if "/" in command or "\\" in command:
        command = str((entry.cwd or Path.cwd()) / Path(command).expanduser())
    found = shutil.which(command, path=search_path)
    if found is None:
        fix = 'put its arguments in "args"' if " " in command else "install it, or give its full path"
        raise FileNotFoundError(f"the command {entry.command!r} was not found; {fix}")
    return found


class _Input(ObjectSendStream[SessionMessage]):
    def __init__(self, pipe: asyncio.WriteTransport, has_room: asyncio.Event, state: ConnectionState) -> None:
        self._pipe = pipe
        self._has_room = has_room
        self._state = state

    async def send(self, item: SessionMessage) -> None:
        # A request waits with its caller, and so is never sent if that gives up. Nobody waits for the rest.
        while isinstance(item.message, JSONRPCRequest) and not self._has_room.is_set():
            await self._has_room.wait()
        if self._pipe.is_closing():
            raise anyio.BrokenResourceError
        if self._pipe.get_write_buffer_size() > MAX_MESSAGE_BYTES:
            self._state.lose(NOT_READING)
            raise anyio.BrokenResourceError
        self._pipe.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        """The pipe is closed when the process is ended, once its descendants are known."""


class _Pipes(asyncio.SubprocessProtocol, ObjectReceiveStream[SessionMessage]):
    """What happens on a process's pipes, and the stream of its messages."""

    _process: asyncio.SubprocessTransport

    def __init__(self, state: ConnectionState) -> None:
        self.exited = asyncio.Event()
        self.has_hung_up = False
        self.has_room = asyncio.Event()
        """Whether the process keeps up with its input."""
        self.has_room.set()
        self._state = state
        self._splitter = LineSplitter()
        self._lines = deque[Line]()
        self._backlog_bytes = 0
        self._arrived = asyncio.Event()
        self._is_closed = False
        self._is_paused = False
        self._noise_lines = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pause_writing(self) -> None:
        self.has_room.clear()

    def resume_writing(self) -> None:
        self.has_room.set()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._state.on_stderr(data)
        elif not self._is_closed:
            for line in self._splitter.feed(data):
                self._lines.append(line)
                self._backlog_bytes += len(line.text) + 1
                self._arrived.set()
            if self._backlog_bytes > _MAX_BACKLOG_BYTES and not self.exited.is_set():
                self._set_paused(True)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 0:
            self.has_room.set()
        elif fd == 1:
            self._hang_up()

    def process_exited(self) -> None:
        self.exited.set()
        self._set_paused(False)
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_S, self._hang_up)

    async def receive(self) -> SessionMessage:
        while True:
            if self._lines:
                # Everybody else gets a turn between two lines of a flood.
                await asyncio.sleep(0)
            while not self._lines:
                if self._is_closed:
                    raise anyio.EndOfStream
                self._set_paused(False)
                self._arrived.clear()
                await self._arrived.wait()
            line = self._lines.popleft()
            self._backlog_bytes -= len(line.text) + 1
            if message := _parse(line):
                return SessionMessage(message)
            self._skip(line.text)

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._arrived.set()
        self.has_room.set()
        self._set_paused(False)

    def _hang_up(self) -> None:
        self.has_hung_up = True
        self.close()
        self._state.lose()

    def _set_paused(self, paused: bool) -> None:
        if paused != self._is_paused:
            self._is_paused = paused
            stdout = cast(asyncio.ReadTransport, self._process.get_pipe_transport(1))
            if not stdout.is_closing():
                stdout.pause_reading() if paused else stdout.resume_reading()

    def _skip(self, line: bytes) -> None:
        if line.strip() and self._noise_lines < _NOISE_LINES_LOGGED:
            self._noise_lines += 1
            log.warning("server %s printed a line that is not MCP: %r", self._state.server, line[:80])


def _parse(line: Line) -> JSONRPCMessage | None:
    if not line.is_too_large:
        with suppress(ValueError):
            # A `print` with no line end leaves its text in front of the next message.
            parsed = loads(line.text[max(line.text.find(b"{"), 0) :].decode(errors="replace").encode())
            if isinstance(parsed, dict) and "error" in parsed:
                # MCP lets an error leave out an id that could not be read.
                parsed.setdefault("id", None)
            return jsonrpc_message_adapter.validate_python(parsed, by_name=False)
    error = error_in_place_of(line)
    return jsonrpc_message_adapter.validate_python(error) if error else None


def _child_environment(own: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    environment = get_default_environment() | inherited
    # `toolbridge-tools` lies beside our Python, which is on no PATH when the environment is not activated.
    folders = (environment.get("PATH", os.defpath), os.path.dirname(sys.executable))  # noqa: PTH120
    return environment | {"PATH": os.pathsep.join(folders)} | dict(own)


async def _end_process_tree(pid: int, stdin: asyncio.BaseTransport, exited: asyncio.Event) -> None:
    """Close a server's input, then terminate and finally kill whatever is left of it."""
    family = []
    if not exited.is_set():
        # Browsers and the like leave the process group, and can be traced only while their parent lives.
        with suppress(psutil.Error):
            leader = psutil.Process(pid)
            family = [leader, *leader.children(recursive=True)]
    stdin.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(exited.wait(), _GRACE_S)
    _signal(pid, family, kill=False)
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_S):
            while any(map(_is_alive, family)):
                await asyncio.sleep(0.02)
    _signal(pid, family, kill=True)


def _signal(group: int, family: list[psutil.Process], *, kill: bool) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL if kill else signal.SIGTERM)
    for process in family:
        with suppress(psutil.Error):
            process.kill() if kill else process.terminate()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
