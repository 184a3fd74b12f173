"""Turns that wrote, but whose reply never reached the client whole: it hung up, or the provider or the bridge failed.

Such a turn's record cannot be found by its reply. So a turn that is about to write first lists itself under its
question, in the same step as its journal's first entry. A later request in which that question has no reply, or one
that the bridge does not know, rebuilds the turn's rounds from the journal. Nothing depends on how the turn ended.

Where the conversation has a name or an id, the turn is also listed under its place in it. That finds it for a client
that has dropped the question as well.
"""

import itertools
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic import TypeAdapter

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, failure
from toolbridge.core.json import Json
from toolbridge.dialects.base import Reply
from toolbridge.dialects.translation import DIALECTS
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.planning import target_of
from toolbridge.execution.scripts.runner import results_in
from toolbridge.memory.history import squeezed
from toolbridge.memory.records import Record, Round
from toolbridge.store import Entry, Store, StoreError

REPLY = TypeAdapter(Reply)

_MOST_LISTED = 2000
_MOST_REBUILT = 16
# Enough of a reply's start to tell it from another reply to the same question.
_REPLY_START = 200

_CUT_SHORT = "[This reply was cut short.]"
_CUT_SHORT_AND_REPEATED = (
    "[This reply was cut short. A later attempt may have called tools again. Check first.]"
)
_NOT_REACHED = failure("the turn was cut short before this call had a result. It has changed nothing.")


def round_field(number: int) -> str:
    """Where a turn's journal has the model's reply."""
    return f"round {number}"


def call_slot(round_number: int, call: Call) -> str:
    # Some models use the same call ids in every round.
    return f"{round_number} {call.id}"


@dataclass(frozen=True, slots=True)
class Attempt:
    """A turn as it stood before its first write. These fields are part of the store's format."""

    journal: str
    question: str
    """The key that it is listed under."""
    record: Record
    """Without rounds, which are in the journal."""
    resumed_journal: str | None = None
    """That of the suspended round which the turn went on with."""
    inputs: list[Json] = field(default_factory=list)
    """The question as the client sent it, if the turn is also listed under its place."""


_ATTEMPT = TypeAdapter(Attempt)


class Listed(NamedTuple):
    """One attempt at a question."""

    at: float
    journal: str
    wrote: bool
    reply: str | None
    """How its reply began, if the bridge got to the end of it."""


