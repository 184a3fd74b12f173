"""What a check says."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Level = Literal["failure", "warning", "note", "ok"]

_MOST_NAMED = 6


@dataclass(frozen=True)
class Finding:
    """One result of a check: what was found, how serious it is, and what to do about it."""

    level: Level
    check: str
    """The kind of finding, as a name for scripts."""
    message: str
    fix: str | None = None
    """What to do. Only an `ok` has none."""
    tools: Sequence[str] = ()
    """The public names of all the tools concerned."""
    detail: str | None = None
    """Lines to show as they are."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    if len(others) > _MOST_NAMED:
        others, last = others[:_MOST_NAMED], f"{len(others) + 1 - _MOST_NAMED:,} more"
    return f"{', '.join(others)} and {last}" if others else last
