"""All the configured servers, and the catalogue that they add up to."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
from cachetools import TTLCache

from toolbridge.config import ServerEntry
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest
from toolbridge.core.tools import Catalogue
from toolbridge.servers.broadcast import Broadcast
from toolbridge.servers.catalogues import Catalogues
from toolbridge.servers.context import RequestContext
from toolbridge.servers.own_lists import ListHolders, OwnLists
from toolbridge.servers.per_user import user_id
from toolbridge.servers.protocol import Feature, NotDelivered
from toolbridge.servers.server import Server, Tenant
from toolbridge.store import Store

if TYPE_CHECKING:
    import httpx2

    from toolbridge.servers.sign_in import SignIns

# A conversation keeps the tools that it starts with, so its first request gives servers a moment to start:
# this long after the first one is up, and the longer time if none is.
_STRAGGLER_WAIT_S = 2
_FIRST_SERVER_WAIT_S = 10
# An MCP client can be told of a late server, but many do not listen, and they give up on a list after 10 to 30 s.
_LIST_STRAGGLER_WAIT_S = 8
_LIST_FIRST_SERVER_WAIT_S = 25
# Servers that are still arriving mean a busy machine rather than a stuck server, so each prolongs the wait.
_LIST_NEXT_SERVER_WAIT_S = 4
_ACTIVE_FOR_S = 600
_MAX_COPIES_FOR_ROOTS = 32


class ServerPool:
    """Starts and stops the configured servers, merges their tools, and picks the server for a caller's request.

    Most are shared. A caller gets a private copy where its user, key, forwarded headers or roots must be kept apart.
    """

    def __init__(self, on_change: Callable[[], None], store: Store | None = None) -> None:
        """A pool that serves callers needs the `store`, for their own lists and tokens."""
        self.servers: dict[str, Server] = {}
        self.host: RequestContext | None = None
        """The bridge's only client, if it has just one. Servers that start from now on are its own."""
        self.version = 0
        """Goes up whenever a list may have changed, and with every config."""
        self._on_change = on_change
        self._changed = Broadcast()
        self._wait_until = 0.0
        self._last_arrival = 0.0
        self._private: OrderedDict[tuple[str, str | None, str], Server] = OrderedDict()
        """Servers that belong to one key or set of roots, by name, key and roots, least recently used first."""
        self._callers_copies: dict[str, OrderedDict[str, Server]] = {}
        """Those that belong to one caller, for each server, in the same order."""
        self._store = store
        self._holders = ListHolders()
        self._own_lists = WeakValueDictionary[str, OwnLists]()
        self._active: TTLCache[str, OwnLists] = TTLCache(maxsize=math.inf, ttl=_ACTIVE_FOR_S)
        self._catalogues = Catalogues()
        self._retiring: dict[Server, asyncio.Task[None]] = {}

    def apply(self, entries: Mapping[str, ServerEntry]) -> None:
        """Start, restart and stop servers to match `entries`. An unchanged entry keeps its process."""
        before, self.servers = self.servers, {}
        for name, entry in entries.items():
            if name in before and before[name].adopt(entry):
                self.servers[name] = before.pop(name)
            else:
                self.servers[name] = Server(name, entry, self._server_changed, host=self.host)
                self._wait_until = time.monotonic() + _FIRST_SERVER_WAIT_S
        for owner, server in list(self._private.items()):
            if server.name in before or not server.adopt(entries[server.name]):
                self._retire(self._private.pop(owner))
        for name, copies in self._callers_copies.items():
            for caller, server in list(copies.items()):
                if name in before or name not in entries or not server.adopt(entries[name]):
                    self._retire(copies.pop(caller))
        self._holders.apply(entries)
        for server in before.values():
            self._retire(server)
        self._server_changed("tools")

    def keep_keys(self, keys: Collection[str]) -> None:
        """Stop the `per_key` copies of every other key. By default they never go idle."""
        for name, key, roots in list(self._private):
            if key is not None and key not in keys:
                self._retire(self._private.pop((name, key, roots)))

    @property
    def settled(self) -> bool:
        """Whether every server has come up or been given up on."""
        return all(server.settled.is_set() for server in self.servers.values())

    @property
    def forwarded_headers(self) -> set[str]:
        return {header for server in self.servers.values() for header in server.entry.forward_headers}

    async def wait_settled(self) -> None:
        """Wait until the servers have `settled`."""
        while not self.settled:
            await self._changed.wait()

    async def wait_briefly(self) -> None:
        """Give servers that have only just been started a moment to list their tools."""
        while not self.settled and (left := self._wait_until - time.monotonic()) > 0:
            with anyio.move_on_after(left):
                await self._changed.wait()

    async def wait_listed(self, caller: Caller) -> None:
        """Wait, within an MCP client's patience, for the servers of which no list is known."""
        while True:
            servers = self.listing_for(caller)
            began = max((server.created for server in servers if server.is_awaited), default=-math.inf)
            deadline = began + _LIST_FIRST_SERVER_WAIT_S
            if any(server.tools for server in servers):
                patience = max(began + _LIST_STRAGGLER_WAIT_S, self._last_arrival + _LIST_NEXT_SERVER_WAIT_S)
                deadline = min(deadline, patience)
            if (left := deadline - time.monotonic()) <= 0:
                return
            with anyio.move_on_after(left):
                await self._changed.wait()

    async def next_change(self) -> None:
        """Wait until the config, a server's state at start, or one of its lists may have changed."""
        await self._changed.wait()

    def announce_change(self) -> None:
        """Make every view look again, since the lists, or what may be used of them, have changed."""
        self.version += 1
        self._changed.notify_all()

    def catalogue(self, caller: Caller) -> Catalogue:
        """The catalogue, with each server's list as `caller`'s own credentials see it."""
        catalogue = self._catalogues.of(self.listing_for(caller))
        if own := self.own_lists(caller):
            own.catalogue = catalogue
        return catalogue

    def own_lists(self, caller: Caller) -> OwnLists | None:
        """Those of a caller who may have any. They stay in memory while somebody holds them, and a while longer."""
        if not self._holders.places or not (caller.identity.is_person or caller.credentials.forwarded):
            return None
        scope = _scope(caller)
        if (own := self._own_lists.get(scope)) is None:
            assert self._store
            owner = caller.identity.user if caller.identity.is_person else None
            own = self._own_lists[scope] = OwnLists(
                self._store, self._holders, scope, owner, self.announce_change
            )
        self._active[scope] = own
        return own

    def is_own(self, name: str, caller: Caller) -> bool:
        """Whether `caller` reaches this server by a connection of their own, which has its own lists."""
        entry = self.servers[name].entry
        return caller.identity.is_person if entry.per_user else bool(_forwarded(entry, caller))

    @cached_property
    def sign_ins(self) -> "SignIns":
        from toolbridge.servers.sign_in import SignIns

        assert self._store
        return SignIns(self._store)

    async def connect_own(self, name: str, caller: Caller) -> None:
        """Fetch and store the caller's own lists of a server. Raises `NotDelivered`."""
        if name not in self.servers:
            raise NotDelivered("it has been removed")
        await self.connect(self.server_for(name, caller), caller)
        if own := self.own_lists(caller):
            await own.wait_saved()

    async def connect(self, server: Server, caller: Caller) -> None:
        """Wait until `server` is up, and `caller` sees its live list. Raises `NotDelivered`."""
        copies = self._callers_copies.get(server.name, OrderedDict())
        if server.state in ("idle", "down") and len(copies) > server.entry.max_callers:
            running = [owner for owner, copy in copies.items() if copy.state in ("starting", "ready")]
            for owner in running[: max(len(running) + 1 - server.entry.max_callers, 0)]:
                self._retire(copies.pop(owner))
        await server.wait_connected()
        is_current = server.name in self.servers and server.entry is self.servers[server.name].entry
        if is_current and self.is_own(server.name, caller) and (own := self.own_lists(caller)):
            own.note(server)

    def is_starting(self, caller: Caller) -> bool:
        return not all(server.settled.is_set() for server in self.listing_for(caller))

    def may_yet_list(self, tool_name: str, caller: Caller) -> list[Server]:
        """The servers that have not come up, and that a tool which is in no list could belong to."""
        unlisted = (server for server in self.listing_for(caller) if server.tools is None)
        return [each for each in unlisted if tool_name.startswith(f"{each.name}__") or not each.entry.prefix]

    def server_for(self, name: str, caller: Caller, roots: Sequence[Json] | None = None) -> Server:
        """The server, shared or private, that takes `caller`'s calls. Raises `KeyError` for a server that is gone."""
        server = self.servers[name]
        key = caller.identity.key if server.entry.per_key else None
        # A token has no key, so to a `per_key` server each of the issuer's users is one.
        if self.is_own(name, caller) or (server.entry.per_key and caller.identity.issuer):
            copy = partial(self._callers_copy, name, caller)
            server = copy()
        else:
            copy = partial(self._private_copy, name, key)
            server = server if key is None else copy()
        if roots and server.caches_roots and self.host is None:
            # Given to a shared server, one client's folders would be open to all the others.
            return copy(roots)
        return server

    async def server_for_call(self, name: str, caller: Caller, context: RequestContext) -> Server:
        """`server_for`, after asking for the client's roots if the server caches roots and cannot ask itself."""
        server, method = self.server_for(name, caller), "roots/list"
        if not context.can_answer(method, {}) or (self.host and self.host.can_answer(method, {})):
            return server
        await server.wait_connected()
        # Without a session, a client's lists and subscriptions could not follow its calls to a copy.
        would_split_client = server.offers("resources") and not (self.host or context.has_session)
        if not server.caches_roots or would_split_client:
            return server
        roots = await context.roots()
        if self.host and roots:
            server.set_roots(roots)
        return self.server_for(name, caller, roots) if name in self.servers else server

    async def close(self) -> None:
        servers = [*self.servers.values(), *self._private.values(), *self._retiring]
        servers += (copy for copies in self._callers_copies.values() for copy in copies.values())
        self._on_change = lambda: None
        await asyncio.gather(*(server.stop() for server in servers), *self._retiring.values())
        await asyncio.gather(*(own.wait_saved() for own in list(self._own_lists.values())))

    def listing_for(self, caller: Caller) -> list[Server]:
        """The servers whose lists `caller` sees."""
        own = self.own_lists(caller)
        return [self._listing(server, caller, own) if own else server for server in self.servers.values()]

    def _listing(self, shared: Server, caller: Caller, own: OwnLists) -> Server:
        """Until a caller has a list of their own, they see the one that the server gives to nobody in particular."""
        if not self.is_own(shared.name, caller):
            return shared
        has_list = shared.tools or shared.is_awaited
        return own.get(shared.name) or (shared if has_list else self._holders.stand_in(shared.name))

    def _callers_copy(self, name: str, caller: Caller, roots: Sequence[Json] | None = None) -> Server:
        entry, copies = self.servers[name].entry, self._callers_copies.setdefault(name, OrderedDict())
        forwarded = _forwarded(entry, caller)
        owner = digest(_scope(caller), forwarded, roots)
        if owner not in copies:
            own = self.own_lists(caller) if self.is_own(name, caller) else None

            def changed(feature: Feature) -> None:
                if own and copies.get(owner) is copy:
                    own.note(copy)
                if feature != "tools":
                    self.announce_change()

            def drop() -> None:
                if copies.get(owner) is copy:
                    self._retire(copies.pop(owner))

            async def login(filled_in: ServerEntry) -> "httpx2.Auth | None":
                return await self.sign_ins.login(caller, filled_in)

            tenant = Tenant(
                ((own and own.get(name)) or self.servers[name]).inventory.snapshot,
                user_id(caller.identity) if entry.per_user else None,
                login if entry.signs_users_in else None,
                drop,
            )
            copy = copies[owner] = Server(
                name, entry, changed, forwarded=forwarded, roots=roots, tenant=tenant
            )
            copy.keep_alive()
        copies.move_to_end(owner)
        return copies[owner]

    def _private_copy(self, name: str, key: str | None, roots: Sequence[Json] | None = None) -> Server:
        owner = (name, key, digest(roots))
        if owner not in self._private:
            entry = self.servers[name].entry
            self._private[owner] = Server(
                name, entry, lambda _: self.announce_change(), forwarded={}, roots=roots
            )
            # A process per key holds that key's state, and the config bounds their number.
            with_roots = [each for each, server in self._private.items() if server.has_own_roots]
            for least_used in with_roots[:-_MAX_COPIES_FOR_ROOTS]:
                self._retire(self._private.pop(least_used))
        self._private.move_to_end(owner)
        return self._private[owner]

    def _retire(self, server: Server) -> None:
        self._retiring[server] = asyncio.create_task(server.stop(drain=True))
        self._retiring[server].add_done_callback(lambda _: self._retiring.pop(server))

    def _server_changed(self, feature: Feature) -> None:
        self.announce_change()
        if feature == "tools":
            self._catalogues.shared_lists_changed()
            self._last_arrival = time.monotonic()
            if any(server.tools is not None for server in self.servers.values()):
                self._wait_until = min(self._wait_until, time.monotonic() + _STRAGGLER_WAIT_S)
            self._on_change()


def _forwarded(entry: ServerEntry, caller: Caller) -> dict[str, str]:
    sent = caller.credentials.forwarded
    return {header: sent[header] for header in entry.forward_headers if header in sent}


def _scope(caller: Caller) -> str:
    """Whose connections and lists are these? The user in a body has no say, since it is not a caller."""
    return caller.scope if caller.identity.is_person else caller.shared_scope
