"""What is stored for each reply that a client gets. These fields are part of the store's format."""

from dataclasses import dataclass, field

from toolbridge.calls.model import Call, Result
from toolbridge.wire import Json


@dataclass(frozen=True, slots=True)
class Round:
    """One reply of the model, and the results that the bridge has for its calls."""

    items: list[Json]
    calls: list[Call] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Hold:
    call_id: str
    code: str
    expires: float


@dataclass(frozen=True, slots=True)
class Pause:
    """The last round still has calls to run, once the client has answered its own or the user has approved."""

    journal: str
    with_client: list[str] = field(default_factory=list)
    hold: Hold | None = None


@dataclass(frozen=True, slots=True)
class Record:
    parent: str | None = None
    """The latest earlier record whose rounds this turn was given."""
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

    resumed: dict[str, Result] | None = None
    """Results for the round that an earlier record left paused."""
    rounds: list[Round] = field(default_factory=list)
    """What the client's copy of the reply stands for. Empty if that copy is all there was."""
    pause: Pause | None = None
    granted: tuple[str, ...] = ()
    """Tools approved for the rest of the conversation."""
    stubs: dict[str, str] = field(default_factory=dict)
    """What replaces each result that overflowed the context, by `stub_key`."""

    @property
    def is_bare(self) -> bool:
        """Whether the model saw just what the client did."""
        return not (self.tail or self.rounds or self.pause or self.stubs or self.dropped_reasoning)

    def without_rounds(self) -> "Record":
        """The selection alone, which follows from the visible history and so is safe to give to a twin."""
        return Record(
            upstream=self.upstream,
            block=self.block,
            narrowing=self.narrowing,
            tail=self.tail,
            described=self.described,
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
