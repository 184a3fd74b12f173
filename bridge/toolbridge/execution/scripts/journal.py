"""All that a script has been told. A held or repeated script is run again over it, and so comes to the same calls.

A script's calls are numbered, and a number is a call's slot. What it asked and what it was told are notes, which stay
in memory until a write or a hold is near. Then they are stored as one numbered *segment*.

Two copies of a script may run at once, as when an approval is sent twice, and their reads may differ. Each segment is
one field, so only one copy can add it. The other then takes the stored notes over, and starts again if they differ
from its own. A script's end is a segment too, so no write can follow a refusal.
"""

import itertools
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from toolbridge.core.calls import Outcome, Result
from toolbridge.core.json import dumps, loads
from toolbridge.execution.idempotency import Journal, parse_result
from toolbridge.execution.results import value_of
from toolbridge.execution.scripts.truncation import Truncation, cut_in
from toolbridge.store import Entry, StoreError

_Hook = Callable[[str], Awaitable[None]]
"""Is given the journal's name."""


class Overtaken(Exception):
    """Another copy of the script has gone another way, or has ended. This one must start again, and follow it."""


class Asked(NamedTuple):
    """An inner call, as far as a report and a replay need it."""

    tool: str
    server: str
    """Empty if the name is no server's tool."""
    fingerprint: str
    arguments: str
    """Their start."""
    query: str | None
    """The same for all pages of one query. None if the call goes on with its tool's latest."""


class Step(NamedTuple):
    """An inner call and how it ended. Only a failure's result has its text."""

    slot: str
    asked: Asked
    result: Result
    is_write: bool
    cut: Truncation | None


