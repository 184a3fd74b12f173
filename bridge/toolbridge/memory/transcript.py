"""The history as the model saw it: the client's items, with signatures and hidden rounds in their places."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbridge.core.calls import Result
from toolbridge.core.json import Json
from toolbridge.dialects.translation import DIALECTS, Translation
from toolbridge.execution.approvals import without_approvals
from toolbridge.memory.records import Record, Round, SuspendedRound, UnfinishedTurn
from toolbridge.memory.stubs import with_stubs
from toolbridge.profiles.providers import Images


class _Written(NamedTuple):
    """A stretch's items, which hold for as long as its round is shown alike and images go in the same place."""

    shown: Round | None
    images: Images
    items: list[Json]


@dataclass(slots=True)
class _Stretch:
    """A round, and all that follows it up to the next. Only a transcript's last stretch may grow."""

    round: Round | None
    then: list[Json] = field(default_factory=list)
    """The client's items after the round, among them its answers to its own calls."""
    written: _Written | None = None


class Snapshot(NamedTuple):
    """A transcript between two turns, from which any number of others can go on."""

    stretches: list[_Stretch]
    stubs: dict[str, str]
    tails: list[str]


class Transcript:
    """What the next upstream request's history is made from. It is in the upstream's dialect."""

    def __init__(self, translation: Translation, upstream: str) -> None:
        self.dialect = translation.upstream
        self.upstream = upstream
        self._translation = translation
        self._stretches = [_Stretch(None)]
        self._open_inputs: tuple[int, int, Sequence[Json]] = (1, 0, ())
        """For `add_note`: how many stretches there were, where in the last one the latest inputs begin, and those."""
        self.pause: SuspendedRound | None = None
        """Set while the last round waits to be resumed."""
        self.stubs: dict[str, str] = {}
        self.tail = ""
        """What the bridge has put after the latest inputs."""
        self.tails: list[str] = []
        """The lists of tools that it has put after any inputs."""
        self.has_dropped_reasoning = False
        self._shared = 0
        """How many of the first stretches a snapshot shares. Their rounds must be copied before any edit."""

    def snapshot(self) -> Snapshot:
        """Only while there is no `pause`, as the last round of one is still to change."""
        self._shared = len(self._stretches)
        return Snapshot(_with_own_end(self._stretches), {**self.stubs}, [*self.tails])

    def restore(self, snapshot: Snapshot) -> None:
        self._stretches, self._shared = _with_own_end(snapshot.stretches), len(snapshot.stretches)
        self.stubs, self.tails = {**snapshot.stubs}, [*snapshot.tails]

    @property
    def rounds(self) -> list[Round]:
        return [stretch.round for stretch in self._stretches if stretch.round]

    @property
    def last_round(self) -> Round | None:
        return self._stretches[-1].round

    def replay(self, inputs: list[Json], reply: list[Json], record: Record | None) -> None:
        """Add an earlier exchange, as its record says that it went."""
        if self.pause is None and (record is None or (record.is_bare and record.upstream == self.upstream)):
            self._stretches[-1].then += self._translation.items(inputs + reply, self._translation.door)
            return
        record = record or Record(upstream=self.upstream)
        self.add_inputs(self.replay_unfinished(inputs, record.unfinished), record.tail)
        paused, self.pause = self.last_round if self.pause else None, record.pause
        self.stubs |= record.stubs
        if record.dropped_reasoning:
            self._strip()
        if paused:
            paused.results.update(record.resumed or {})
        is_own = record.upstream == self.upstream
        if not record.rounds and not (paused and record.resumed is not None):
            door = self._translation.door
            # Translation leaves reasoning out by itself, and refuses what it cannot carry.
            copy = reply if is_own or self._translation.is_needed else door.portable(reply)
            self._stretches[-1].then += self._translation.items(copy, door)
        for stored in record.rounds:
            source, items = DIALECTS[record.dialect], list(stored.items)
            if not is_own or source is not self.dialect:
                items = list(self._translation.items(source.portable(items), source))
            if stored is record.rounds[-1] and not self._translation.is_needed:
                items = self.dialect.in_place_of(items, reply)
            self.add_round(Round(items, stored.calls, dict(stored.results)))

    def replay_unfinished(self, inputs: list[Json], turns: Sequence[UnfinishedTurn]) -> list[Json]:
        """Add the turns that lie among `inputs`, and give the inputs that come after them."""
        for turn in turns:
            asked, inputs = turn.cut.split(inputs)
            self.replay(asked + turn.inputs, [], turn.record)
        return inputs

    def add_inputs(self, inputs: Sequence[Json], tail: str) -> None:
        if self.pause and self.pause.hold:
            inputs = self._translation.door.edit_user_text(inputs, without_approvals)
        inputs = self._translation.items(inputs, self._translation.door)
        stretch = self._stretches[-1]
        self._open_inputs, self.tail = (len(self._stretches), len(stretch.then), inputs), tail
        self.tails.append(tail)
        stretch.then += self.dialect.add_user_text(inputs, tail) if tail else inputs

    def add_note(self, note: str) -> None:
        """Add to the tail of the latest inputs, unless the model has already replied to them."""
        stretches, start, inputs = self._open_inputs
        if stretches == len(self._stretches) and note not in self.tail and (inputs or self.pause):
            self.tail = f"{self.tail}\n\n{note}" if self.tail else note
            self._stretches[-1].then[start:] = self.dialect.add_user_text(inputs, self.tail)

    def add_results(self, results: Mapping[str, Result]) -> None:
        """Answer calls of the last round."""
        assert self.last_round
        self.last_round.results.update(results)

    def add_stubs(self, stubs: Mapping[str, str]) -> None:
        self.stubs |= stubs

    def rounds_to_edit(self) -> list[Round]:
        """The rounds, for a change in place that no snapshot is to see."""
        self._unshare()
        return self.rounds

    def shown_rounds(self) -> list[Round]:
        """The rounds as the model is shown them, with their stubs."""
        if not self.stubs:
            return self.rounds
        positions = itertools.count()
        return [
            with_stubs(next(positions), each, self.stubs, self.dialect) if each.calls else each
            for each in self.rounds
        ]

    def drop_reasoning(self) -> bool:
        """Leave out all the reasoning so far, now and in later turns. Says whether there was any."""
        before = self.items()
        self._strip()
        self.has_dropped_reasoning = True
        return self.items() != before

    def add_round(self, added: Round) -> None:
        self._stretches.append(_Stretch(added))

    def items(self, images: Images = "after") -> list[Json]:
        *closed, last = [None, *self.shown_rounds()]
        items: list[Json] = []
        for shown, stretch in zip(closed, self._stretches, strict=False):
            written = stretch.written
            if not (written and written.shown is shown and written.images == images):
                written = stretch.written = _Written(
                    shown, images, self._items_of(shown, stretch.then, images)
                )
            items += written.items
        return items + self._items_of(last, self._stretches[-1].then, images)

    def _items_of(self, shown: Round | None, then: list[Json], images: Images) -> list[Json]:
        if not (shown and shown.calls):
            return shown.items + then if shown else then
        # Answers belong to the nearest reply before them, and a later one may use the same ids.
        own = next((i for i, item in enumerate(then) if self._is_reply(item)), len(then))
        return [
            *shown.items,
            *self.dialect.answer(shown.calls, shown.results, then[:own], images),
            *then[own:],
        ]

    def _unshare(self) -> None:
        """Take copies that may be edited. This turn's own rounds stay themselves, as its record is to show the edit."""
        for position, stretch in enumerate(self._stretches):
            done = stretch.round
            if done and position < self._shared:
                done = Round([*done.items], done.calls, {**done.results})
            self._stretches[position] = _Stretch(done, [*stretch.then])
        self._shared = 0

    def _strip(self) -> None:
        self._unshare()
        for stretch in self._stretches:
            stretch.then = self.dialect.portable(stretch.then)
            if stretch.round:
                stretch.round.items[:] = self.dialect.portable(stretch.round.items)

    def _is_reply(self, item: Json) -> bool:
        return self.dialect.summarize(item).role == "assistant"


def _with_own_end(stretches: list[_Stretch]) -> list[_Stretch]:
    """A copy that can grow."""
    return [*stretches[:-1], _Stretch(stretches[-1].round, [*stretches[-1].then])]
