"""The history as the model saw it: the client's items, with signatures and hidden rounds in their places."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from toolbridge.core.calls import Result
from toolbridge.core.json import Json
from toolbridge.dialects.translation import DIALECTS, Translation
from toolbridge.execution.approvals import without_approvals
from toolbridge.memory.records import Record, Round, SuspendedRound, UnfinishedTurn
from toolbridge.memory.stubs import with_stubs
from toolbridge.profiles.providers import Images


@dataclass(slots=True)
class _Stretch:
    round: Round | None
    then: list[Json] = field(default_factory=list)
    """The client's items after the round, among them its answers to its own calls."""


class Transcript:
    """What the next upstream request's history is made from. It is in the upstream's dialect."""

    def __init__(self, translation: Translation, upstream: str) -> None:
        self.dialect = translation.upstream
        self.upstream = upstream
        self._translation = translation
        self._stretches = [_Stretch(None)]
        self._open_inputs: tuple[_Stretch, int, Sequence[Json]] = (self._stretches[0], 0, ())
        self.pause: SuspendedRound | None = None
        """Set while the last round waits to be resumed."""
        self.stubs: dict[str, str] = {}
        self.tail = ""
        """What the bridge has put after the latest inputs."""
        self.tails: list[str] = []
        """The lists of tools that it has put after any inputs."""
        self.has_dropped_reasoning = False

    @property
    def rounds(self) -> Iterator[Round]:
        return (stretch.round for stretch in self._stretches if stretch.round)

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
        self._open_inputs, self.tail = (stretch, len(stretch.then), inputs), tail
        self.tails.append(tail)
        stretch.then += self.dialect.add_user_text(inputs, tail) if tail else inputs

    def add_note(self, note: str) -> None:
        """Add to the tail of the latest inputs, unless the model has already replied to them."""
        stretch, start, inputs = self._open_inputs
        if stretch is self._stretches[-1] and note not in self.tail and (inputs or self.pause):
            self.tail = f"{self.tail}\n\n{note}" if self.tail else note
            stretch.then[start:] = self.dialect.add_user_text(inputs, self.tail)

    def add_results(self, results: Mapping[str, Result]) -> None:
        """Answer calls of the last round."""
        assert self.last_round
        self.last_round.results.update(results)

    def add_stubs(self, stubs: Mapping[str, str]) -> None:
        self.stubs |= stubs

    def shown_rounds(self) -> list[Round]:
        """The rounds as the model is shown them, with their stubs."""
        if not self.stubs:
            return [*self.rounds]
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
        items = list(self._stretches[0].then)
        for stretch, shown in zip(self._stretches[1:], self.shown_rounds(), strict=True):
            items += shown.items
            if not shown.calls:
                items += stretch.then
                continue
            # Answers belong to the nearest reply before them, and a later one may use the same ids.
            own = next((i for i, item in enumerate(stretch.then) if self._is_reply(item)), len(stretch.then))
            items += self.dialect.answer(shown.calls, shown.results, stretch.then[:own], images)
            items += stretch.then[own:]
        return items

    def _strip(self) -> None:
        for stretch in self._stretches:
            stretch.then = self.dialect.portable(stretch.then)
            if stretch.round:
                stretch.round.items[:] = self.dialect.portable(stretch.round.items)

    def _is_reply(self, item: Json) -> bool:
        return self.dialect.summarize(item).role == "assistant"
