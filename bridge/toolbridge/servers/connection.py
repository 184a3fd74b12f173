"""One connection to a server, from the handshake until it is lost."""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError
from mcp.client.oauth import OAuthError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from toolbridge.config import ServerEntry
from toolbridge.core.json import Json
from toolbridge.servers.context import NO_CLIENT, RequestContext
from toolbridge.servers.cycles import bridges_behind
from toolbridge.servers.failures import request_failure
from toolbridge.servers.handshake import Greeting, envelope, greet
from toolbridge.servers.link import Approach, Link
from toolbridge.servers.pending import Flights, clocks_stopped, is_one_client
from toolbridge.servers.protocol import (
    FEATURES,
    LIST_CHANGED,
    LISTS,
    META_LOG_LEVEL,
    META_SUBSCRIPTION,
    METHOD_NOT_FOUND,
    NEW_REVISION,
    ROOTS_CHANGED,
    Listed,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
    object_at,
)
from toolbridge.servers.remote import http_transport, sse_transport
from toolbridge.servers.roots import KeptRoots
from toolbridge.servers.stdio import stdio_transport

log = logging.getLogger(__name__)

_TRANSPORTS = {"stdio": stdio_transport, "http": http_transport, "sse": sse_transport}
# An old server is told once what its client can do, and a shared one serves many. Sampling is left out because
# servers that have a model of their own to fall back on would then fail for chat requests.
_SHARED_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "roots": {}}
_MAX_PAGES = 10_000
_LISTEN_AGAIN_S = 2
# Calls in flight on a session that the server has forgotten each get their own refusal within this time.
_LAST_REPLIES_S = 2


