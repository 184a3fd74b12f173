"""What the editors of both syntaxes share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Members = Mapping[str, Any]
"""New values by name. None removes a member, and a `Source` is put in as it was once written."""


@dataclass(frozen=True)
class Source:
    """A value with the text that it had, comments included."""

    value: Any
    text: str


def plain(value: Any) -> Any:
    return value.value if isinstance(value, Source) else value


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def splice(text: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """Replace each span, given as start, end and new text."""
    parts, done = [], 0
    for start, end, new in sorted(changes):
        parts += [text[done:start], new]
        done = max(done, end)
    return "".join(parts) + text[done:]
