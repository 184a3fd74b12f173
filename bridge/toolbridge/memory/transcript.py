"""The history as the model saw it: the client's items, with signatures and hidden rounds in their places."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from toolbridge.core.calls import Result
from toolbridge.core.json import Json, digest
from toolbridge.dialects.translation import DIALECTS, Translation
from toolbridge.execution.approvals import without_approvals
from toolbridge.memory.history import Exchange
from toolbridge.memory.records import Record, Round, SuspendedRound
from toolbridge.profiles.providers import Images


def stub_key(call_id: str, result: Result) -> str:
    # The text alone would also match the `read_result` call that fetches it back. Some servers reuse ids.
    return digest(call_id, result.text)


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
        self.has_dropped_reasoning = False

    @property
    def rounds(self) -> Iterator[Round]:
        return (stretch.round for stretch in self._stretches if stretch.round)

    @property
    def last_round(self) -> Round | None:
        return self._stretches[-1].round

    def replay(self, exchange: Exchange, record: Record | None) -> None:
        """Add an earlier exchange, as its record says that it went."""
        if self.pause is None and (record is None or (record.is_bare and record.upstream == self.upstream)):
            self._stretches[-1].then += self._translation.items(
                exchange.inputs + exchange.reply, self._translation.door
            )
            return
        record = record or Record(upstream=self.upstream)
        self.add_inputs(exchange.inputs, record.tail)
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
            copy = exchange.reply if is_own or self._translation.is_needed else door.portable(exchange.reply)
            self._stretches[-1].then += self._translation.items(copy, door)
        for stored in record.rounds:
            source, items = DIALECTS[record.dialect], list(stored.items)
            if not is_own or source is not self.dialect:
                items = list(self._translation.items(source.portable(items), source))
            if stored is record.rounds[-1] and not self._translation.is_needed:
                items = self.dialect.in_place_of(items, exchange.reply)
            self.add_round(Round(items, stored.calls, dict(stored.results)))

    def add_inputs(self, inputs: Sequence[Json], tail: str) -> None:
        if self.pause and self.pause.hold:
            inputs = self._translation.door.edit_user_text(inputs, without_approvals)
        inputs = self._translation.items(inputs, self._translation.door)
        stretch = self._stretches[-1]
        self._open_inputs, self.tail = (stretch, len(stretch.then), inputs), tail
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

    def add_stub(self, key: str, stub: str) -> None:
        self.stubs[key] = stub

    def drop_reasoning(self) -> bool:
        """Leave out all the reasoning so far, now and in later turns. Says whether there was any."""
        before = self.items()
        self._strip()
        self.has_dropped_reasoning = True
        return self.items() != before

    def add_round(self, added: Round) -> None:
        self._stretches.append(_Stretch(added))

    def items(self, images: Images = "after") -> list[Json]:
        items: list[Json] = []
        for stretch in self._stretches:
            if stretch.round is None or not stretch.round.calls:
                items += (*stretch.round.items, *stretch.then) if stretch.round else stretch.then
                continue
            results = stretch.round.results
            if self.stubs:
                results = {call_id: self._stubbed(call_id, result) for call_id, result in results.items()}
            # Answers belong to the nearest reply before them, and a later one may use the same ids.
            own = next((i for i, item in enumerate(stretch.then) if self._is_reply(item)), len(stretch.then))
            items += stretch.round.items
            items += self.dialect.answer(stretch.round.calls, results, stretch.then[:own], images)
            items += stretch.then[own:]
        return items

    def _strip(self) -> None:
        for stretch in self._stretches:
            stretch.then = self.dialect.portable(stretch.then)
            if stretch.round:
                stretch.round.items[:] = self.dialect.portable(stretch.round.items)

    def _is_reply(self, item: Json) -> bool:
        return self.dialect.summarize(item).role == "assistant"

    def _stubbed(self, call_id: str, result: Result) -> Result:
        stub = self.stubs.get(stub_key(call_id, result))
        return result if stub is None else replace(result, text=stub, images=())
