"""MCP over a child process's pipes.

The SDK's own transport hides the process, and so leaves its children behind when it exits first.
"""

import asyncio
import logging
import math
import re
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, cast

import anyio
from anyio.abc import ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from toolbridge.config import ServerEntry
from toolbridge.core.json import loads
from toolbridge.servers.link import MAX_MESSAGE_BYTES, Link
from toolbridge.servers.processes import MARK, child_environment, end_process_tree, watched

log = logging.getLogger(__name__)

_STDERR_KEPT = 8192
_NOISE_LINES_LOGGED = 5
# After the process exits, its last output is still on its way; a child of its own may hold the pipe for ever.
_LAST_OUTPUT_S = 0.1
# The id of a message that cannot be parsed comes before or after all that is nested in it.
_ID_FIRST = re.compile(rb'\s*\{[^{[]*?"id"\s*:\s*(\d{1,18})\b')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d{1,18})\b[^{}[\]]*\}\s*$')
_IS_REQUEST = re.compile(rb'\s*\{[^{[]*?"method"')


@asynccontextmanager
async def stdio_transport(entry: ServerEntry, link: Link) -> AsyncIterator[tuple[Any, Any]]:
    environment = child_environment(entry.env) | {MARK: secrets.token_hex(8)}
    process, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Output(link),
        _find_command(entry, environment.get("PATH")),
        *entry.args,
        env=environment,
        cwd=entry.cwd,
        start_new_session=True,
    )
    stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
    with closing(process), closing(output.messages):
        async with watched(process.get_pid(), environment[MARK]):
            try:
                yield output.messages, _Input(stdin)
            finally:
                has_left = output.has_hung_up
                with anyio.CancelScope(shield=True):
                    await end_process_tree(process.get_pid(), stdin, output.exited)
                output.close()
                if has_left and (code := process.get_returncode()) is not None:
                    link.trouble = link.trouble or f"it exited with code {code}"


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
    def __init__(self, link: Link) -> None:
        self._link = link
        self._line = bytearray()
        self._noise_lines = 0
        self._sender, self.messages = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self.exited = asyncio.Event()
        self.has_hung_up = False

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._link.stderr += data
            del self._link.stderr[:-_STDERR_KEPT]
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._line += end
            line, self._line = self._line, bytearray()
            self._deliver(line)
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._link.trouble = f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB"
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
        self._link.lose()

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
            log.warning("server %s printed a line that is not MCP: %r", self._link.server, bytes(line[:80]))
