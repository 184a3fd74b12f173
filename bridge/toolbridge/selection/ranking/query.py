"""What the ranker is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbridge.core.caller import Caller
from toolbridge.core.tools import Tool

NAMED_SCORE = 2.0


@dataclass(frozen=True)
class Query:
    """What a conversation asks for at its latest user turn."""

    texts: Sequence[str]
    """The user's own text of each turn so far, oldest first."""
    last_reply: str = ""
    """What the assistant said just before the latest turn, which is what "yes, do it" refers to."""
    used: Sequence[str] = ()
    """Public names of the tools called so far, oldest first."""
    caller: Caller | None = None
    """Who asks. What has been learned from their key or groups counts."""

    @property
    def latest(self) -> str:
        return self.texts[-1] if self.texts else ""


class Example(NamedTuple):
    """A tool that was called with success, and the meaning of the request that led to it."""

    tool: str
    vector: bytes


@dataclass(frozen=True, eq=False)
class Learned:
    """All that has been learned from some callers. It never changes, so an index can keep its own form of it."""

    examples: list[Example] = field(default_factory=list)


@dataclass(frozen=True)
class Match:
    """A tool, and how well it fits a query."""

    tool: Tool
    score: float
    """Above 0.5 is a likely match and below 0.2 is noise. A named tool has `NAMED_SCORE` or more."""
    gist: str = ""
    """The tool's description, without what the other tools of its server repeat."""


@dataclass(frozen=True)
class Ranking:
    """The matches for one query, best first."""

    matches: list[Match]
    lacks_translation: bool
    """Whether the request is in another language, and was ranked without the multilingual model."""
