"""What the ranker is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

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
