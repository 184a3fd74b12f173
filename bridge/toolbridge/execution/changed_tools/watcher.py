"""Keeps a tracker for each list in use, and gives each caller the catalogue that the trackers allow."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from weakref import WeakKeyDictionary

from toolbridge.config import Config
from toolbridge.config.documents import user_state_folder
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest
from toolbridge.core.tools import Catalogue, effect_of, is_for_models
from toolbridge.core.verbs import ToolNames
from toolbridge.execution.changed_tools.review import Review
from toolbridge.execution.changed_tools.stored import ServerRecords, revision
from toolbridge.execution.changed_tools.tracker import ListTracker
from toolbridge.policy.changes import Change, Definition, Definitions, Unaccepted, restrained
from toolbridge.servers.own_lists import OwnLists
from toolbridge.servers.pool import ServerPool
from toolbridge.servers.server import Server
from toolbridge.store import Store, StoreError

log = logging.getLogger(__name__)

_POLL_S = 1
_LONGEST_RENEWAL_GAP_S = 3600
_MOST_LOGGED = 20


class ChangeWatcher:
    """Sees to it that no tool changes unseen. It asks the store for news only while a change is pending."""

    def __init__(
        self, store: Store, pool: ServerPool, current_config: Callable[[], Config], *, withdraws: bool
    ) -> None:
        """If it `withdraws`, a change that another process has seen is dropped when this one's first list lacks it."""
        self._withdraws = withdraws
        self._store = store
        self._pool = pool
        self._current_config = current_config
        self._shared: dict[str, ListTracker] = {}
        self._own = WeakKeyDictionary[OwnLists, dict[str, ListTracker]]()
        self._definitions = WeakKeyDictionary[Server, tuple[list[Json], Definitions]]()
        self._unaccepted: dict[str, Unaccepted] = {}
        """Of the shared lists."""
        self._unsure: set[ListTracker] = set()
        self._logged: dict[str, set[str]] = {}
        self._revision: bytes | None = None
        self._has_work = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    def see_shared_lists(self) -> None:
        """To be called whenever the config or a shared list has changed, before anything else runs."""
        for name in self._shared.keys() - self._pool.servers.keys():
            del self._shared[name]
            self._unaccepted.pop(name, None)
        for name, server in self._pool.servers.items():
            place = digest(self._project, name, server.entry.origin)
            if name not in self._shared or self._shared[name].server.place != place:
                self._open_shared(name, place)
            self._show(server, self._shared[name])

    def catalogue(self, caller: Caller, *, with_hidden: bool = False) -> Catalogue:
        catalogue, unaccepted = self._pool.catalogue(caller), self._unaccepted
        if own := self._pool.own_lists(caller):
            trackers = {name: each for name, each in self._own_trackers(caller, own).items() if own.get(name)}
            unaccepted = {name: each for name, each in unaccepted.items() if name not in trackers}
            unaccepted |= {name: each.unaccepted for name, each in trackers.items() if each.unaccepted}
        if not unaccepted:
            return catalogue
        return restrained(catalogue, tuple(unaccepted.values()), hides=self._hides and not with_hidden)

    async def wait_sure(self, caller: Caller) -> None:
        """Wait until the caller's lists have been compared with the store's. Only a first list makes it wait."""
        own = self._pool.own_lists(caller)
        for tracker in (*self._unsure, *(self._own_trackers(caller, own).values() if own else ())):
            if not tracker.is_sure:
                await tracker.wait_synced()

    @property
    def count(self) -> int:
        """How many changes this process sees."""
        return len(
            {each.id for tracker in self._trackers() for each in tracker.changes if self._is_used(each)}
        )

    async def review(self) -> Review:
        """The changes that any process has seen, with all that this one has."""
        await self._wait_synced()
        return Review(self._store, [tracker.server for tracker in self._shared.values()], self._is_used)

    async def take_up_acceptance(self) -> None:
        """Apply an acceptance now, without waiting for the next poll of the store."""
        for tracker in self._trackers():
            if tracker.changes:
                tracker.sync_soon()
        await self._wait_synced()

    async def close(self) -> None:
        await self._wait_synced()
        if self._keeper:
            self._keeper.cancel()

    @property
    def _hides(self) -> bool:
        return self._current_config().policy.on_change == "hide"

    @property
    def _project(self) -> str:
        """The default store serves all of a user's configs. One that is named is shared only on purpose."""
        config = self._current_config()
        return str(config.path.parent) if config.path and not config.store else ""

    def _is_used(self, change: Change) -> bool:
        server = self._pool.servers.get(change.server)
        return server is not None and server.entry.includes(change.tool)

    def _trackers(self) -> Iterator[ListTracker]:
        for trackers in (self._shared, *self._own.values()):
            yield from list(trackers.values())

    async def _wait_synced(self) -> None:
        for tracker in self._trackers():
            await tracker.wait_synced()

    def _open_shared(self, name: str, place: str) -> None:
        records = ServerRecords(self._store, name, place)
        folder = user_state_folder() / "definitions"
        copy = folder / digest(place, self._current_config().store)
        tracker = ListTracker(
            records,
            records.shared,
            self._tracker_changed,
            self._pool.announce_change,
            copy=copy,
            withdraws=self._withdraws,
        )
        self._shared[name] = tracker
        self._unaccepted.pop(name, None)
        self._unsure.add(tracker)
        self._keeper = self._keeper or asyncio.create_task(self._keep_up(), context=contextvars.Context())

    def _own_trackers(self, caller: Caller, own: OwnLists) -> dict[str, ListTracker]:
        """They last as long as the caller's lists stay in memory."""
        before, trackers = self._own.get(own, {}), {}
        for name, shared in self._shared.items():
            if not self._pool.is_own(name, caller):
                continue
            tracker = before.get(name)
            if tracker is None or tracker.server is not shared.server:
                stored = shared.server.of_caller(own.scope, own.owner)
                tracker = ListTracker(
                    shared.server, stored, self._tracker_changed, self._pool.announce_change, withdraws=True
                )
            trackers[name] = tracker
        self._own[own] = before | trackers
        for name, tracker in trackers.items():
            if holder := own.get(name):
                self._show(holder, tracker)
        return trackers

    def _show(self, server: Server, tracker: ListTracker) -> None:
        if server.tools is None:
            return
        known = self._definitions.get(server)
        if known is None or known[0] is not server.tools:
            known = self._definitions[server] = (server.tools, _definitions_of(server))
        tracker.see(known[1])

    def _tracker_changed(self, tracker: ListTracker, news: list[Change]) -> None:
        name = tracker.server.name
        if self._shared.get(name) is tracker:
            if tracker.unaccepted:
                self._unaccepted[name] = tracker.unaccepted
            else:
                self._unaccepted.pop(name, None)
            self._unsure.add(tracker)
        self._unsure = {each for each in self._unsure if not each.is_sure}
        if tracker.changes or tracker.is_behind:
            self._has_work.set()
        if news:
            self._log(name, news)

    def _log(self, server: str, changes: list[Change]) -> None:
        # Each of a server's callers meets the same changes.
        logged, self._logged[server] = self._logged.get(server, set()), {change.id for change in changes}
        news = [change for change in changes if change.id not in logged and self._is_used(change)]
        for change in news[:_MOST_LOGGED]:
            said = change.summary(hides=self._hides)
            log.warning("tool %.200s %s; run `toolbridge review`", change.name, said)
        if len(news) > _MOST_LOGGED:
            log.warning("%d more tools of server %s have changed", len(news) - _MOST_LOGGED, server)

    async def _keep_up(self) -> None:
        """Take up what is accepted elsewhere, try a failed store again, and keep the records from expiring."""
        gap_s = min(self._store.retention_s / 4, _LONGEST_RENEWAL_GAP_S)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_work.wait(), gap_s)
                await asyncio.sleep(min(_POLL_S, gap_s))
            with suppress(StoreError):
                await self._poll()
                await self._renew(older_than_s=gap_s)

    async def _poll(self) -> None:
        if not any(tracker.changes or tracker.is_behind for tracker in self._trackers()):
            self._has_work.clear()
            return
        before, self._revision = self._revision, await revision(self._store)
        for tracker in self._trackers():
            if tracker.is_behind or (tracker.changes and self._revision != before):
                tracker.sync_soon()

    async def _renew(self, older_than_s: float) -> None:
        for tracker in self._trackers():
            if time.monotonic() - tracker.renewed_at >= older_than_s:
                await tracker.renew()


def _definitions_of(server: Server) -> Definitions:
    """The list as the server sent it: the entry's own descriptions and filters are no change."""
    listings = {
        name: each for each in server.known("tools") if isinstance(name := each.get("name"), str) and name
    }
    in_use = (
        name
        for name, each in listings.items()
        if server.entry.includes(name) and is_for_models(server.name, each)
    )
    siblings = ToolNames(server.name, in_use)
    return {name: Definition(each, effect_of(each, siblings)) for name, each in listings.items()}
