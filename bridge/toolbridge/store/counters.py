"""Counters, the only things in a store that change. Each starts again from zero when its window ends."""

from collections.abc import Sequence
from typing import NamedTuple


class Counter(NamedTuple):
    """An amount to add to the count under a key."""

    key: str
    amount: int
    most: int | None
    """At this count it is full."""
    window_s: float
    """How long the count lasts, from when it is first added to."""
    owner: str | None = None


class Count(NamedTuple):
    """Where a counter stands, and the time at which it starts again."""

    value: int
    ends: float


def advance(
    counters: Sequence[Counter], counts: Sequence[Count | None], now: float
) -> tuple[list[float], dict[Counter, Count]]:
    """What `Store.count` answers when the counters stand at `counts`, and the new counts to keep."""
    running = {
        counter: count if count and count.ends > now else Count(0, now + counter.window_s)
        for counter, count in zip(counters, counts, strict=True)
    }
    waits = [
        count.ends - now if counter.most is not None and count.value >= counter.most else 0
        for counter, count in running.items()
    ]
    added = {each: Count(value + each.amount, ends) for each, (value, ends) in running.items() if each.amount}
    return waits, {} if any(waits) else added
