"""All the configured servers, and the catalogue that they add up to."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

from cachetools import LRUCache

from toolbridge.config import ServerEntry
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest
from toolbridge.core.tools import Catalogue
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import Feature
from toolbridge.servers.server import Server

# A conversation keeps the tools that it starts with, so its first request gives servers a moment to start:
# this long after the first one is up, and the longer time if none is.
_STRAGGLER_WAIT_S = 2
_FIRST_SERVER_WAIT_S = 10
# An MCP client can be told of a late server, but many do not listen, and they give up on a list after 10 to 30 s.
_LIST_STRAGGLER_WAIT_S = 8
_LIST_FIRST_SERVER_WAIT_S = 25
# Servers that are still arriving mean a busy machine rather than a stuck server, so each prolongs the wait.
_LIST_NEXT_SERVER_WAIT_S = 4
_MAX_REMOTE_COPIES = 256
_MAX_COPIES_FOR_ROOTS = 32


class ServerPool:
    """Starts and stops the configured servers, merges their tools, and picks the server for a caller's request.

    Most are shared. A caller gets a private copy where its key, forwarded headers or roots must be kept apart.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.servers: dict[str, Server] = {}
        self.host: RequestContext | None = None
        """The bridge's only client, if it has just one. Servers that start from now on are its own."""
        self.version = 0
        """Goes up whenever a list may have changed, and with every config."""
        self._on_change = on_change
        self._changed = asyncio.Event()
        self._wait_until = 0.0
        self._last_arrival = 0.0
        self._private: OrderedDict[tuple[str, str], Server] = OrderedDict()
        """Servers that belong to one key, forwarded credential or set of roots, least recently used first."""
        self._catalogues = LRUCache[tuple[tuple[str, ...], ...], Catalogue](maxsize=8)
        self._latest = Catalogue(())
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
        for server in before.values():
            self._retire(server)
        self._server_changed("tools")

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

    async def wait_briefly(self, caller: Caller) -> None:
        """Give servers that have only just been started a moment to list their tools."""
        while not self.settled and (left := self._wait_until - time.monotonic()) > 0:
            await _at_most(left, self._changed.wait())
        for server in self.listing_for(caller):
            if server.entry.forward_headers and not server.settled.is_set():
                await _at_most(server.created + _STRAGGLER_WAIT_S - time.monotonic(), server.settled.wait())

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
            await _at_most(left, self.next_change())

    async def next_change(self) -> None:
        """Wait until the config, a server's state at start, or one of its lists may have changed."""
        await self._changed.wait()

    def catalogue(self, caller: Caller) -> Catalogue:
        """The catalogue, with each server's list as `caller`'s own credentials see it."""
        listed = [server for server in self.listing_for(caller) if server.tools]
        versions = tuple(
            (server.name, server.inventory.tools_digest, server.inventory.instructions) for server in listed
        )
        if versions not in self._catalogues:
            self._latest = self._catalogues[versions] = Catalogue.build(
                {server.name: server.tools or [] for server in listed},
                unprefixed={server.name for server in listed if not server.entry.prefix},
                earlier=self._latest.values(),
                instructions={server.name: server.inventory.instructions for server in listed},
            )
        return self._catalogues[versions]

    def is_starting(self, caller: Caller) -> bool:
        return not all(server.settled.is_set() for server in self.listing_for(caller))

    def may_yet_list(self, tool_name: str, caller: Caller) -> list[Server]:
        """The servers that have not come up, and that a tool which is in no list could belong to."""
        unlisted = (server for server in self.listing_for(caller) if server.tools is None)
        return [each for each in unlisted if tool_name.startswith(f"{each.name}__") or not each.entry.prefix]

    def server_for(self, name: str, caller: Caller, roots: Sequence[Json] | None = None) -> Server:
        """The server, shared or private, that takes `caller`'s calls. Raises `KeyError` for a server that is gone."""
        server = self.servers[name]
        entry = server.entry
        forwarded = {
            header: caller.credentials.forwarded[header]
            for header in entry.forward_headers
            if header in caller.credentials.forwarded
        }
        key = caller.identity.key if entry.per_key else None
        if forwarded or key is not None:
            server = self._private_copy(name, key, forwarded)
        if roots and server.caches_roots and self.host is None:
            # Given to a shared server, one client's folders would be open to all the others.
            return self._private_copy(name, key, forwarded, roots)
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
        self._on_change = lambda: None
        await asyncio.gather(*(server.stop() for server in servers), *self._retiring.values())

    def listing_for(self, caller: Caller) -> list[Server]:
        """The servers whose lists `caller` sees."""
        return [
            self.server_for(name, caller) if server.entry.forward_headers else server
            for name, server in self.servers.items()
        ]

    def _private_copy(
        self, name: str, key: str | None, forwarded: Mapping[str, str], roots: Sequence[Json] | None = None
    ) -> Server:
        owner = (name, digest(forwarded, key, roots))
        if owner not in self._private:
            entry = self.servers[name].entry
            self._private[owner] = Server(
                name, entry, lambda _: self._wake(), forwarded=forwarded, roots=roots
            )
            self._close_least_used()
        self._private.move_to_end(owner)
        return self._private[owner]

    def _close_least_used(self) -> None:
        # A process per key holds that key's state, and the config bounds their number.
        remote = [owner for owner, server in self._private.items() if server.entry.url]
        with_roots = [owner for owner, server in self._private.items() if server.has_own_roots]
        for owner in {*remote[:-_MAX_REMOTE_COPIES], *with_roots[:-_MAX_COPIES_FOR_ROOTS]}:
            self._retire(self._private.pop(owner))

    def _retire(self, server: Server) -> None:
        self._retiring[server] = asyncio.create_task(server.stop(drain=True))
        self._retiring[server].add_done_callback(lambda _: self._retiring.pop(server))

    def _server_changed(self, feature: Feature) -> None:
        self._wake()
        if feature == "tools":
            self._last_arrival = time.monotonic()
            if any(server.tools is not None for server in self.servers.values()):
                self._wait_until = min(self._wait_until, time.monotonic() + _STRAGGLER_WAIT_S)
            self._on_change()

    def _wake(self) -> None:
        self.version += 1
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


async def _at_most(seconds: float, waiting: Coroutine[Any, Any, object]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(waiting, seconds)
