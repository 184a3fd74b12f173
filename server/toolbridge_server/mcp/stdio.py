"""The endpoint on standard input and output. There is one client, so servers may reach it outside any call."""

import asyncio
import logging
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import anyio

from toolbridge.config import Config
from toolbridge.config.watching import load_again, watch_config
from toolbridge.config.workspace import needs_roots, workspace_in
from toolbridge.core.caller import Caller
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dumps, loads, object_at
from toolbridge.engine import Engine
from toolbridge.servers.cycles import with_lineage
from toolbridge.servers.protocol import (
    INVALID_REQUEST,
    MAX_MESSAGE_BYTES,
    META_REVISION,
    NEW_REVISION,
    PARSE_ERROR,
    ROOTS_CHANGED,
    UNSUPPORTED_REVISION,
    RpcError,
)
from toolbridge_server.mcp.backlog import has_room
from toolbridge_server.mcp.endpoint import Endpoint
from toolbridge_server.mcp.request import ClientRequest, has_envelope
from toolbridge_server.mcp.revisions import relayed_capabilities
from toolbridge_server.mcp.session import ROOTS_WITHIN_S, Send, Session, error_reply, is_request

log = logging.getLogger(__name__)

# A script closes its output as soon as it has written its requests, and still wants the replies.
# It gets this long for the servers to start, and then this long for the replies.
_LAST_STARTS_S = 10
_LAST_REPLIES_S = 3
_FLUSH_S = 2

Alongside = Callable[[Engine], Coroutine[Any, Any, None]]


async def serve_stdio(config: Config, alongside: Alongside) -> None:
    """Serve until the client closes its end. `alongside` runs from when the engine has its servers."""
    with closing(_Pipes(MAX_MESSAGE_BYTES)) as pipes:
        # The servers start with the client's first request, which says what to tell them that it can do.
        async with Engine.running(config.model_copy(update={"servers": {}, "broken_servers": {}})) as engine:
            with closing(_Client(engine, config, pipes.send, alongside)) as client:
                async for line in pipes.lines():
                    if line is None:
                        problem = f"The message is larger than {MAX_MESSAGE_BYTES // 2**20} MB."
                        pipes.send(error_reply(None, RpcError(INVALID_REQUEST, problem)))
                    else:
                        client.receive(line)
                await client.finish()


class _Host(ClientRequest):
    """The client as servers see it outside any call. On the new revision it cannot be reached there."""

    def __init__(self, session: Session, message: Json, send: Send) -> None:
        super().__init__(session, Caller(), message, send)
        if not self.is_new:
            self.capabilities = relayed_capabilities(object_at(self.params, "capabilities"))

    def can_answer(self, method: str, params: Json) -> bool:
        return not self.is_new and super().can_answer(method, params)

    def notify(self, method: str, params: Json) -> None:
        if not self.is_new:
            self.log_level = self.session.log_level
            super().notify(method, params)


