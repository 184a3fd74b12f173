"""The history as the model saw it: the client's items, with signatures and hidden rounds in their places."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from toolbridge.approval import without_approvals
from toolbridge.calls.model import Result
from toolbridge.dialects.interface import Dialect
from toolbridge.memory.history import Exchange
from toolbridge.memory.records import Pause, Record, Round
from toolbridge.wire import Json, digest


def stub_key(call_id: str, result: Result) -> str:
    # The text alone would also match the `read_result` call that fetches it back. Some servers reuse ids.
    return digest(call_id, result.text)


@dataclass(slots=True)
class _Stretch:
    round: Round | None
    then: list[Json] = field(default_factory=list)
    """The client's items after the round, among them its answers to its own calls."""


class Transcript:
    def __init__(self, dialect: Dialect, upstream: str) -> None:
        self._dialect = dialect
        self._upstream = upstream
        self._stretches = [_Stretch(None)]
        self.pause: Pause | None = None
        """Set while the last round waits to be resumed."""
        self.stubs: dict[str, str] = {}

    @property
    def rounds(self) -> Iterator[Round]:
        return (stretch.round for stretch in self._stretches if stretch.round)

    @property
    def last_round(self) -> Round | None:
        return self._stretches[-1].round

    def replay(self, exchange: Exchange, record: Record | None) -> None:
        """Add an earlier exchange, as its record says that it went."""
        self.add_inputs(exchange.inputs, record.tail if record else "")
        paused, self.pause = self.last_round if self.pause else None, None
        if record is not None:
            self.stubs |= record.stubs
        if record is None or record.dialect != self._dialect.name or not (record.rounds or paused):
            self._stretches[-1].then += exchange.reply
            return
        if paused:
            paused.results.update(record.resumed or {})
            if record.resumed is None and not record.rounds:
                self._stretches[-1].then += exchange.reply
        for stored in record.rounds:
            items = (
                stored.items if record.upstream == self._upstream else self._dialect.portable(stored.items)
            )
            self.add_round(Round(items, stored.calls, dict(stored.results)))
        self.pause = record.pause

    def add_inputs(self, inputs: Sequence[Json], tail: str) -> None:
        if self.pause and self.pause.hold:
            inputs = self._dialect.edit_user_text(inputs, without_approvals)
        self._stretches[-1].then += self._dialect.add_user_text(inputs, tail) if tail else inputs

    def add_round(self, added: Round) -> None:
        self._stretches.append(_Stretch(added))

    def items(self) -> list[Json]:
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
            items += self._dialect.answer(stretch.round.calls, results, stretch.then[:own])
            items += stretch.then[own:]
        return items

    def _is_reply(self, item: Json) -> bool:
        return self._dialect.said(item).role == "assistant"

    def _stubbed(self, call_id: str, result: Result) -> Result:
        stub = self.stubs.get(stub_key(call_id, result))
        return result if stub is None else replace(result, text=stub, images=())
