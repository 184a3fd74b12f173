"""The lists that servers have given to one caller's own connections.

They are kept in the store, so that a request which calls no tool needs no connection, on any replica. One small key
says which list the caller has of each server. Callers mostly have equal lists, and those are in memory only once.
"""

import asyncio
import contextvars
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from toolbridge.config import ServerEntry
from toolbridge.core.json import digest, dumps
from toolbridge.core.tools import Catalogue
from toolbridge.servers.inventory import Snapshot
from toolbridge.servers.per_user import sign_in_listing
from toolbridge.servers.server import Server
from toolbridge.store import Entry, Store, StoreError


class ListHolders:
    """A `Server` for each distinct list in use. It only shows that list, and is never started."""

    def __init__(self) -> None:
        self._entries: dict[str, ServerEntry] = {}
        self._holders = WeakValueDictionary[tuple[str, str], Server]()
        self._stand_ins: dict[str, Server] = {}
        self.places: dict[str, str] = {}
        """What each server's lists are stored under. Another program or address has lists of its own."""

    def apply(self, entries: Mapping[str, ServerEntry]) -> None:
        self._entries = {name: entry for name, entry in entries.items() if entry.is_per_caller}
        self.places = {
            name: digest(name, entry.command, entry.args, entry.url) for name, entry in self._entries.items()
        }
        self._stand_ins.clear()
        for key, holder in list(self._holders.items()):
            if holder.name not in self._entries or not holder.adopt(self._entries[holder.name]):
                del self._holders[key]

    def find(self, name: str, fingerprint: str) -> Server | None:
        return self._holders.get((name, fingerprint))

    def hold(self, name: str, snapshot: Snapshot) -> Server:
        holder = Server.showing(name, self._entries[name], snapshot)
        return self._holders.setdefault((name, holder.inventory.fingerprint), holder)

    def stand_in(self, name: str) -> Server:
        """For a caller who has no list: its one tool signs them in."""
        if name not in self._stand_ins:
            unfiltered = {"prefix": True, "include_tools": ("*",), "exclude_tools": ()}
            snapshot = Snapshot(capabilities={}, instructions="", lists={"tools": [sign_in_listing(name)]})
            self._stand_ins[name] = Server.showing(
                name, self._entries[name].model_copy(update=unfiltered), snapshot
            )
        return self._stand_ins[name]


class OwnLists:
    """One caller's own list of each server that has given them one."""

    def __init__(
        self, store: Store, holders: ListHolders, scope: str, owner: str | None, on_change: Callable[[], None]
    ) -> None:
        self.catalogue: Catalogue | None = None
        """Keeps the caller's catalogue in memory for as long as they are active."""
        self.scope = scope
        self.owner = owner
        self._store = store
        self._holders = holders
        self._key = f"own-lists:{scope}"
        self._on_change = on_change
        self._lists: dict[str, Server] = {}
        self._unsaved: dict[str, Server] = {}
        """By place."""
        self._saving: asyncio.Task[None] | None = None
        self._notes = 0
        self._was_recalled = False

    def get(self, name: str) -> Server | None:
        holder = self._lists.get(name)
        # A change of the server's entry drops its holders.
        return holder and self._holders.find(name, holder.inventory.fingerprint)

    async def recall(self) -> None:
        """Take up what the store has now: another replica may have fetched a list, or the user be forgotten."""
        if self._saving:
            return
        notes = self._notes
        with suppress(StoreError):
            found = await self._read()
            if self._notes == notes and found != self._lists:
                self._lists = found
                if self._was_recalled:
                    self._on_change()
            self._was_recalled = True

    def note(self, live: Server) -> None:
        """Take the lists of the caller's own connection."""
        name, inventory, place = live.name, live.inventory, self._holders.places.get(live.name)
        if place is None or inventory.snapshot is None or inventory.is_remembered:
            return
        holder = self._holders.find(name, inventory.fingerprint) or self._holders.hold(
            name, inventory.snapshot
        )
        if holder is not self._lists.get(name):
            self._lists[name] = self._unsaved[place] = holder
            self._notes += 1
            self._saving = self._saving or asyncio.create_task(self._save(), context=contextvars.Context())
            self._on_change()

    async def wait_saved(self) -> None:
        if self._saving:
            await asyncio.wait([self._saving])

    async def _read(self) -> dict[str, Server]:
        (fingerprints,) = await self._store.read([self._key])
        places = {name: place for name, place in self._holders.places.items() if place in fingerprints}
        found = {}
        for name, place in places.items():
            if holder := self._holders.find(name, fingerprints[place].decode()):
                found[name] = holder
            elif (packed := await self._stored(f"{self._key}:{place}", "")) and name in self._holders.places:
                found[name] = self._holders.hold(name, Snapshot.model_validate_json(zlib.decompress(packed)))
        if places and not self._was_recalled:
            await self._store.renew([self._key, *(f"{self._key}:{place}" for place in places.values())])
        return found

    async def _save(self) -> None:
        try:
            # A list that could not be stored is noted again at the caller's next call.
            with suppress(StoreError):
                while self._unsaved:
                    place, holder = self._unsaved.popitem()
                    packed = zlib.compress(dumps(dict(holder.inventory.snapshot or ())))
                    await self._put(f"{self._key}:{place}", "", packed)
                    await self._put(self._key, place, holder.inventory.fingerprint.encode())
        finally:
            self._saving = None

    async def _stored(self, key: str, field: str) -> bytes | None:
        return (await self._store.read([key]))[0].get(field)

    async def _put(self, key: str, field: str, value: bytes) -> None:
        await self._store.swap(Entry(key, field, value, owner=self.owner), await self._stored(key, field))
