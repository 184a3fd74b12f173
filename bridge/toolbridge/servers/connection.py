"""One connection to a server: how it is opened, and its messages until it is lost."""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError
from mcp.client.oauth import OAuthError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from toolbridge.config import ServerEntry
from toolbridge.core.json import Json, object_at
from toolbridge.servers.channel import Channel
from toolbridge.servers.context import NO_CLIENT, CachedRoots, RequestContext
from toolbridge.servers.cycles import bridges_behind
from toolbridge.servers.handshake import InitializeResult, negotiate, request_meta
from toolbridge.servers.listing import ChangeFollower, read_pages
from toolbridge.servers.pending import PendingRequests, timeouts_paused
from toolbridge.servers.protocol import (
    FEATURES,
    LIST_CHANGED,
    LISTS,
    META_LOG_LEVEL,
    META_SUBSCRIPTION,
    METHOD_NOT_FOUND,
    NEW_REVISION,
    NOT_READING,
    ROOTS_CHANGED,
    Feature,
    Listed,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
)
from toolbridge.servers.remote import http_transport, sse_transport
from toolbridge.servers.stdio import stdio_transport
from toolbridge.servers.transport import ConnectionState, request_failure

log = logging.getLogger(__name__)

_CHANGED_LIST = {method: feature for feature, method in LIST_CHANGED.items()}
_TRANSPORTS = {"stdio": stdio_transport, "http": http_transport, "sse": sse_transport}
# An old server is told once what its client can do, and a shared one serves many. Sampling is left out because
# servers that have a model of their own to fall back on would then fail for chat requests.
_SHARED_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "roots": {}}
# A process that is silent for this long after a call was given up is asked whether it still reads.
_SILENCE_S = 2
_LEAST_PATIENCE_S = 5
# A cancelled call is taken to go on for as long as a call may take, and for at least this long.
_LINGERING_S = 60
_LISTEN_AGAIN_S = 2
# Calls in flight on a session that the server has forgotten each get their own refusal within this time.
_LAST_REPLIES_S = 2


class ConnectStrategy(NamedTuple):
    """One way to open a connection."""

    transport: Literal["stdio", "http", "sse"]
    probe: bool
    """Whether to try the new revision first. The attempt makes some old servers exit."""


def connect_strategies(entry: ServerEntry) -> list[ConnectStrategy]:
    """The ways to connect, in the order to try."""
    ways = (
        [ConnectStrategy("stdio", True), ConnectStrategy("stdio", False)]
        if entry.command
        else [ConnectStrategy("http", True), ConnectStrategy("http", False), ConnectStrategy("sse", False)]
    )
    return [
        way
        for way in ways
        if entry.type in (None, way.transport) and not (way.probe and entry.revision == "old")
    ]