class Connection:
    greeting: Greeting
    _rpc: JSONRPCDispatcher[Any]
    _tasks: TaskGroup

    def __init__(
        self,
        entry: ServerEntry,
        approach: Approach,
        link: Link,
        host: RequestContext | None,
        roots: KeptRoots,
        on_notice: Callable[[str, Json], None],
    ) -> None:
        """`host` is the bridge's only client, if it has just one. `on_notice` hears of prompts and resources."""
        self.link = link
        self.flights = Flights()
        self.list_is_fresh = asyncio.Event()
        self.bridges: set[str] = set()
        """If the server is a bridge itself: it, and those behind it."""
        self._entry = entry
        self._approach = approach
        self._host = host
        self._roots = roots
        self._on_notice = on_notice
        self._header_maps: dict[str, dict[tuple[str, ...], str]] = {}
        self._listen_numbers = itertools.count(1)
        self._acknowledgements: dict[str, Callable[[], None]] = {}
        self._subscriptions: dict[str, anyio.CancelScope] = {}

    async def run(self, on_tools: Callable[[list[Json]], None]) -> None:
        """Connect, and report the tools at first and on each change, until the connection is lost.

        The SDK needs the task that enters a transport to be the one that leaves it, so this is the owner's alone.
        """
        transport = _TRANSPORTS[self._approach.transport](self._entry, self.link)
        with anyio.fail_after(self._entry.start_timeout_s) as starting:
            async with transport as streams, anyio.create_task_group() as self._tasks:
                self._rpc = JSONRPCDispatcher(*streams)
                await self._tasks.start(self._rpc.run, self._on_request, self._on_log, self._on_notification)
                capabilities = self._host.capabilities if self._host else _SHARED_CAPABILITIES
                self.greeting = await greet(self._rpc, capabilities, probe=self._approach.probe)
                self._listen_for_changes()
                on_tools(await self._list_tools())
                starting.deadline = math.inf
                await self._follow_changes(on_tools)
                await self.flights.drain(_LAST_REPLIES_S)
                self._tasks.cancel_scope.cancel()

    @property
    def _is_open(self) -> bool:
        return not self.link.lost and not self._tasks.cancel_scope.cancel_called

    @property
    def is_new(self) -> bool:
        return self.greeting.revision == NEW_REVISION

    async def request(self, method: str, params: Json, requester: RequestContext, timeout_s: float) -> Json:
        """Raises `NotDelivered`, `OutcomeUnknown` or `RpcError`. If it is cancelled, the server is told."""
        try:
            with self.flights.track(requester, timeout_s) as flight:
                if requester.wants_progress:
                    params = _with_meta(params, {"progressToken": flight.number})
                return await self._send(method, params, requester)
        except TimeoutError:
            raise OutcomeUnknown(f"it timed out after {timeout_s:g} s and was cancelled") from None

    async def list_all(self, listed: Listed) -> list[Json]:
        """Every page of one of the server's lists."""
        items: list[Json] = []
        cursors: set[str] = set()
        params: Json = {}
        while len(cursors) < _MAX_PAGES:
            page = await self._send(LISTS[listed][1], params)
            if listed == "tools":
                self.bridges = bridges_behind(page)
            if isinstance(entries := page.get(listed), list):
                items += [entry for entry in entries if isinstance(entry, dict)]
            cursor = page.get("nextCursor")
            if not cursor or not isinstance(cursor, str) or cursor in cursors:
                break
            cursors.add(cursor)
            params = {"cursor": cursor}
        return items

    async def subscribe(self, uri: str) -> None:
        """Ask to hear when a resource changes."""
        if not self.is_new:
            await self._send("resources/subscribe", {"uri": uri})
        elif uri not in self._subscriptions:
            acknowledged = asyncio.Event()
            scope = self._subscriptions[uri] = anyio.CancelScope()

            async def listen() -> None:
                with scope:
                    await self._listen({"resourceSubscriptions": [uri]}, acknowledged.set)
                acknowledged.set()

            self._tasks.start_soon(listen)
            await acknowledged.wait()

    def unsubscribe(self, uri: str) -> None:
        if scope := self._subscriptions.pop(uri, None):
            scope.cancel()
        elif not self.is_new:
            self.in_background(lambda: self._send("resources/unsubscribe", {"uri": uri}))

    def roots_changed(self) -> None:
        if not self.is_new:
            options: CallOptions = {"headers": self._headers(ROOTS_CHANGED, {})}
            self.in_background(lambda: self._rpc.notify(ROOTS_CHANGED, None, options))

    def in_background(self, send: Callable[[], Any]) -> None:
        """Send something whose outcome nobody waits for."""

        async def quietly() -> None:
            with (
                suppress(RpcError, NotDelivered, OutcomeUnknown),
                anyio.move_on_after(self._entry.call_timeout_s),
            ):
                await send()

        if self._is_open:
            self._tasks.start_soon(quietly)

    async def _send(
        self,
        method: str,
        params: Json,
        requester: RequestContext | None = None,
        request_id: str | None = None,
    ) -> Json:
        if self.is_new:
            requester = requester or self._host or NO_CLIENT
            level = {META_LOG_LEVEL: requester.log_level} if requester.log_level else {}
            params = _with_meta(params, envelope(requester.capabilities) | level)
        options: CallOptions = {"request_id": request_id} if request_id else {}
        if self._entry.url:
            options["headers"] = self._headers(method, params)
        try:
            return await self._rpc.send_raw_request(method, params, options)
        except (MCPError, OAuthError) as error:
            raise request_failure(error, self.link) from None

    def _headers(self, method: str, params: Json) -> dict[str, str]:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.greeting.revision}
        if self.is_new:
            headers[inbound.MCP_METHOD_HEADER] = method
            if key := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
            if method == "tools/call":
                mirrored = self._header_maps.get(params["name"], {})
                headers |= inbound.mcp_param_headers(mirrored, params["arguments"])
        return headers

    async def _follow_changes(self, on_tools: Callable[[list[Json]], None]) -> None:
        while True:
            if not self.link.attention.is_set():
                self.list_is_fresh.set()
            await self.link.attention.wait()
            if self.link.lost:
                self.list_is_fresh.set()
                return
            self.link.attention.clear()
            try:
                with anyio.fail_after(self._entry.start_timeout_s):
                    on_tools(await self._list_tools())
            except (RpcError, NotDelivered, OutcomeUnknown, TimeoutError) as error:
                log.warning("server %s did not list its tools again: %r", self.link.server, error)

    async def _list_tools(self) -> list[Json]:
        try:
            tools = await self.list_all("tools")
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND and "tools" not in self.greeting.capabilities:
                return []
            raise
        if self.is_new and self._entry.url:
            self._header_maps = {
                str(tool.get("name")): inbound.x_mcp_header_map(tool.get("inputSchema"))
                for tool in tools
                if not inbound.find_invalid_x_mcp_header(tool.get("inputSchema"))
            }
        return tools

    def _listen_for_changes(self) -> None:
        """On the new revision a server says nothing of changes until it is asked to."""
        capabilities = self.greeting.capabilities
        changing = [feature for feature in FEATURES if object_at(capabilities, feature).get("listChanged")]
        times_opened = itertools.count()

        def catch_up() -> None:
            # A list may have changed while nobody was listening. At first only the tools have been fetched.
            is_first = next(times_opened) == 0
            for feature in changing:
                if feature == "tools" or not is_first:
                    self._on_notification(LIST_CHANGED[feature], None)

        if self.is_new and changing:
            wanted = {f"{feature}ListChanged": True for feature in changing}
            self._tasks.start_soon(self._listen, wanted, catch_up)

    async def _listen(self, wanted: Json, on_open: Callable[[], None]) -> None:
        while True:
            request_id = f"listen-{next(self._listen_numbers)}"
            self._acknowledgements[request_id] = on_open
            try:
                await self._send("subscriptions/listen", {"notifications": wanted}, request_id=request_id)
            except (RpcError, NotDelivered, OutcomeUnknown) as error:
                if isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND:
                    return
            finally:
                del self._acknowledgements[request_id]
            await asyncio.sleep(_LISTEN_AGAIN_S)

    def _on_notification(self, method: str, received: Mapping[str, Any] | None) -> bool:
        """Runs as each one is read, so that none is overtaken by a result. False leaves it to `_on_log`."""
        params = dict(received or {})
        match method:
            case "notifications/message":
                return False
            case "notifications/progress":
                if flight := self.flights.with_token(params.get("progressToken")):
                    flight.requester.notify(method, params)
            case "notifications/tools/list_changed":
                self.list_is_fresh.clear()
                self.link.attention.set()
            case "notifications/subscriptions/acknowledged":
                if on_open := self._acknowledgements.get(
                    str(object_at(params, "_meta").get(META_SUBSCRIPTION))
                ):
                    on_open()
            case "notifications/elicitation/complete" if self._host:
                self._host.notify(method, params)
            case _:
                self._on_notice(method, params)
        return True

    async def _on_log(self, _: object, method: str, params: Mapping[str, Any] | None) -> None:
        suspects = self.flights.suspects()
        if is_one_client(suspects):
            (suspects[-1].requester if suspects else self._host or NO_CLIENT).notify(
                method, dict(params or {})
            )

    async def _on_request(self, _: object, method: str, params: Mapping[str, Any] | None) -> Json:
        if method == "ping":
            return {}
        try:
            if method == "roots/list" and self._roots.covers(in_call=bool(self.flights.suspects())):
                return await self._roots.answer()
            askers = await self.flights.askers()
            with clocks_stopped(askers):
                requester = askers[-1].requester if askers else self._host or NO_CLIENT
                return await requester.answer(method, dict(params or {}))
        except RpcError as error:
            raise MCPError(error.code, error.message, error.data) from None


def _with_meta(params: Json, entries: Json) -> Json:
    return params | {"_meta": object_at(params, "_meta") | entries}
