"""Listing the changes that are pending in the store, and accepting them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from toolbridge.core.json import digest
from toolbridge.execution.changed_tools.stored import ServerRecords, advance_revision
from toolbridge.policy.changes import Change, pending_changes, with_accepted
from toolbridge.store import Entry, Store


class Review:
    """The pending changes of some servers, for an operator. Each method may raise `StoreError`."""

    def __init__(
        self, store: Store, servers: Sequence[ServerRecords], is_used: Callable[[Change], bool]
    ) -> None:
        self._store = store
        self._servers = servers
        self._is_used = is_used
        self._shown_key = f"tool-records:shown:{digest(sorted(server.place for server in servers))}"

    async def changes(self) -> list[Change]:
        """Those that became milder come first. One that many callers have met is there once."""
        found = {change.id: change for server in self._servers for change in await self._pending(server)}
        used = filter(self._is_used, found.values())
        return sorted(used, key=lambda change: (change.kind != "milder", change.name, change.id))

    async def accept(self, ids: Collection[str]) -> list[Change]:
        """Accept those of the changes with these ids that are still pending, and give them."""
        accepted = []
        for server in self._servers:
            if changes := [change for change in await self._pending(server) if change.id in ids]:
                await server.shared.update(partial(with_accepted, server.name, ids=ids))
                # Each caller's own records take it up from there.
                await server.note_accepted(changes)
                accepted += changes
        if accepted:
            await advance_revision(self._store)
        return accepted

    async def last_shown(self) -> set[str]:
        """The ids that were last given to `note_shown`."""
        return set((await self._store.read([self._shown_key]))[0])

    async def note_shown(self, changes: Sequence[Change]) -> None:
        await self._store.delete([self._shown_key])
        if changes:
            await self._store.add([Entry(self._shown_key, change.id, b"") for change in changes])

    async def _pending(self, server: ServerRecords) -> list[Change]:
        await server.read_notes()
        found = {}
        for stored in await server.with_changes():
            for change in pending_changes(server.name, await stored.read()):
                if stored == server.shared or change.id not in server.accepted:
                    found[change.id] = change
        return list(found.values())
