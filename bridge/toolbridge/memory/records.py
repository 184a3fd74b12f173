"""What is stored for each reply that a client gets, and how a reply in a later request finds its record again.

A client sends back only what it saw, so the tool rounds behind each reply have to be put back. Most clients send no
id for a reply. So a record is stored under a hash of the conversation up to and including that reply, as the client
will resend it (`history`). A later request hashes its own history in the same way, and looks up each reply.

One key can hold several records: the same words may get the same answer twice, with different calls behind it. These
are "twins", and giving a reply the rounds of its twin would tell the model of calls that this conversation never made.
So each record names its parent, the record that its own turn went on from. Matching starts at the latest reply and
walks back: once one record is known to be right, it names the one before it. Where twins cannot be told apart, the
reply gets no rounds, only the selection, which follows from the visible history and so is the same for all of them,
and a warning that names the tools which may have written.

The fields of these classes are part of the store's format.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from toolbridge.core.calls import Call, Result
from toolbridge.core.json import Json
from toolbridge.execution.approvals import Hold
from toolbridge.memory.history import Cut, Exchange

MOST_TWINS = 8
"""A key takes no more records than this, unless its conversation has a name."""


@dataclass(frozen=True, slots=True)
class Round:
    """One reply of the model, and the results that the bridge has for its calls."""

    items: list[Json]
    calls: list[Call] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SuspendedRound:
    """The last round still has calls to run, once the client has answered its own or the user has approved."""

    journal: str
    with_client: list[str] = field(default_factory=list)
    hold: Hold | None = None


@dataclass(frozen=True, slots=True)
class UnfinishedTurn:
    """An earlier turn of which the client kept no reply, so that it belongs among a later turn's inputs."""

    cut: Cut
    record: "Record"
    inputs: list[Json] = field(default_factory=list)
    """Its question, if the client dropped that too."""


@dataclass(frozen=True, slots=True)
class Record:
    """What one turn did that its client did not see."""

    parent: str | None = None
    """The latest earlier record whose rounds this turn was given."""
    parent_key: str = ""
    """Where that one is stored, which finds it when the history no longer leads there."""
    gist: str = ""
    """Shows which exchange a record is for, when it has been found in that way."""
    prompt: str = ""
    """A digest of what the reply answered, to tell apart equal replies in a named conversation."""
    history: str = ""
    """The same for all that came before."""
    dialect: str = ""
    """The upstream's, which the rounds are in."""
    upstream: str = ""
    """Who made the reply, and so may be sent its reasoning."""
    dropped_reasoning: bool = False
    """The upstream refused the reasoning of earlier turns, and got none of it from this turn on."""

    block: str | None = None
    """Where the conversation's function definitions are stored."""
    narrowing: str | None = None
    tail: str = ""
    """The signatures that follow the user's message."""
    described: tuple[str, ...] = ()
    detailed: tuple[str, ...] = ()
    """Those of the `described` tools that were told with their arguments' formats."""

    unfinished: list[UnfinishedTurn] = field(default_factory=list)
    resumed: dict[str, Result] | None = None
    """Results for the round that an earlier record left paused."""
    rounds: list[Round] = field(default_factory=list)
    """What the client's copy of the reply stands for. Empty if that copy is all there was."""
    wrote: tuple[str, ...] = ()
    """The tools that changed something."""
    pause: SuspendedRound | None = None
    granted: tuple[str, ...] = ()
    """Tools approved for the rest of the conversation."""
    stubs: dict[str, str] = field(default_factory=dict)
    """What replaces each part of the history that took too much room. See `stubs`."""

    @property
    def is_bare(self) -> bool:
        """Whether the model saw just what the client did."""
        return not (
            self.tail or self.rounds or self.unfinished or self.pause or self.stubs or self.dropped_reasoning
        )

    def without_rounds(self) -> "Record":
        """The selection alone, which follows from the visible history and so is safe to give to a twin."""
        return Record(
            upstream=self.upstream,
            block=self.block,
            narrowing=self.narrowing,
            tail=self.tail,
            described=self.described,
            detailed=self.detailed,
        )

    def without_tools(self) -> "Record":
        """What a request with the tools off may use: the reasoning of a reply that ran none."""
        is_plain = not self.pause and self.resumed is None and not any(each.results for each in self.rounds)
        return Record(
            dialect=self.dialect,
            upstream=self.upstream,
            dropped_reasoning=self.dropped_reasoning,
            rounds=self.rounds if is_plain else [],
        )