class _Client:
    """Handles the client's messages, and starts the servers once it is known what the client can do."""

    def __init__(self, engine: Engine, config: Config, send: Send, alongside: Alongside) -> None:
        self._alongside = alongside
        self._engine = engine
        self._config = config
        self._send = send
        self._endpoint = Endpoint(engine)
        self._session = Session(send)
        self._background: list[asyncio.Task[None]] = []
        self._awaited: set[asyncio.Task[None]] = set()
        self._initialized = asyncio.Event()
        self._has_servers = asyncio.Event()

    def receive(self, line: bytes) -> None:
        message: Any = None
        try:
            message = _parse(line)
            if is_request(message):
                self._start(message)
            else:
                self._receive_other(message)
        except RpcError as error:
            self._send(error_reply(message.get("id") if isinstance(message, dict) else None, error))

    async def finish(self) -> None:
        with anyio.move_on_after(_LAST_STARTS_S):
            while self._awaited and not self._engine.servers_settled:
                await asyncio.wait(self._awaited, timeout=0.1)
        if self._awaited:
            await asyncio.wait(self._awaited, timeout=_LAST_REPLIES_S)

    def close(self) -> None:
        self._session.close()
        for task in self._background:
            task.cancel()

    def _start(self, message: Json) -> None:
        if has_envelope(message) and (wanted := message["params"]["_meta"][META_REVISION]) != NEW_REVISION:
            details = {"supported": [NEW_REVISION], "requested": wanted}
            raise RpcError(UNSUPPORTED_REVISION, "Unsupported protocol version", details)
        request = ClientRequest(self._session, Caller(), message, self._send)
        # Created before the servers' own tasks, so that the reply to a handshake goes out first.
        task = self._session.start(request.id, self._answer(request))
        if request.method != "subscriptions/listen":
            self._awaited.add(task)
            task.add_done_callback(self._awaited.remove)
        if self._engine.host is None and request.method != "ping":
            self._adopt_host(message)

    async def _answer(self, request: ClientRequest) -> None:
        if request.method not in ("initialize", "ping"):
            await self._has_servers.wait()
        await self._endpoint.answer(request)

    def _adopt_host(self, message: Json) -> None:
        host = _Host(self._session, message, self._send)
        self._engine.serve_only(host)
        if self._config.path and needs_roots() and host.can_answer("roots/list", {}):
            self._session.expect_servers([*self._config.servers, *self._config.broken_servers])
            self._background.append(asyncio.create_task(self._start_in_first_root(host, self._config.path)))
        else:
            self._start_servers()

    async def _start_in_first_root(self, host: _Host, path: Path) -> None:
        roots = None
        with suppress(RpcError, TimeoutError):
            async with asyncio.timeout(ROOTS_WITHIN_S):
                await self._initialized.wait()
                roots = await host.ask("roots/list", {})
        workspace = workspace_in(roots)
        try:
            self._config = await load_again(
                path, self._config.secret_sources, tools_only=True, workspace=workspace
            )
        except ConfigError as error:
            log.error("keeping the last good config: %s", error)
        self._start_servers(workspace)

    def _reload(self, config: Config) -> None:
        self._engine.reload(with_lineage(config))

    def _start_servers(self, workspace: Path | None = None) -> None:
        self._reload(self._config)
        self._has_servers.set()
        self._background.append(asyncio.create_task(self._alongside(self._engine)))
        if self._config.path:
            watching = watch_config(
                self._config.path,
                self._reload,
                self._config.secret_sources,
                tools_only=True,
                workspace=workspace,
            )
            self._background.append(asyncio.create_task(watching))

    def _receive_other(self, message: Json) -> None:
        method = message.get("method")
        if method == ROOTS_CHANGED:
            for server in self._engine.servers.values():
                server.roots_changed()
            self._session.receive(message)
        elif method == "notifications/initialized" and not self._initialized.is_set():
            self._initialized.set()
            self._background.append(
                asyncio.create_task(self._endpoint.announce_changes(self._session, Caller()))
            )
        else:
            self._session.receive(message)


def _parse(line: bytes) -> Any:
    try:
        return loads(line.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"The message is not valid JSON: {error}.") from None


class _Pipes:
    """Lines of JSON on standard input and output. Threads do the I/O, which suits pipes, files and consoles alike."""

    def __init__(self, max_line_bytes: int) -> None:
        self._max_line_bytes = max_line_bytes
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        # Whatever else is printed, by any library, must not be taken for protocol.
        os.dup2(2, 1)
        self._loop = asyncio.get_running_loop()
        self._lines = asyncio.Queue[bytes | None]()
        self._outgoing = queue.SimpleQueue[bytes | None]()
        # Each is changed by one thread only.
        self._queued_bytes = self._written_bytes = 0
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    async def lines(self) -> AsyncIterator[bytes | None]:
        """Each line that is not blank, or `None` for one that is too long."""
        while (line := await self._lines.get()) != b"":
            if line is None or not line.isspace():
                yield line

    def send(self, message: Json) -> None:
        if has_room(message, self._queued_bytes - self._written_bytes):
            line = dumps(message) + b"\n"
            self._queued_bytes += len(line)
            self._outgoing.put(line)

    def close(self) -> None:
        self._outgoing.put(None)
        self._writer.join(_FLUSH_S)

    def _read(self) -> None:
        with suppress(OSError):
            while line := self._input.readline(self._max_line_bytes + 1):
                if len(line) <= self._max_line_bytes:
                    self._deliver(line)
                    continue
                self._deliver(None)
                while line and not line.endswith(b"\n"):
                    line = self._input.readline(self._max_line_bytes)
        self._deliver(b"")

    def _write(self) -> None:
        try:
            with self._output:
                while line := self._outgoing.get():
                    self._output.write(line)
                    self._output.flush()
                    self._written_bytes += len(line)
        except OSError:
            self._deliver(b"")

    def _deliver(self, line: bytes | None) -> None:
        # The loop is closed if the bridge was stopped by a signal.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
