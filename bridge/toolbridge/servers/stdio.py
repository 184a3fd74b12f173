"""MCP over a child process's pipes: what the process inherits, its messages, and how it and its children are ended.

The SDK's own transport hides the process, and so leaves its children behind when it exits first.
"""

import asyncio
import logging
import math
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, cast

import anyio
import psutil
from anyio.abc import ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from toolbridge.config import ServerEntry
from toolbridge.core.json import loads
from toolbridge.servers.cycles import CONFIGS_ABOVE
from toolbridge.servers.protocol import MAX_MESSAGE_BYTES
from toolbridge.servers.transport import ConnectionState

log = logging.getLogger(__name__)

_NOISE_LINES_LOGGED = 5
# After the process exits, its last output is still on its way; a child of its own may hold the pipe for ever.
_LAST_OUTPUT_S = 0.1
# The id of a message that cannot be parsed comes before or after all that is nested in it.
_ID_FIRST = re.compile(rb'\s*\{[^{[]*?"id"\s*:\s*(\d{1,18})\b')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d{1,18})\b[^{}[\]]*\}\s*$')
_IS_REQUEST = re.compile(rb'\s*\{[^{[]*?"method"')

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

_TREE_MARK = "TOOLBRIDGE_PROCESS_TREE"
"""A server's descendants inherit this variable. On Linux it finds those that left its group and lost their parent."""
_WATCHDOG = """
read _ || { kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"; }
for path in $(grep -lzxF "$1" /proc/[0-9]*/environ); do path=${path#/proc/}; kill -s KILL "${path%/*}"; done
"""


@asynccontextmanager
async def stdio_transport(entry: ServerEntry, state: ConnectionState) -> AsyncIterator[tuple[Any, Any]]:
    environment = _child_environment(entry.env) | {_TREE_MARK: secrets.token_hex(8)}
    process, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Output(state),
        _find_command(entry, environment.get("PATH")),
        *entry.args,
        env=environment,
        cwd=entry.cwd,
        start_new_session=True,
    )
    stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
    with closing(process), closing(output.messages):
        async with _watchdog(process.get_pid(), environment[_TREE_MARK]):
            try:
                yield output.messages, _Input(stdin)
            finally:
                has_left = output.has_hung_up
                with anyio.CancelScope(shield=True):
                    await _end_process_tree(process.get_pid(), stdin, output.exited)
                output.close()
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
    def __init__(self, pipe: asyncio.WriteTransport) -> None:
        self._pipe = pipe

    async def send(self, item: SessionMessage) -> None:
        if self._pipe.is_closing():
            raise anyio.BrokenResourceError
        self._pipe.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        """The pipe is closed when the process is ended, once its descendants are known."""


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, state: ConnectionState) -> None:
        self._state = state
        self._line = bytearray()
        self._noise_lines = 0
        self._sender, self.messages = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self.exited = asyncio.Event()
        self.has_hung_up = False

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._state.on_stderr(data)
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._line += end
            line, self._line = self._line, bytearray()
            self._deliver(line)
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._state.report(f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB")
            self._hang_up()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._hang_up()

    def process_exited(self) -> None:
        self.exited.set()
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_S, self._hang_up)

    def close(self) -> None:
        self._sender.close()

    def _hang_up(self) -> None:
        self.has_hung_up = True
        self.close()
        self._state.lose()

    def _deliver(self, line: bytearray) -> None:
        try:
            # A `print` with no line end leaves its text in front of the next message.
            parsed = loads(line[max(line.find(b"{"), 0) :].decode(errors="replace").encode())
            message = jsonrpc_message_adapter.validate_python(parsed, by_name=False)
        except ValueError:
            reply = _ID_FIRST.match(line) or _ID_LAST.search(line[-80:])
            if not reply or b'"jsonrpc"' not in line or _IS_REQUEST.match(line):
                self._skip(line)
                return
            # Its caller would otherwise wait for the whole time-out.
            error = ErrorData(code=PARSE_ERROR, message="the reply was not valid MCP")
            message = JSONRPCError(jsonrpc="2.0", id=int(reply[1]), error=error)
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._sender.send_nowait(SessionMessage(message))

    def _skip(self, line: bytearray) -> None:
        if line.strip() and self._noise_lines < _NOISE_LINES_LOGGED:
            self._noise_lines += 1
            log.warning("server %s printed a line that is not MCP: %r", self._state.server, bytes(line[:80]))


def _child_environment(own: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    environment = get_default_environment() | inherited
    # `toolbridge-tools` lies beside our Python, which is on no PATH when the environment is not activated.
    folders = (environment.get("PATH", os.defpath), os.path.dirname(sys.executable))  # noqa: PTH120
    return environment | {"PATH": os.pathsep.join(folders)} | dict(own)


@asynccontextmanager
async def _watchdog(group: int, mark: str) -> AsyncIterator[None]:
    """Keep a shell waiting on a pipe from us, which clears up after a server even if we are killed outright."""
    if sys.platform == "win32":
        yield
        return
    quiet = subprocess.DEVNULL
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(group), f"{_TREE_MARK}={mark}"],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True), suppress(subprocess.TimeoutExpired):
            await anyio.to_thread.run_sync(watchdog.communicate, b"ended\n", _GRACE_S)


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