class UnfinishedTurns:
    """One caller's attempts that wrote, and the records that can be rebuilt of them."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self._store = store
        self._scope = caller.scope
        self._owner = caller.identity.user

    def began(self, keys: Sequence[str], attempt: Attempt) -> list[Entry]:
        """What must be stored before the attempt's first write."""
        details = _ATTEMPT.dump_json(attempt, exclude_defaults=True)
        listings = self._marks(keys, attempt.journal, "wrote", str(time.time()))
        return [Entry(self._key(attempt.journal), "attempt", details, owner=self._owner), *listings]

    def answered(self, keys: Sequence[str], journal: str, reply: str) -> list[Entry]:
        return self._marks(keys, journal, "answered", squeezed(reply)[:_REPLY_START])

    async def failed_idle(self, question: str, journal: str) -> None:
        """List an attempt that wrote nothing, so that its conversation is not given an equal one's writes."""
        with suppress(StoreError):
            await self._store.add(self._marks([question], journal, "idle", str(time.time())))

    async def listed(self, keys: Sequence[str]) -> list[list[Listed]]:
        """The attempts under each key, oldest first."""
        return [sorted(_listed(fields)) for fields in await self._store.read(keys)]

    async def answer_to(self, listed: Sequence[Listed], reply: str, *, is_certain: bool) -> Record | None:
        """The record of a question of which the client kept `reply`. `is_certain`: all attempts are this chat's."""
        start = squeezed(reply)[:_REPLY_START]
        possible = [each for each in listed if each.reply is None or each.reply.startswith(start)]
        writers = [each for each in possible if each.wrote]
        if not writers:
            return None
        # A reply that was made to its end has nearly always arrived, and an earlier failure was tried again.
        cut_off = [each for each in writers if each.reply is None]
        likeliest = cut_off or writers
        rivals = [each for each in possible if not each.wrote and (each.at > likeliest[0].at or not cut_off)]
        attempts = await self._attempts(cut_off or writers[-1:] if is_certain else likeliest)
        if not attempts:
            return None
        record = await self._rebuilt(attempts)
        if is_certain or (len(likeliest) == 1 and not rivals):
            # An attempt that was answered may have been this conversation's too, with its reply lost on the way.
            is_last = not cut_off or cut_off[-1] is writers[-1]
            return _closed(record, reply, _CUT_SHORT if is_last else _CUT_SHORT_AND_REPEATED)
        return _names_only(record, reply)

    async def dropped(
        self, listed: Sequence[Listed], still_asked: Collection[str]
    ) -> list[tuple[list[Json], Record]]:
        """The inputs and record of each cut-off attempt at a place, apart from the questions `still_asked` there."""
        attempts = await self._attempts([each for each in listed if each.reply is None])
        return [
            (attempt.inputs, _closed(await self._rebuilt([attempt]), ""))
            for attempt in attempts
            if attempt.question not in still_asked
        ]

    async def _attempts(self, listed: Sequence[Listed]) -> list[Attempt]:
        keys = [self._key(each.journal) for each in listed[-_MOST_REBUILT:]]
        found = await self._store.read(keys) if keys else []
        return [_ATTEMPT.validate_json(fields["attempt"]) for fields in found if fields]

    async def _rebuilt(self, attempts: Sequence[Attempt]) -> Record:
        last, rounds, resumed = attempts[-1], [], None
        for attempt in attempts:
            if attempt.record.dialect == last.record.dialect:
                rounds += await _rounds_in(await Journal.resume(self._store, attempt.journal))
        if last.resumed_journal:
            resumed = await results_in(await Journal.resume(self._store, last.resumed_journal))
        return replace(last.record, rounds=rounds, resumed=resumed)

    def _key(self, journal: str) -> str:
        return f"attempt:{self._scope}:{journal}"

    def _marks(self, keys: Sequence[str], journal: str, kind: str, value: str) -> list[Entry]:
        return [Entry(key, f"{journal} {kind}", value.encode(), _MOST_LISTED, self._owner) for key in keys]


def _listed(fields: dict[str, bytes]) -> list[Listed]:
    listed = []
    for journal in {name.partition(" ")[0] for name in fields}:
        wrote, idle, reply = (fields.get(f"{journal} {kind}") for kind in ("wrote", "idle", "answered"))
        if at := wrote or idle:
            listed.append(Listed(float(at), journal, bool(wrote), None if reply is None else reply.decode()))
    return listed


async def _rounds_in(journal: Journal) -> list[Round]:
    results, rounds = await results_in(journal), []
    for number in itertools.count():
        if not (stored := journal.recall(round_field(number))):
            break
        reply = REPLY.validate_json(stored)
        answers = {call.id: results.get(call_slot(number, call), _NOT_REACHED) for call in reply.calls}
        rounds.append(Round(reply.items, reply.calls, answers))
    return rounds


def _closed(record: Record, reply: str, note: str = _CUT_SHORT) -> Record:
    """`record`, ended with what the client kept of the reply beyond the text of its rounds."""
    dialect = DIALECTS[record.dialect]
    said = squeezed("".join(dialect.summarize(item).text for each in record.rounds for item in each.items))
    kept = squeezed(reply)
    if said.startswith(kept):
        reply = ""
    elif said and kept.startswith(said):
        letters = [position for position, letter in enumerate(reply) if not letter.isspace()]
        reply = reply[letters[len(said)] :]
    ending = Round([dialect.assistant_item(f"{reply}\n\n{note}".lstrip())])
    return replace(record, rounds=[*record.rounds, ending])


def _names_only(record: Record, reply: str) -> Record:
    """The arguments and results may be another conversation's, but a model that is told nothing writes again."""
    names = {target_of(call) for each in record.rounds for call in each.calls if each.results[call.id].ran}
    warning = (
        f"[This reply was cut short. It may have called {', '.join(sorted(names)) or 'tools'}, "
        "with results that are not known. Check before calling again.]"
    )
    ending = Round([DIALECTS[record.dialect].assistant_item(f"{reply}\n\n{warning}".lstrip())])
    return replace(record.without_rounds(), dialect=record.dialect, rounds=[ending])