Candidates = Mapping[str, Record]


class MatchedRecord(NamedTuple):
    """The record that was found for one reply."""

    id: str | None
    """None if the reply's own record could not be told from a twin. `record` then holds the selection alone."""
    record: Record
    key: str = ""
    """Where it is stored, if that is not the exchange's own key."""


def match_records(exchanges: Sequence[Exchange], stored: Sequence[Candidates]) -> list[MatchedRecord | None]:
    """The record of each exchange, given all that are stored under its key."""
    matches: list[MatchedRecord | None] = [None] * len(exchanges)
    child: Record | None = None
    # Backwards, because a record that is known to be ours names the one before it.
    for position in reversed(range(len(exchanges))):
        candidates = stored[position]
        if not candidates:
            continue
        if child is None:
            ids = _likeliest(position, exchanges[position], stored)
        else:
            ids = [child.parent] if child.parent is not None and child.parent in candidates else []
            if not ids and child.parent is not None and not _is_stored_before(child.parent, position, stored):
                # The client has dropped the parent's turn from the history, so the chain starts afresh.
                ids = _likeliest(position, exchanges[position], stored)
        if len(ids) > 1 and not _is_full(candidates) and _are_one_turn([candidates[name] for name in ids]):
            ids = [min(ids)]
        if len(ids) == 1:
            child = candidates[ids[0]]
            matches[position] = MatchedRecord(ids[0], child)
        else:
            matches[position] = MatchedRecord(
                None, _in_doubt([candidates[name] for name in sorted(ids or candidates)])
            )
    return matches


def _is_full(candidates: Candidates) -> bool:
    """Whether the key may have had no room for this reply's own record."""
    # Only the records of a named conversation have a `history`, and its keys have no limit.
    return len(candidates) >= MOST_TWINS and not any(record.history for record in candidates.values())


def _are_one_turn(twins: Sequence[Record]) -> bool:
    """A retry stores its turn again, and differently if a tool's definition has changed meanwhile."""

    def work(record: Record) -> tuple[object, ...]:
        calls = [(each.calls, each.results) for each in record.rounds]
        return calls, record.resumed, record.pause, record.parent, record.granted

    return bool(twins[0].wrote) and all(work(twin) == work(twins[0]) for twin in twins)


def _in_doubt(twins: Sequence[Record]) -> Record:
    """Arguments and results may be another conversation's, but a model that is told nothing writes again."""
    record, names = (
        twins[0].without_rounds(),
        ", ".join(sorted({name for twin in twins for name in twin.wrote})),
    )
    if not names:
        return record
    warning = (
        f"[The reply to this may have called {names}, with unknown results. Check before calling again.]"
    )
    return replace(record, tail=f"{record.tail}\n\n{warning}".lstrip())


def _likeliest(position: int, exchange: Exchange, stored: Sequence[Candidates]) -> list[str]:
    """Equal replies under one key are told apart by what came before them, where that differs."""
    candidates = stored[position]
    if len(candidates) == 1:
        return list(candidates)
    if exact := [name for name, record in candidates.items() if record.history == exchange.history]:
        return exact
    prompt = exchange.prompt
    ids = [name for name, record in candidates.items() if record.prompt == prompt] or list(candidates)
    depths = {name: _ancestors_in_place(candidates[name], position, stored) for name in ids}
    deepest = max(depths.values())
    return [name for name in ids if depths[name] == deepest]


def _ancestors_in_place(record: Record, position: int, stored: Sequence[Candidates]) -> int:
    depth = 0
    while depth < position and (parent := stored[position - depth - 1].get(record.parent or "")):
        record, depth = parent, depth + 1
    return depth


def _is_stored_before(name: str, position: int, stored: Sequence[Candidates]) -> bool:
    return any(name in stored[earlier] for earlier in reversed(range(position)))
