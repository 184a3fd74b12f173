"""What a script is given, and what it leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from toolbridge.core.json import Json


@dataclass(frozen=True)
class Limits:
    """What one script may use."""

    cpu_s: float = 10
    total_s: float = 600
    """From start to end, with the time that it sleeps or waits for its host."""
    memory_mb: int = 256
    printed_characters: int = 4_000_000


@dataclass(frozen=True)
class Failure:
    """A host's answer that the script gets as a `ToolError`, which it can catch."""

    message: str


class Host(Protocol):
    """All that a script can reach. A method that raises ends the script, and `Sandbox.run` raises the same.

    Given the same code, seed and answers, a script asks the same things in the same order.
    """

    async def calls(self, batch: Sequence[tuple[str, Json]]) -> Sequence[object]:
        """A JSON value or a `Failure` for each tool name and arguments. `call_tool` can give any name."""

    async def result(self, result_id: str) -> object:
        """An earlier result as a JSON value, or a `Failure`."""

    async def now(self) -> float:
        """Seconds since the epoch. Asked only if the script reads a clock, and once at most between calls."""

    async def sleep(self, seconds: float) -> None:
        """Wait. The script's clocks move on by `seconds` even if this returns at once."""


Cause = Literal["exception", "cpu", "time", "memory", "output", "recursion", "crash", "unavailable"]


@dataclass(frozen=True)
class ScriptError:
    """Why a script stopped early, in words from which its author can mend it."""

    cause: Cause
    message: str
    line: int | None = None
    source: str = ""
    """The text of that line."""

    def __str__(self) -> str:
        return f"{self.message}\n  line {self.line}: {self.source}" if self.line else self.message


@dataclass(frozen=True)
class ScriptEnd:
    """What a script leaves for its author."""

    printed: str = ""
    value: object = None
    """Of its last expression, as a JSON value. What JSON cannot hold is turned into text."""
    error: ScriptError | None = None
    warning: str = ""
    """What did not run, though the script got to its end."""