class ScriptJournal(Journal):
    """The journal of one script. The work that the script is part of has a journal of its own, the *parent*."""

    _parent: Journal
    _slot: str
    _before_first_write: _Hook | None
    _segments = 0
    size = 0
    """The bytes of all that it holds."""
    lost_write: str | None = None
    """What is known of a write that this run has come to, whose outcome is unknown."""

    @classmethod
    async def open(
        cls, name: str, parent: Journal, slot: str, before_first_write: _Hook | None = None
    ) -> "ScriptJournal":
        """The journal of this name, with whatever it holds, for the script in the parent's `slot`.

        `before_first_write` is not called if a hold came first. If it raises `StoreError`, the store counts as down.
        """
        journal = parent.branch(cls, name)
        journal._parent, journal._slot, journal._before_first_write = parent, slot, before_first_write
        await journal.go_back_to_store()
        return journal

    @property
    def is_stored(self) -> bool:
        """Whether the script has got as far as a write or a hold."""
        return self._segments > 0

    @property
    def ending(self) -> Result | None:
        """What the model was told, if the script has ended."""
        ending = self.recall("ending")
        return parse_result(ending) if ending else None

    @property
    def shown(self) -> dict[str, str]:
        """The fingerprint of each call of the latest hold, by slot."""
        holds = [value for field, value in self._stored.items() if field.startswith("hold ")]
        return loads(holds[-1]) if holds else {}

    @property
    def held_calls(self) -> dict[str, Asked]:
        return {slot: asked for slot in self.shown if (asked := self.asked(slot))}

    def recall(self, field: str) -> bytes | None:
        return self._unsaved.get(field) or super().recall(field)

    def note(self, field: str, value: bytes) -> None:
        self.size += len(field) + len(value)
        super().note(field, value)

    def first(self, field: str, value: object) -> Any:
        """What the first run to get here noted, which may be this one's `value`."""
        if (earlier := self.recall(field)) is not None:
            return loads(earlier)
        self.note(field, dumps(value))
        return value

    def asked(self, slot: str) -> Asked | None:
        noted = self.recall(f"call {slot}")
        return Asked(*loads(noted)) if noted else None

    def all_asked(self) -> Iterator[tuple[str, Asked]]:
        for slot in map(str, itertools.count()):
            if not (asked := self.asked(slot)):
                return
            yield slot, asked

    def ask(self, slot: str, asked: Asked) -> Asked:
        """The call that has this slot, which is another one if the script has not repeated itself."""
        return Asked(*self.first(f"call {slot}", [*asked]))

    def answered(self, slot: str, outcome: Outcome) -> Outcome:
        """Note an outcome, unless the slot has one."""
        if self.recall(f"result {slot}") is None:
            for field, value in self._fields(slot, outcome).items():
                self.note(field, value)
        return outcome

    async def read(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        if self.recall(f"claim {slot}"):
            # It was a write then, whatever has become of its tool since.
            return await self.once(slot, run)
        return self._outcome(slot) or self.answered(slot, await run())

    async def once(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        outcome = await (self.outcome_of(slot) if self.has_begun(slot) else super().once(slot, run))
        if outcome.result.outcome_unknown:
            self.lost_write = outcome.result.text
        return self.answered(slot, outcome)

    async def keep(self) -> None:
        """A hold is stored by `held`, which knows what was shown."""

    async def join_parent(self) -> None:
        """Let a repeat of the parent's work, or the turn after it, find this script. Raises `StoreError`."""
        await self._parent.link(self._slot, self.name)

    async def held(self, shown: dict[str, str]) -> None:
        """Store the notes, so that the script can go on from here. Raises `Overtaken` and `StoreError`."""
        self.note(f"hold {time.time()}", dumps(shown))
        while not await self._add_segment():
            pass

    async def end(self, report: Result) -> None:
        """Let no copy go on. Raises `Overtaken` if one has meanwhile, so that `report` may be out of date."""
        with suppress(StoreError):
            if self.is_stored and (self.ending or not await self._add({"ending": dumps(report)})):
                raise Overtaken

    async def go_back_to_store(self) -> None:
        self._unsaved, self.lost_write = {}, None
        with suppress(StoreError):
            await self._load()

    async def steps(self) -> list[Step]:
        """The calls that have an outcome. It waits for a write that another copy is still running."""
        steps = []
        for slot, asked in self.all_asked():
            is_write = self.recall(f"claim {slot}") is not None
            if is_write and self.recall(f"result {slot}") is None:
                # It was cancelled, or is another copy's, so only the store knows if it was sent.
                with suppress(StoreError):
                    await self._load()
                if self.has_begun(slot):
                    self.answered(slot, await self.outcome_of(slot))
            if result := self.recall(f"result {slot}"):
                cut = self.recall(f"cut {slot}")
                steps.append(
                    Step(
                        slot,
                        asked,
                        parse_result(result),
                        is_write,
                        Truncation(*loads(cut)) if cut else None,
                    )
                )
        return steps

    def value(self, slot: str) -> Any:
        outcome = self._outcome(slot)
        return value_of(outcome) if outcome else None

    def _fields(self, slot: str, outcome: Outcome) -> dict[str, bytes]:
        """Only what a script gets is kept: the value, or the text of a failure."""
        result = outcome.result
        if result.is_error:
            return {f"result {slot}": dumps(replace(result, images=()))}
        value = value_of(outcome)
        fields = {
            f"result {slot}": dumps(Result("", ran=result.ran)),
            f"response {slot}": dumps({"result": {"structuredContent": value}}),
        }
        return fields | ({f"cut {slot}": dumps([*cut])} if (cut := cut_in(outcome)) else {})

    async def _claim(self, slot: str) -> bool:
        """The claim is a note, so the copy whose segment holds it makes the call."""
        self.note(claim := f"claim {slot}", b"true")
        await self.join_parent()
        if self._before_first_write and not self.is_stored:
            await self._before_first_write(self.name)
        while claim not in self._stored:
            if await self._add_segment():
                return True
        return False

    async def _add_segment(self) -> bool:
        """Says false if another copy was first, with notes that agree. Raises `Overtaken` if they do not."""
        self._check_not_overtaken()
        if await self._add(self._unsaved):
            self._unsaved = {}
            return True
        await self._load()
        self._check_not_overtaken()
        return False

    def _check_not_overtaken(self) -> None:
        if self.ending or any(self._stored.get(field, ours) != ours for field, ours in self._unsaved.items()):
            raise Overtaken

    async def _add(self, notes: dict[str, bytes]) -> bool:
        # Each note is JSON, which has no line break or tab of its own.
        lines = b"\n".join(b"%b\t%b" % (field.encode(), value) for field, value in notes.items())
        entry = Entry(self._key, f"segment {self._segments}", lines, owner=self._owner)
        (is_ours,) = await self._store.add([entry])
        if is_ours:
            self._segments += 1
            self._stored |= notes
        return is_ours

    async def _load(self) -> None:
        (fields,) = await self._store.read([self._key])
        self._take(fields)

    def _take(self, fields: dict[str, bytes]) -> None:
        self._segments, notes = 0, {}
        while (lines := fields.pop(f"segment {self._segments}", None)) is not None:
            self._segments += 1
            for field, _, value in (line.partition(b"\t") for line in lines.split(b"\n")):
                notes[field.decode()] = value
        self._stored = notes | fields
        self._is_repeat |= self.is_stored
        self.size = sum(map(len, (self._stored | self._unsaved).values()))
