"""One configured server, kept alive by a task that connects, serves, backs off and connects again.

One that is not used for its `idle_timeout_s` stops, keeps its lists, and starts again for the next request.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Literal

import anyio
import anyio.lowlevel

from toolbridge.config import ServerEntry
from toolbridge.config.secret_sources import sounds_like_refusal
from toolbridge.core.json import Json, object_at
from toolbridge.servers.back_off import BackOff
from toolbridge.servers.broadcast import Broadcast
from toolbridge.servers.context import NO_CLIENT, CachedRoots, RequestContext, resolve_input_required
from toolbridge.servers.cycles import CycleDetected
from toolbridge.servers.idling import IdleTimer
from toolbridge.servers.inventory import Inventory, Snapshot
from toolbridge.servers.per_user import NO_USER, NOBODY, filled_in, make_folders
from toolbridge.servers.protocol import (
    LIST_CHANGED,
    LISTS,
    Feature,
    Listed,
    LoginRequired,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
    SessionForgotten,
)
from toolbridge.servers.redaction import Redaction, StderrTail

if TYPE_CHECKING:
    import httpx2

    from toolbridge.servers.connection import Connection, ConnectStrategy

log = logging.getLogger(__name__)

State = Literal["idle", "starting", "ready", "down"]

# A call sits out a pause up to this long. Beyond it, the call fails at once.
_SHORT_PAUSE_S = 1
_LIST_LIFE_S = 24 * 3600
# A lazy server that was started only to learn its lists has no state to lose, and stops after this long.
_UNUSED_S = 10
# One slow server may hold up the merged prompts or resources for this long.
_LIST_WAIT_S = 5
_CALLERS_IDLE_S = 600
# A `per_user` server's shared process only fetches the list that users start with, and takes no calls.
_LISTER_IDLE_S = 1
# These settings change only how the tools are shown.
_PRESENTATION = {"prefix", "include_tools", "exclude_tools", "tool_descriptions"}


@dataclass(frozen=True)
class Tenant:
    """What makes a copy of a server one caller's. Such a copy starts for a request, and is dropped when idle."""

    known: Snapshot | None
    """Its lists until it has started."""
    user_id: str | None = None
    login: Callable[[ServerEntry], Awaitable["httpx2.Auth | None"]] | None = None
    on_idle: Callable[[], None] = lambda: None


