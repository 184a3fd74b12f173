"""The endpoint on standard input and output, for one client, whose servers these then are."""

import asyncio
import logging
from contextlib import closing, suppress
from typing import Any

import anyio

from toolbridge.config import Config, load_config
from toolbridge.config.watching import watch_config
from toolbridge.config.workspace import needs_roots, take_roots
from toolbridge.core.caller import Caller
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, loads
from toolbridge.engine import Engine
from toolbridge.servers.link import MAX_MESSAGE_BYTES
from toolbridge.servers.protocol import (
    INVALID_REQUEST,
    META_REVISION,
    NEW_REVISION,
    PARSE_ERROR,
    ROOTS_CHANGED,
    UNSUPPORTED_REVISION,
    RpcError,
    object_at,
)
from toolbridge_server.mcp.endpoint import Endpoint
from toolbridge_server.mcp.exchange import ROOTS_WITHIN_S, ClientRequest, has_envelope
from toolbridge_server.mcp.pipes import Pipes
from toolbridge_server.mcp.revisions import relayed_capabilities
from toolbridge_server.mcp.session import Send, Session, error_reply, is_request

log = logging.getLogger(__name__)

# A script closes its output as soon as it has written its requests, and still wants the replies.
# It gets this long for the servers to start, and then this long for the replies.
_LAST_STARTS_S = 10
_LAST_REPLIES_S = 3


async def serve_stdio(config: Config) -> None:
    """Serve until the client closes its end."""
    with closing(Pipes(MAX_MESSAGE_BYTES)) as pipes:
        # The servers start with the client's first request, which says what to tell them that it can do.
        async with Engine.running(config.model_copy(update={"servers": {}, "broken_servers": {}})) as engine:
            with closing(_Client(engine, config, pipes.send)) as client:
                async for line in pipes.lines():
                    if line is None:
                        problem = f"The message is larger than {MAX_MESSAGE_BYTES // 2**20} MB."
                        pipes.send(error_reply(None, RpcError(INVALID_REQUEST, problem)))
                    else:
                        client.receive(line)
                await client.finish()


class _Host(ClientRequest):
    """The client as servers see it outside any call. On the new revision it cannot be reached there."""

    def can_answer(self, method: str, params: Json) -> bool:
        return not self.is_new and super().can_answer(method, params)

    def notify(self, method: str, params: Json) -> None:
        if not self.is_new:
            self.log_level = self.session.log_level
            super().notify(method, params)


class _Client:
    def __init__(self, engine: Engine, config: Config, send: Send) -> None:
        self._engine = engine
        self._config = config
        self._send = send
        self._endpoint = Endpoint(engine)
        self._session = Session(send)
        self._background: list[asyncio.Task[None]] = []
        self._awaited: set[asyncio.Task[None]] = set()
        self._greeted = asyncio.Event()
        self._has_servers = asyncio.Event()

    def receive(self, line: bytes) -> None:
        message: Any = None
        try:
            message = _parse(line)
            if is_request(message):
                self._start(message)
            else:
                self._hear(message)
        except RpcError as error:
            self._send(error_reply(message.get("id") if isinstance(message, dict) else None, error))

    async def finish(self) -> None:
        with anyio.move_on_after(_LAST_STARTS_S):
            while self._awaited and not self._engine.pool.settled:
                await asyncio.wait(self._awaited, timeout=0.1)
        if self._awaited:
            await asyncio.wait(self._awaited, timeout=_LAST_REPLIES_S)

    def close(self) -> None:
        self._session.close()
        for task in self._background:
            task.cancel()

    def _start(self, request: Json) -> None:
        if has_envelope(request) and (wanted := request["params"]["_meta"][META_REVISION]) != NEW_REVISION:
            details = {"supported": [NEW_REVISION], "requested": wanted}
            raise RpcError(UNSUPPORTED_REVISION, "Unsupported protocol version", details)
        exchange = ClientRequest(self._session, Caller(), request, self._send)
        # Created before the servers' own tasks, so that the reply to a handshake goes out first.
        task = self._session.start(exchange.id, self._answer(exchange))
        if exchange.method != "subscriptions/listen":
            self._awaited.add(task)
            task.add_done_callback(self._awaited.remove)
        if self._engine.pool.host is None and exchange.method != "ping":
            self._meet(request)

    async def _answer(self, exchange: ClientRequest) -> None:
        if exchange.method not in ("initialize", "ping"):
            await self._has_servers.wait()
        await self._endpoint.answer(exchange)

    def _meet(self, request: Json) -> None:
        host = self._engine.pool.host = _Host(self._session, Caller(), request, self._send)
        if not host.is_new:
            host.capabilities = relayed_capabilities(object_at(host.params, "capabilities"))
        if self._config.path and needs_roots() and host.can_answer("roots/list", {}):
            self._session.servers_to_come = [*self._config.servers, *self._config.broken_servers]
            self._background.append(asyncio.create_task(self._start_in_first_root(host)))
        else:
            self._start_servers()

    async def _start_in_first_root(self, host: _Host) -> None:
        roots = None
        with suppress(RpcError, TimeoutError):
            async with asyncio.timeout(ROOTS_WITHIN_S):
                await self._greeted.wait()
                roots = await host.ask("roots/list", {})
        take_roots(roots)
        try:
            self._config = load_config(self._config.path, tools_only=True)
        except ConfigError as error:
            log.error("keeping the last good config: %s", error)
        self._start_servers()

    def _start_servers(self) -> None:
        self._engine.reload(self._config)
        self._has_servers.set()
        if self._config.path:
            watching = watch_config(self._config.path, self._engine.reload, tools_only=True)
            self._background.append(asyncio.create_task(watching))

    def _hear(self, message: Json) -> None:
        method = message.get("method")
        if method == ROOTS_CHANGED:
            for server in self._engine.pool.servers.values():
                server.roots_changed()
            self._session.hear(message)
        elif method == "notifications/initialized" and not self._greeted.is_set():
            self._greeted.set()
            self._background.append(
                asyncio.create_task(self._endpoint.announce_changes(self._session, Caller()))
            )
        else:
            self._session.hear(message)


def _parse(line: bytes) -> Any:
    try:
        return loads(line.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"The message is not valid JSON: {error}.") from None
