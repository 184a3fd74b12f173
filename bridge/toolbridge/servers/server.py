"""One configured server, kept alive by one owner task."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal, TypeVar

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError
from mcp.shared.exceptions import SessionNotFoundError

from toolbridge.config import ServerEntry
from toolbridge.servers import raw
from toolbridge.servers.connection import Approach, Connection, approaches
from toolbridge.servers.link import Link
from toolbridge.wire import Json, digest

log = logging.getLogger(__name__)

T = TypeVar("T")

# The pause before each restart in a row. A successful call, or a long enough life, starts it afresh.
_BACK_OFF_S = (0, 0.25, 1, 2, 4, 8, 15, 30)
_STABLE_AFTER_S = 30
# A call sits out a pause up to this long. Beyond it, the call fails at once.
_SHORT_PAUSE_S = 1
_LIST_REFRESH_S = 2


class NotDelivered(Exception):
    """The request never reached the server."""


class OutcomeUnknown(Exception):
    """The request was sent, and the server crashed or timed out before it answered."""


class Server:
    def __init__(
        self,
        name: str,
        entry: ServerEntry,
        on_change: Callable[[], None],
        forwarded: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.entry = entry
        self.state: Literal["starting", "ready", "down"] = "starting"
        self.problem: str | None = None
        self.tools: list[Json] | None = None
        """The last list, which outlasts a crash so that conversations keep their tools."""
        self.tools_digest = ""
        self.settled = asyncio.Event()
        """Set once the first start has succeeded or failed."""
        self.created = time.monotonic()
        self.stderr = bytearray()
        self._on_change = on_change
        self._forwarded = forwarded or {}
        self._approaches = approaches(entry)
        self._connection: Connection | None = None
        self._failures = 0
        self._restart_at = 0.0
        self._wanted = asyncio.Event()
        self._state_changed = asyncio.Event()
        self._lifetime = anyio.CancelScope()
        self._owner = asyncio.create_task(self._own(), name=f"server {name}")

    async def call_tool(self, tool: str, arguments: Json) -> Json:
        """The server's result, as it sent it."""
        result = await self.request(lambda client: raw.call_tool(client, tool, arguments))
        if self._connection and not self._connection.list_is_fresh.is_set():
            # The call changed the list, and the model's next round should know.
            with anyio.move_on_after(_LIST_REFRESH_S):
                await self._connection.list_is_fresh.wait()
        return result

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Make one request. Raises `NotDelivered`, `OutcomeUnknown`, or the server's own `MCPError`."""
        try:
            return await self._request_once(send)
        except SessionNotFoundError:
            # The server refused it unread, so even a write is safe to send again.
            try:
                return await self._request_once(send)
            except SessionNotFoundError:
                raise NotDelivered("it keeps forgetting its sessions") from None

    def stderr_tail(self) -> str:
        """The end of what the server's processes have printed, with the entry's secrets masked."""
        return self._without_secrets(self.stderr.decode(errors="replace"))

    async def restart(self) -> None:
        """End the connection, or the pause before the next one, and wait until a new start succeeds or fails."""
        if self._connection:
            self._connection.link.trouble = "it was restarted on request"
            self._connection.link.lose()
        self._failures = 0
        self._wanted.set()
        for states in (("starting",), ("ready", "down")):
            while self.state not in states and not self._owner.done():
                await self._state_changed.wait()

    async def stop(self, *, drain: bool = False) -> None:
        if drain and self._connection:
            await self._connection.drain(self.entry.call_timeout_s)
        self._lifetime.cancel()
        await asyncio.wait([self._owner])

    async def _request_once(self, send: Callable[[Client], Awaitable[T]]) -> T:
        connection = await self._connected()
        try:
            # Cancelling the request makes the SDK tell the server.
            with connection.in_use() as client, anyio.fail_after(self.entry.call_timeout_s):
                result = await send(client)
        except TimeoutError:
            raise OutcomeUnknown(
                f"it timed out after {self.entry.call_timeout_s:g} s and was cancelled"
            ) from None
        except SessionNotFoundError:
            connection.link.lose()
            raise
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise NotDelivered("it cannot be reached") from None
            raise OutcomeUnknown(connection.link.trouble or "it crashed or lost its connection") from None
        except MCPError as error:
            if error.message == "Server returned an error response" and connection.link.trouble:
                raise MCPError(error.code, connection.link.trouble) from None
            raise
        self._failures = 0
        return result

    async def _connected(self) -> Connection:
        tried = False
        while self._connection is None or self._connection.link.lost:
            if self.state == "down":
                pause = self._restart_at - time.monotonic()
                # Trying a remote server costs nothing here, and it may be back at any moment.
                if tried or self._owner.done() or (self.entry.command and pause > _SHORT_PAUSE_S):
                    raise NotDelivered(f"it is down, and will be tried again in {max(pause, 1):.0f} s")
                if self.entry.url:
                    self._wanted.set()
            tried = tried or self.state == "starting"
            await self._state_changed.wait()
        return self._connection

    async def _own(self) -> None:
        with self._lifetime:
            while True:
                began = time.monotonic()
                problem = await self._connect_and_serve()
                if self._connection and time.monotonic() - began > _STABLE_AFTER_S:
                    self._failures = 0
                # A server that never came up is unlikely to do so a moment later.
                self._failures = max(self._failures, 0 if self._connection else 2)
                pause = _BACK_OFF_S[min(self._failures, len(_BACK_OFF_S) - 1)]
                self._failures += 1
                self._restart_at = time.monotonic() + pause
                self._go_down(problem)
                self._wanted.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), pause)
                self._enter("starting")
        self._connection = None
        self._enter("down")

    async def _connect_and_serve(self) -> str:
        """Serve one connection to its end, and say what ended it or kept it from starting."""
        problems = []
        for approach in list(self._approaches):
            link = Link(self.stderr)
            try:
                await self._serve(approach, link)
            except Exception as error:
                cause = _root_cause(error)
                problems.append(link.trouble or self._describe(cause))
                if self._connection or isinstance(cause, OSError):
                    break
            else:
                return link.trouble or "the connection was lost"
        return problems[-1] if self._connection else problems[0]

    async def _serve(self, approach: Approach, link: Link) -> None:
        connection = Connection(self.name, self.entry, approach, self._forwarded, link)

        def on_tools(tools: list[Json]) -> None:
            if (listed := digest(tools)) != self.tools_digest:
                self.tools, self.tools_digest = tools, listed
                self._on_change()
            if self._connection is not connection:
                self._connection, self.problem = connection, None
                self._approaches.sort(key=lambda way: way != approach)
                log.info(
                    "server %s is up with %d tools (MCP %s)",
                    self.name,
                    len(tools),
                    connection.client.protocol_version,
                )
                self._enter("ready")

        await connection.run(on_tools)

    def _describe(self, cause: BaseException) -> str:
        if isinstance(cause, TimeoutError):
            return f'it did not start within {self.entry.start_timeout_s:g} s; raise "start_timeout_s" if it is slow'
        if isinstance(cause, httpx2.HTTPStatusError):
            # Its own message quotes the URL, which may hold a secret.
            return f"it answered HTTP {cause.response.status_code}"
        if isinstance(cause, httpx2.RequestError) or isinstance(cause.__cause__, httpx2.RequestError):
            return f"it cannot be reached ({cause.__cause__ or cause})"
        return str(cause) or type(cause).__name__

    def _go_down(self, problem: str) -> None:
        if problem != self.problem:
            last_words = self.stderr_tail()[-500:].strip()
            ending = f"; it last printed {last_words!r}" if last_words else ""
            log.warning("server %s is down: %s%s", self.name, self._without_secrets(problem), ending)
        self._connection, self.problem = None, problem
        self._enter("down")

    def _without_secrets(self, text: str) -> str:
        for value in (*self.entry.env.values(), *self.entry.headers.values(), *self._forwarded.values()):
            # Shorter values are switches and numbers, which would blank out ordinary words.
            if len(value) >= 8:
                text = text.replace(value, "***")
        return text

    def _enter(self, state: Literal["starting", "ready", "down"]) -> None:
        self.state = state
        changed, self._state_changed = self._state_changed, asyncio.Event()
        changed.set()
        if state != "starting" and not self.settled.is_set():
            self.settled.set()
            self._on_change()


def _root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