class Server:
    """An MCP server as the rest of the bridge sees it: its state, what it offers, and requests to it."""

    def __init__(
        self,
        name: str,
        entry: ServerEntry,
        on_change: Callable[[Feature], None],
        *,
        host: RequestContext | None = None,
        forwarded: Mapping[str, str] | None = None,
        roots: Sequence[Json] | None = None,
        tenant: Tenant | None = None,
    ) -> None:
        """`host` is the bridge's only client, if it has just one.

        `forwarded` holds a caller's headers. Giving it, even empty, makes this a private copy, which `roots` and
        `tenant` need.
        """
        self.name = name
        self.entry = entry
        self.state: State = "starting"
        self.problem: str | None = None
        self.undelivered: str | None = None
        """Why the latest request did not get there. A remote server with no session has no connection to lose."""
        is_shared = forwarded is None
        self._is_lazy = (
            is_shared and not entry.per_user and (bool(host) if entry.lazy is None else entry.lazy)
        )
        # Saved lists are used for a lazy server, and for an IDE that lists at once. Otherwise a list means it is up.
        self.inventory = Inventory(
            entry,
            load=is_shared and bool(entry.lazy or host) and not entry.per_user,
            save=is_shared and not entry.per_user,
            known=tenant.known if tenant else None,
        )
        self.settled = asyncio.Event()
        """Set once the first start has succeeded, failed or been put off."""
        self.created = time.monotonic()
        self._stderr = StderrTail()
        self._has_had_requests = False
        self._roots = CachedRoots(host, roots)
        self._on_change = on_change
        self._host = host
        self._forwarded = forwarded or {}
        self._redaction = Redaction(entry, self._forwarded)
        self._strategies: list[ConnectStrategy] = []
        """The one that last worked comes first."""
        self._connection: Connection | None = None
        self._subscribers: dict[str, set[Callable[[], None]]] = {}
        self._back_off = BackOff()
        self._wanted = asyncio.Event()
        """Set to end an idle spell or a pause between starts."""
        self._state_changed = Broadcast()
        self._lifetime = anyio.CancelScope()
        self._awake = anyio.CancelScope()
        """Is cancelled when the server goes idle, and `_lifetime` when it is stopped for good."""
        self._tenant = tenant
        self._only_lists = entry.per_user and not (tenant and tenant.user_id)
        self._missing_login: LoginRequired | None = None
        self._was_refused = False
        unused_s = min(_UNUSED_S, entry.idle_timeout_s or _UNUSED_S)
        self._idle = IdleTimer(unused_s if self._is_lazy else self._idle_timeout_s(), self._go_idle)
        self._next_refresh: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        if tenant or (self.inventory.is_remembered and self._is_lazy):
            self.state = "idle"
            self.settled.set()
            self._refresh_in(_LIST_LIFE_S - self.inventory.age_s)
        else:
            self._wake()

    @classmethod
    def showing(cls, name: str, entry: ServerEntry, snapshot: Snapshot) -> "Server":
        """One that is only there to show these lists. It costs no task."""
        return cls(name, entry, lambda _: None, forwarded={}, tenant=Tenant(snapshot))

    def keep_alive(self) -> None:
        """Count its idle time from now."""
        self._idle.restart()

    def expect_call(self) -> None:
        """Start it if it is idle, since a model has just found one of its tools."""
        if self._is_lazy:
            self._idle.set_timeout(self._idle_timeout_s())
            if self.state == "idle":
                self._wake()

    def adopt(self, entry: ServerEntry) -> bool:
        """Take up a new entry, if it differs only in how the tools are shown, which needs no restart."""
        if entry != self.entry.model_copy(update={field: getattr(entry, field) for field in _PRESENTATION}):
            return False
        self.entry = entry
        self.inventory.apply_entry(entry)
        return True

    @property
    def tools(self) -> list[Json] | None:
        return self.inventory.tools

    @property
    def is_awaited(self) -> bool:
        """Whether it is still starting, with no list of tools known."""
        return self.tools is None and not self.settled.is_set()

    @property
    def bridges(self) -> set[str]:
        return self._connection.bridges if self._connection else set()

    def offers(self, capability: str) -> bool:
        return capability in self.inventory.capabilities

    async def call_tool(self, tool: str, arguments: Json, context: RequestContext = NO_CLIENT) -> Json:
        result = await self.request("tools/call", {"name": tool, "arguments": arguments}, context)
        if result.get("isError") in ("true", 1):
            # Lenient clients take these for true, and a failure must not pass for a success.
            result["isError"] = True
        if result.get("isError"):
            result = self._redaction.for_callers.mask_within(result)
            await self._renew_secrets_if_refused(result)
        if self._connection:
            # The call may have changed the list, and the model's next round should know.
            await self._connection.wait_for_fresh_tools()
        return result

    async def request(self, method: str, params: Json, context: RequestContext = NO_CLIENT) -> Json:
        """The server's result, as it sent it. Raises `NotDelivered`, `OutcomeUnknown` or `RpcError`."""
        if self._only_lists:
            raise NotDelivered(NO_USER)
        self._has_had_requests = True
        self.expect_call()
        try:
            with self._idle.in_use():
                return await resolve_input_required(partial(self._deliver, method, context), params, context)
        except RpcError as error:
            error.message, error.data = self._redaction.for_callers.mask_within([error.message, error.data])
            error.args = (error.message,)
            await self._renew_secrets_if_refused(error.message)
            raise
        except (NotDelivered, OutcomeUnknown) as error:
            error.args = (self._redaction.for_callers.mask(str(error)),)
            raise

    def known(self, listed: Listed) -> list[Json]:
        return self.inventory.lists.get(listed, [])

    async def fetch(self, listed: Listed) -> None:
        """Bring what is `known` of the prompts or resources up to date, unless that would mean a wait."""
        if self.state == "down" or (
            self.state != "ready" and (self._tenant or listed in self.inventory.lists)
        ):
            return
        # A client that has to go without is then told when the server is up.
        self.inventory.mark_wanted(listed)
        with (
            suppress(RpcError, NotDelivered, OutcomeUnknown),
            anyio.move_on_after(_LIST_WAIT_S),
            self._idle.in_use(),
        ):
            self.inventory.set_list(listed, await (await self.wait_connected()).list_all(listed))
            if self._tenant:
                self._on_change("tools")

    async def fetch_all(self) -> None:
        """`fetch` each list that it offers. Clients ask for them as they connect, which would start a lazy server."""
        offered = (each for each, (feature, _) in LISTS.items() if each != "tools" and self.offers(feature))
        await asyncio.gather(*map(self.fetch, offered))
        # A list that it declares and then refuses is saved too, as empty.
        self.inventory.save()

    async def subscribe(self, uri: str, on_update: Callable[[], None]) -> Callable[[], None]:
        """Call `on_update` whenever a resource changes, across restarts, until the returned function is called."""
        if object_at(self.inventory.capabilities, "resources").get("subscribe"):
            with anyio.move_on_after(_LIST_WAIT_S):
                await (await self.wait_connected()).subscribe(uri)
        self._subscribers.setdefault(uri, set()).add(on_update)
        return partial(self._unsubscribe, uri, on_update)

    @property
    def caches_roots(self) -> bool:
        """Whether it asks for roots once and goes by that answer in later calls."""
        return self._roots.are_wanted

    @property
    def has_own_roots(self) -> bool:
        return bool(self._roots.given)

    def set_roots(self, roots: Sequence[Json]) -> None:
        if self._roots.give(roots):
            self.roots_changed()

    def roots_changed(self) -> None:
        if self._connection:
            if self._roots.are_wanted:
                self._roots.expect_question()
            self._connection.roots_changed()

    def without_secrets(self, text: str) -> str:
        return self._redaction.for_operators.mask(text)

    def stderr_tail(self) -> str:
        """The end of what the server's processes have printed, with the entry's secrets masked."""
        return self._stderr.masked(self._redaction.for_operators)

    async def wait_connected(self) -> "Connection":
        """Start the server if it is idle. Raises `NotDelivered` if it is down."""
        with self._idle.in_use():
            return await self._connected()

    async def _connected(self) -> "Connection":
        tried = False
        while self._connection is None or self._connection.is_lost:
            if tried and self._tenant and self._missing_login and self.state == "down":
                raise LoginRequired(str(self._missing_login), self._missing_login.challenge)
            if tried and self._only_lists and self.state == "idle":
                raise NotDelivered(NO_USER)
            if self.state == "down":
                pause = self._back_off.seconds_left
                # Trying a remote server costs nothing here, and it may be back at any moment.
                if tried or self._has_stopped or (self.entry.command and pause > _SHORT_PAUSE_S):
                    raise NotDelivered(
                        f"it is down, and will be tried again in {max(pause, 1):.0f} s: {self.problem}"
                    )
            if self.state == "idle" or (self.state == "down" and self.entry.url):
                self._wake()
            tried = tried or self.state == "starting"
            await self._state_changed.wait()
        return self._connection

    async def restart(self) -> None:
        """End the connection, or the pause before the next one, and wait until a new start succeeds or fails."""
        if self._connection:
            self._connection.close("it was restarted on request")
        self._back_off.reset()
        self._wake()
        for states in (("starting",), ("ready", "down", "idle")):
            while self.state not in states and not self._has_stopped:
                await self._state_changed.wait()

    async def stop(self, *, drain: bool = False) -> None:
        if drain and self._connection:
            await self._connection.drain()
        self._idle.cancel()
        if self._next_refresh:
            self._next_refresh.cancel()
        self._lifetime.cancel()
        await asyncio.wait([self._wake()])

    @property
    def _has_stopped(self) -> bool:
        return self._task is not None and self._task.done()

    def _wake(self) -> asyncio.Task[None]:
        """Ask the server's task for a connection. It is made on first need, outside the request that has the need."""
        self._wanted.set()
        self._task = self._task or asyncio.create_task(
            self._supervise(), name=f"server {self.name}", context=contextvars.Context()
        )
        return self._task

    def _idle_timeout_s(self) -> float | None:
        if self._tenant:
            return self.entry.idle_timeout_s or _CALLERS_IDLE_S
        return _LISTER_IDLE_S if self._only_lists and self.entry.command else self.entry.idle_timeout_s

    async def _deliver(self, method: str, context: RequestContext, params: Json) -> Json:
        with suppress(SessionForgotten):
            return await self._request_once(method, params, context)
        return await self._request_once(method, params, context)

    async def _request_once(self, method: str, params: Json, context: RequestContext) -> Json:
        connection = await self._connected()
        await self._roots.wait_taken_up()
        self.undelivered = None
        try:
            result = await connection.request(method, params, context, self.entry.call_timeout_s)
        except NotDelivered as reason:
            self.undelivered = self.without_secrets(str(reason))
            raise
        self._back_off.reset()
        return result

    def _unsubscribe(self, uri: str, on_update: Callable[[], None]) -> None:
        self._subscribers[uri].remove(on_update)
        if not self._subscribers[uri]:
            del self._subscribers[uri]
            self._idle.restart()
            if self._connection:
                self._connection.unsubscribe(uri)

    async def _supervise(self) -> None:
        with self._lifetime:
            while True:
                await anyio.lowlevel.checkpoint_if_cancelled()
                if self.state == "idle":
                    await self._wanted.wait()
                    self._enter("starting")
                with anyio.CancelScope() as self._awake:
                    await self._keep_connected()
        self._connection, self.problem = None, "it was stopped"
        self._enter("down")

    async def _keep_connected(self) -> None:
        while True:
            began = time.monotonic()
            problem = await self._connect_and_serve()
            if self._awake.cancel_called:
                return
            if self._only_lists and self._was_refused:
                # It works as it should: only a user's credential gets a list.
                self._connection, self.problem = None, NO_USER
                self._wanted.clear()
                self._enter("idle")
                return
            self._back_off.begin(came_up=bool(self._connection), lived_s=time.monotonic() - began)
            self._go_down(self.without_secrets(problem))
            self._wanted.clear()
            await self._renew_secrets_if_refused((problem, self._stderr.unmasked[-500:]))
            # Thousands of callers' connections would otherwise all keep knocking at a server that is down.
            waits_for_request = self._tenant and self.entry.url and not self._subscribers
            with anyio.move_on_after(None if waits_for_request else self._back_off.seconds_left):
                await self._wanted.wait()
            self._enter("starting")

    def _go_idle(self) -> None:
        if self._tenant and not self._subscribers:
            self._tenant.on_idle()
        if self._tenant or self._subscribers or self.state != "ready":
            return
        log.info("server %s is not in use, and stops until it is", self.name)
        self._connection = None
        self._wanted.clear()
        self._enter("idle")
        self._awake.cancel()
        self._refresh_in(_LIST_LIFE_S)

    def _refresh_in(self, seconds: float) -> None:
        if self._next_refresh:
            self._next_refresh.cancel()
        if self._is_lazy:
            self._next_refresh = asyncio.get_running_loop().call_later(seconds, self._wake)

    async def _renew_secrets_if_refused(self, error: object) -> None:
        """If one has changed, a server with the new value replaces this one."""
        if self.entry.secrets and sounds_like_refusal(str(error)):
            for secret in self.entry.secrets:
                await secret.renew()

    async def _connect_and_serve(self) -> str:
        """Serve one connection to its end, and say what ended it or kept it from starting."""
        # The SDK takes most of a second to import, in which `toolbridge stdio` can greet its client and list.
        await asyncio.to_thread(import_module, "toolbridge.servers.connection")
        from toolbridge.servers.connection import Connection, connect_strategies
        from toolbridge.servers.transport import ConnectionState, describe_failure, missing_login, root_cause

        headers = {header.lower(): value for header, value in self.entry.headers.items()}
        entry = self.entry.model_copy(update={"headers": headers | dict(self._forwarded)})
        if entry.per_user:
            user = (self._tenant and self._tenant.user_id) or NOBODY
            make_folders(entry, user)
            entry = filled_in(entry, user)
        problems = []
        self._missing_login, self._was_refused = None, False
        self._strategies = self._strategies or connect_strategies(entry)
        for strategy in list(self._strategies):
            state = ConnectionState(
                self.name, self._stderr.append, self._tenant.login if self._tenant else None
            )
            connection = Connection(entry, strategy, state, self._host, self._roots, self._on_notification)
            try:
                await connection.run(partial(self._on_tools, connection, strategy))
            except Exception as error:
                cause = root_cause(error)
                problems.append(describe_failure(cause, entry, state))
                self._missing_login = missing_login(cause, state)
                self._was_refused |= state.was_refused
                if isinstance(cause, CycleDetected):
                    self.inventory.clear()
                    return problems[-1]
                if self._connection or state.is_conclusive or self._missing_login:
                    return problems[-1]
                if isinstance(cause, OSError):
                    break
            else:
                return state.problem or "the connection was lost"
        return problems[0]

    def _on_tools(self, connection: "Connection", strategy: "ConnectStrategy", tools: list[Json]) -> None:
        if self._awake.cancel_called:
            return
        before, initialize_result = self.inventory.tools_digest, connection.initialize_result
        self.inventory.set_tools(tools, initialize_result.capabilities, initialize_result.instructions)
        if self.inventory.tools_digest != before or connection.bridges or self._tenant:
            self._on_change("tools")
        if self._connection is connection:
            return
        self._connection, self.problem, self.undelivered = connection, None, None
        self._strategies.sort(key=lambda way: way != strategy)
        log.log(
            logging.DEBUG if self._tenant else logging.INFO,
            "server %s is up with %s (MCP %s)",
            self.name,
            "1 tool" if (count := len(self.tools or ())) == 1 else f"{count} tools",
            initialize_result.revision,
        )
        for uri in self._subscribers:
            connection.in_background(partial(connection.subscribe, uri))
        if self._is_lazy or self._tenant or self.entry.is_per_caller:
            connection.in_background(self.fetch_all)
        for feature in {LISTS[listed][0] for listed in self.inventory.lists if listed != "tools"}:
            self._on_notification(LIST_CHANGED[feature], {})
        self._idle.restart()
        self._enter("ready")

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/resources/updated":
            for on_update in list(self._subscribers.get(str(params.get("uri")), ())):
                on_update()
        for feature, announcement in LIST_CHANGED.items():
            if method == announcement:
                self.inventory.count_change(feature)
                self._on_change(feature)

    def _go_down(self, problem: str) -> None:
        # A user who has yet to sign in is no outage.
        if problem != self.problem and not (self._tenant and self._missing_login):
            # A crash often prints the arguments of a call, which are not for the log.
            last_output = "" if self._has_had_requests else self.stderr_tail()[-500:].strip()
            ending = f"; it last printed {last_output!r}" if last_output else ""
            log.warning("server %s is down: %s%s", self.name, problem, ending)
        was_bridge = bool(self.bridges)
        self._connection, self.problem = None, problem
        self._enter("down")
        if was_bridge:
            self._on_change("tools")

    def _enter(self, state: State) -> None:
        self.state = state
        self._state_changed.notify_all()
        if state != "starting" and not self.settled.is_set():
            self.settled.set()
            self._on_change("tools")