class Connection:
    """One process or HTTP session of an MCP server. It is never reopened: its `Server` makes a new one."""

    initialize_result: InitializeResult
    _rpc: JSONRPCDispatcher[Any]
    _channel: Channel
    _tasks: TaskGroup

    def __init__(
        self,
        entry: ServerEntry,
        strategy: ConnectStrategy,
        state: ConnectionState,
        host: RequestContext | None,
        roots: CachedRoots,
        forward_notification: Callable[[str, Json], None],
    ) -> None:
        """`host` is the bridge's only client, if it has just one.

        Notifications about prompts and resources go to `forward_notification`.
        """
        self._state = state
        self._pending = PendingRequests(max(entry.call_timeout_s, _LINGERING_S))
        self._changes = {feature: ChangeFollower() for feature in FEATURES}
        self._is_being_checked = False
        self._excluded: set[str] = set()
        self.bridges: set[str] = set()
        """If the server is a bridge itself: it, and those behind it."""
        self._entry = entry
        self._strategy = strategy
        self._host = host
        self._roots = roots
        self._forward_notification = forward_notification
        self._header_maps: dict[str, dict[tuple[str, ...], str]] = {}
        self._listen_numbers = itertools.count(1)
        self._acknowledgements: dict[str, Callable[[], None]] = {}
        self._subscriptions: dict[str, anyio.CancelScope] = {}

    async def run(self, on_tools: Callable[[list[Json]], None]) -> None:
        """Connect, and report the tools at first and on each change, until the connection is lost.

        The task that enters an SDK transport must also leave it, so only the server's own task calls this.
        """
        transport = _TRANSPORTS[self._strategy.transport](self._entry, self._state)
        with anyio.fail_after(self._entry.start_timeout_s) as starting:
            async with transport as streams, anyio.create_task_group() as self._tasks:
                self._channel = Channel(*streams, self._pending)
                self._rpc = JSONRPCDispatcher(*self._channel.streams)
                await self._tasks.start(self._rpc.run, self._on_request, self._on_log, self._on_notification)
                capabilities = self._host.capabilities if self._host else _SHARED_CAPABILITIES
                self.initialize_result = await negotiate(self._rpc, capabilities, probe=self._strategy.probe)
                self._listen_for_changes()
                on_tools(await self._list_tools())
                starting.deadline = math.inf
                await self._follow_changes(on_tools)
                await self._pending.drain(_LAST_REPLIES_S)
                self._tasks.cancel_scope.cancel()

    @property
    def _is_open(self) -> bool:
        return not self._state.lost and not self._tasks.cancel_scope.cancel_called

    @property
    def _is_stateless(self) -> bool:
        """Whether the server speaks the new revision, which has no sessions."""
        return self.initialize_result.revision == NEW_REVISION

    @property
    def is_lost(self) -> bool:
        return self._state.lost

    def close(self, reason: str) -> None:
        self._state.lose(reason)

    async def drain(self) -> None:
        """Wait for the pending requests to end."""
        await self._pending.drain(self._entry.call_timeout_s)

    async def wait_for_fresh_tools(self) -> None:
        """If the server has announced a change of its tools, wait a moment for the new list."""
        await self._changes["tools"].wait_fresh()

    async def request(self, method: str, params: Json, context: RequestContext, timeout_s: float) -> Json:
        """Raises `NotDelivered`, `OutcomeUnknown` or `RpcError`. If it is cancelled, the server is told."""
        try:
            with self._pending.track(context, timeout_s) as request:
                if context.wants_progress:
                    params = _with_meta(params, {"progressToken": request.number})
                result = await self._send(method, params, context)
                request.note_result(result)
                return result
        except TimeoutError:
            self._suspect_deafness()
            raise OutcomeUnknown(f"it timed out after {timeout_s:g} s and was cancelled") from None
        except asyncio.CancelledError:
            self._suspect_deafness()
            raise

    async def list_all(self, listed: Listed) -> list[Json]:
        """Every page of one of the server's lists."""

        async def fetch(params: Json) -> Json:
            page = await self._send(LISTS[listed][1], params)
            if listed == "tools":
                self.bridges = bridges_behind(page)
            return page

        return await read_pages(self._state.server, listed, fetch)

    async def subscribe(self, uri: str) -> None:
        """Ask to hear when a resource changes."""
        if not self._is_stateless:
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
        elif not self._is_stateless:
            self.in_background(lambda: self._send("resources/unsubscribe", {"uri": uri}))

    def roots_changed(self) -> None:
        if not self._is_stateless:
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
        context: RequestContext | None = None,
        request_id: str | None = None,
    ) -> Json:
        if self._is_stateless:
            context = context or self._host or NO_CLIENT
            level = {META_LOG_LEVEL: context.log_level} if context.log_level else {}
            params = _with_meta(params, request_meta(context.capabilities) | level)
        options: CallOptions = {"request_id": request_id} if request_id else {}
        if self._entry.url:
            options["headers"] = self._headers(method, params)
        try:
            return await self._rpc.send_raw_request(method, params, options)
        except (MCPError, OAuthError) as error:
            if isinstance(error, SessionNotFoundError):
                self._state.lose()
            raise request_failure(error, self._state) from None

    def _headers(self, method: str, params: Json) -> dict[str, str]:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.initialize_result.revision}
        if self._is_stateless:
            headers[inbound.MCP_METHOD_HEADER] = method
            if key := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
            if method == "tools/call":
                mirrored = self._header_maps.get(params["name"], {})
                headers |= inbound.mcp_param_headers(mirrored, params["arguments"])
        return headers

    def _suspect_deafness(self) -> None:
        if self._entry.command and self._is_open and not self._is_being_checked:
            self._is_being_checked = True
            self._tasks.start_soon(self._close_if_deaf)

    async def _close_if_deaf(self) -> None:
        """A process that hangs would otherwise fail every later call, for every caller."""
        replies = self._channel.replies
        await asyncio.sleep(_SILENCE_S)
        if self._channel.replies == replies:
            patience_s = max(self._entry.call_timeout_s, _LEAST_PATIENCE_S)
            # The new revision has no `ping`, and some old servers ignore it.
            with suppress(RpcError, NotDelivered, OutcomeUnknown), anyio.move_on_after(patience_s) as waiting:
                await self._send("tools/list", {})
            is_silent = waiting.cancelled_caught and self._channel.replies == replies
            if is_silent and not self._pending.waits_for_user:
                self._state.lose(NOT_READING)
        self._is_being_checked = False

    async def _follow_changes(self, on_tools: Callable[[list[Json]], None]) -> None:
        """Until the connection is lost."""

        async def refresh(feature: Feature) -> None:
            if feature != "tools":
                self._forward_notification(LIST_CHANGED[feature], {})
                return
            try:
                with anyio.fail_after(self._entry.start_timeout_s):
                    on_tools(await self._list_tools())
            except (RpcError, NotDelivered, OutcomeUnknown, TimeoutError) as error:
                log.warning("server %s did not list its tools again: %.500r", self._state.server, error)

        async with anyio.create_task_group() as following:
            for feature, follower in self._changes.items():
                following.start_soon(follower.run, partial(refresh, feature))
            await self._state.wait_lost()
            following.cancel_scope.cancel()

    async def _list_tools(self) -> list[Json]:
        try:
            tools = await self.list_all("tools")
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND and "tools" not in self.initialize_result.capabilities:
                return []
            raise
        return self._take_header_maps(tools) if self._is_stateless and self._entry.url else tools

    def _take_header_maps(self, tools: list[Json]) -> list[Json]:
        """Note which arguments go in headers too. Returns the tools that say so validly, as MCP demands."""
        valid, excluded = [], set()
        for tool in tools:
            if fault := inbound.find_invalid_x_mcp_header(tool.get("inputSchema")):
                excluded.add(name := str(tool.get("name"))[:200])
                if name not in self._excluded:
                    log.warning("tool %r of server %s is left out: %.200s", name, self._state.server, fault)
            else:
                valid.append(tool)
        self._excluded = excluded
        self._header_maps = {
            str(tool.get("name")): inbound.x_mcp_header_map(tool.get("inputSchema")) for tool in valid
        }
        return valid

    def _listen_for_changes(self) -> None:
        """On the new revision a server says nothing of changes until it is asked to."""
        capabilities = self.initialize_result.capabilities
        changing = [feature for feature in FEATURES if object_at(capabilities, feature).get("listChanged")]
        times_opened = itertools.count()

        def catch_up() -> None:
            # A list may have changed while nobody was listening. At first only the tools have been fetched.
            is_first = next(times_opened) == 0
            for feature in changing:
                if feature == "tools" or not is_first:
                    self._changes[feature].announce()

        if self._is_stateless and changing:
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
        """Runs as each notification is read, so that no result overtakes it. False leaves it to `_on_log`."""
        params = dict(received or {})
        match method:
            case "notifications/message":
                return False
            case "notifications/progress":
                if request := self._pending.with_token(params.get("progressToken")):
                    request.context.notify(method, params)
            case _ if method in _CHANGED_LIST:
                self._changes[_CHANGED_LIST[method]].announce()
            case "notifications/subscriptions/acknowledged":
                if on_open := self._acknowledgements.get(
                    str(object_at(params, "_meta").get(META_SUBSCRIPTION))
                ):
                    on_open()
            case "notifications/elicitation/complete" if self._host:
                self._host.notify(method, params)
            case _:
                self._forward_notification(method, params)
        return True

    async def _on_log(self, _: object, method: str, params: Mapping[str, Any] | None) -> None:
        # A host is the only client that there is, so it is also told what belongs to no call.
        if reader := self._pending.log_reader() or self._host:
            reader.notify(method, dict(params or {}))

    async def _on_request(self, _: object, method: str, params: Mapping[str, Any] | None) -> Json:
        if method == "ping":
            return {}
        try:
            if method == "roots/list" and self._roots.covers(in_call=bool(self._pending.candidates())):
                return await self._roots.answer()
            origins = await self._pending.origins(is_private=method != "roots/list")
            with timeouts_paused(origins):
                context = origins[-1].context if origins else self._host or NO_CLIENT
                return await context.answer(method, dict(params or {}))
        except RpcError as error:
            raise MCPError(error.code, error.message, error.data) from None


def _with_meta(params: Json, entries: Json) -> Json:
    return params | {"_meta": object_at(params, "_meta") | entries}
