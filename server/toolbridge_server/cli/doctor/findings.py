"""What a check says."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Level = Literal["failure", "warning", "note", "ok"]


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
