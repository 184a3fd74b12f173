"""What the store holds of tools' definitions."""

import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from toolbridge.core.json import Json, digest, dumps, loads
from toolbridge.core.tools import Effect
from toolbridge.policy.changes import Change, Definition, Definitions, ToolRecord, ToolRecords, stricter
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

    Its callers' own lists may rightly differ, so each has its own records. They share only notes, by which a tool that
    is new to one caller is judged: the definitions that await review, each tool's strictest effect in any list, and
    what was accepted.
    """

    def __init__(self, store: Store, name: str, place: str) -> None:
        self.name = name
        self.place = place
        self.shared = StoredRecords(store, f"tool-records:{place}")
        self.accepted: set[str] = set()
        """The ids of changes."""
        self._unreviewed: dict[str, Effect] = {}
        """The effect that holds for each changed definition, by its fingerprint."""
        self._strictest: dict[str, Effect] = {}
        """Of each tool that is more than a read in some list, by the digest of its name."""
        self._noted_effects: set[tuple[str, Effect]] = set()
        self._accepted_effects: set[tuple[str, Effect]] = set()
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
        notes = defaultdict[str, set[tuple[str, Effect]]](set)
        for kind, subject, effect in map(str.split, fields):
            notes[kind].add((subject, Effect(effect)))
        self.accepted = {change_id for change_id, _ in notes["accepted"]}
        self._noted_effects, self._accepted_effects = notes["effect"], notes["accepted-effect"]
        _raise(self._strictest, notes["effect"])
        _raise(self._unreviewed, notes["doubted"])
        for fingerprint, _ in notes["accepted-definition"]:
            self._unreviewed.pop(fingerprint, None)

    def doubts_about(self, definitions: Definitions) -> dict[str, Effect]:
        """Those of a caller's new tools that are not to be believed, with the effect that holds for each."""
        doubts = {}
        for tool, seen in definitions.items():
            unreviewed, name = self._unreviewed.get(seen.fingerprint), digest(tool)
            elsewhere = None if (name, seen.effect) in self._accepted_effects else self._strictest.get(name)
            kept = stricter(stricter(seen.effect, unreviewed), elsewhere)
            if unreviewed or kept is not seen.effect:
                doubts[tool] = kept
        return doubts

    def add_effects(self, records: ToolRecords) -> None:
        writes = (each for each in records.items() if each[1].strictest is not Effect.READ)
        _raise(self._strictest, ((digest(tool), record.strictest) for tool, record in writes))

    def add_unreviewed(self, changes: Iterable[Change]) -> None:
        _raise(self._unreviewed, _doubts(changes))

    async def note_effects(self) -> None:
        if news := self._strictest.items() - self._noted_effects:
            await self._store.add([self._note("effect", *each) for each in news])

    async def note_pending(self, records: StoredRecords, changes: Iterable[Change]) -> None:
        entries = [self._note("doubted", *each) for each in _doubts(changes)]
        if records != self.shared:
            entries.append(Entry(self._callers, records.key, b"", _MOST_NOTES))
        if entries:
            await self._store.add(entries)

    async def note_accepted(self, changes: Iterable[Change]) -> None:
        entries = []
        for change in changes:
            subjects = {"accepted": change.id, "accepted-definition": change.after.fingerprint}
            if change.kind == "milder":
                subjects["accepted-effect"] = digest(change.tool)
            entries += [self._note(kind, subject, change.after.effect) for kind, subject in subjects.items()]
        await self._store.add(entries)

    def _note(self, kind: str, subject: str, effect: Effect) -> Entry:
        return Entry(self._notes, f"{kind} {subject} {effect}", b"", _MOST_NOTES)


def _doubts(changes: Iterable[Change]) -> list[tuple[str, Effect]]:
    # A tool that is new to one caller may always have been there for others.
    return [(each.after.fingerprint, each.kept) for each in changes if each.kind in ("milder", "changed")]


def _raise(effects: dict[str, Effect], seen: Iterable[tuple[str, Effect]]) -> None:
    """Make `effects` at least as strict as those `seen`. The oldest stay, so that a flood pushes none out."""
    for subject, effect in seen:
        if subject in effects or len(effects) < _MOST_NOTES:
            effects[subject] = stricter(effect, effects.get(subject))


async def revision(store: Store) -> bytes | None:
    """One small value that changes whenever a pending change is accepted or withdrawn."""
    return await _value(store, _REVISION)


async def advance_revision(store: Store) -> None:
    while not await store.swap(Entry(_REVISION, "", secrets.token_bytes(8)), await revision(store)):
        pass


async def _value(store: Store, key: str) -> bytes | None:
    return (await store.read([key]))[0].get("")
