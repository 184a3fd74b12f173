"""Counts and lists as they stand in a sentence."""

from collections.abc import Iterable

_MOST_NAMED = 6


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    if len(others) > _MOST_NAMED:
        others, last = others[:_MOST_NAMED], f"{len(others) + 1 - _MOST_NAMED:,} more"
    return f"{', '.join(others)} and {last}" if others else last
