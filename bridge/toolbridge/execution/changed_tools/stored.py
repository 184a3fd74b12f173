"""What the store holds of tools' definitions."""

import secrets
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from toolbridge.core.json import Json, digest, dumps, loads
from toolbridge.core.tools import Effect
from toolbridge.policy.changes import Change, Definition, ToolRecord, ToolRecords, stricter
from toolbridge.store import Entry, Store

_REVISION = "tool-records:revision"
_MOST_NOTES = 50_000


class _Shared(dict[str, ToolRecord]):
    """Records that are in memory once, however many callers have equal ones."""


_unpacked = WeakValueDictionary[bytes, _Shared]()


def pack(records: ToolRecords) -> bytes:
    def plain(definition: Definition | None) -> list[object] | None:
        return [definition.listing, definition.effect] if definition else None

    rows = {
        tool: [plain(each.accepted), each.strictest, plain(each.pending)] for tool, each in records.items()
    }
    return zlib.compress(dumps(rows))


def unpack(packed: bytes) -> ToolRecords:
    def definition(listing: Json, effect: str) -> Definition:
        return Definition(listing, Effect(effect))

    if (records := _unpacked.get(packed)) is None:
        records = _unpacked[packed] = _Shared(
            (tool, ToolRecord(definition(*accepted), Effect(strictest), pending and definition(*pending)))
            for tool, (accepted, strictest, pending) in loads(zlib.decompress(packed)).items()
        )
    return records


@dataclass(frozen=True)
class StoredRecords:
    """The records of one server's list: the shared one, or a caller's own."""

    store: Store
    key: str
    owner: str | None = None

    async def read(self) -> ToolRecords:
        packed = await _value(self.store, self.key)
        return unpack(packed) if packed else {}

    async def update(self, revise: Callable[[ToolRecords], ToolRecords]) -> ToolRecords:
        """Revise them in one atomic step. `revise` is called again if another process wrote first."""
        while True:
            packed = await _value(self.store, self.key)
            before = unpack(packed) if packed else {}
            if (after := revise(before)) == before:
                return before
            repacked = pack(after)
            if await self.store.swap(Entry(self.key, "", repacked, owner=self.owner), packed):
                return unpack(repacked)


class ServerRecords:
    """All that is stored of one server.

    Its callers' own lists may rightly differ, so each has its own records. They share only fingerprints: of the
    definitions that await review, which a new caller must not take on trust, and of the changes that were accepted.
    """

    def __init__(self, store: Store, name: str, place: str) -> None:
        self.name = name
        self.place = place
        self.shared = StoredRecords(store, f"tool-records:{place}")
        self.unreviewed: dict[str, Effect] = {}
        """The effect that holds for each changed definition, by its fingerprint."""
        self.accepted: set[str] = set()
        """The ids of changes."""
        self._store = store
        self._notes = f"{self.shared.key}:notes"
        self._callers = f"{self.shared.key}:callers"

    def of_caller(self, scope: str, owner: str | None) -> StoredRecords:
        return StoredRecords(self._store, f"{self.shared.key}:{digest(scope)}", owner)

    async def with_changes(self) -> list[StoredRecords]:
        """The shared records, and those of each caller whose list has ever changed."""
        (keys,) = await self._store.read([self._callers])
        return [self.shared, *(StoredRecords(self._store, key) for key in keys)]

    async def renew(self, records: StoredRecords) -> None:
        await self._store.renew([records.key, self._notes, self._callers])

    async def read_notes(self) -> None:
        (fields,) = await self._store.read([self._notes])
        notes = [field.split() for field in fields]
        self.accepted = {note[1] for note in notes if note[0] == "accepted"}
        for kind, _, fingerprint, effect in notes:
            if kind == "doubted":
                self.unreviewed[fingerprint] = stricter(Effect(effect), self.unreviewed.get(fingerprint))
        for kind, _, fingerprint, _ in notes:
            if kind == "accepted":
                self.unreviewed.pop(fingerprint, None)

    def add_unreviewed(self, changes: Iterable[Change]) -> None:
        self.unreviewed |= {
            each.after.fingerprint: each.kept for each in changes if _needs_review_for_all(each)
        }

    async def note_pending(self, records: StoredRecords, changes: Iterable[Change]) -> None:
        entries = [self._note("doubted", each) for each in changes if _needs_review_for_all(each)]
        if records != self.shared:
            entries.append(Entry(self._callers, records.key, b"", _MOST_NOTES))
        if entries:
            await self._store.add(entries)

    async def note_accepted(self, changes: Iterable[Change]) -> None:
        await self._store.add([self._note("accepted", each) for each in changes])

    def _note(self, kind: str, change: Change) -> Entry:
        return Entry(
            self._notes, f"{kind} {change.id} {change.after.fingerprint} {change.kept}", b"", _MOST_NOTES
        )


def _needs_review_for_all(change: Change) -> bool:
    # A tool that is new to one caller may always have been there for others.
    return change.kind in ("milder", "changed")


async def revision(store: Store) -> bytes | None:
    """One small value that changes whenever a pending change is accepted or withdrawn."""
    return await _value(store, _REVISION)


async def advance_revision(store: Store) -> None:
    while not await store.swap(Entry(_REVISION, "", secrets.token_bytes(8)), await revision(store)):
        pass


async def _value(store: Store, key: str) -> bytes | None:
    return (await store.read([key]))[0].get("")
