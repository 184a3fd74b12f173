"""Running sums by the minute, the hour and the day, so that the usage of any period is a few dozen look-ups."""

from collections.abc import Iterable, Iterator
from operator import add
from typing import Literal, NamedTuple, get_args

from toolbridge.core.json import Json
from toolbridge.telemetry.spans import FAILED

Dimension = Literal["user", "key", "tool", "model"]
_DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

MINUTE = 60
_LENGTHS = (86400, 3600, MINUTE)


class Usage(NamedTuple):
    """What some entries add up to. The order of the fields is part of the store's format."""

    requests: int = 0
    turns: int = 0
    """The requests that went to a model."""
    rounds: int = 0
    calls: int = 0
    """Not those that were held or refused."""
    failed_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    billed: int = 0
    everything: int = 0
    """With `billed`, the two sides of a `Saving`."""


class Bucket(NamedTuple):
    """A minute, an hour or a day, in seconds since the epoch."""

    length: int
    start: int


Tallies = dict[tuple[Dimension, Bucket, str], list[int]]
"""The fields of a `Usage`, for each name in each bucket. An entry with no such name counts under the empty one."""


def usage_of(entry: Json) -> Usage:
    if entry["kind"] == "call":
        return Usage(
            calls=int(entry["outcome"] not in ("held", "refused")),
            failed_calls=int(entry["outcome"] in FAILED and "ms" in entry),
        )
    if "is_from_stranger" in entry:
        # Anyone can send such a request, under any name.
        return Usage()
    rounds = len(entry.get("rounds", ()))
    sent, cached, _, received = entry.get("tokens", (0, 0, 0, 0))
    return Usage(1, min(rounds, 1), rounds, 0, 0, sent, cached, received, *entry.get("saving", (0, 0)))


def total(usages: Iterable[Iterable[int]]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


def name_in(entry: Json, dimension: Dimension) -> str | None:
    """None if the entry does not count in this dimension, as a request does not among tools."""
    name: str | None = entry.get(dimension, None if dimension == "tool" else "")
    return name


def changes(added: Iterable[Json], removed: Iterable[Json]) -> Tallies:
    """What to add to the tallies when some entries come and others go."""
    # A batch is mostly of one minute and a few callers, so entries that count alike are summed first.
    alike: dict[tuple[int, tuple[str | None, ...]], list[Iterable[int]]] = {}
    for entries, is_added in ((added, True), (removed, False)):
        for entry in entries:
            usage = usage_of(entry)
            names = tuple([name_in(entry, dimension) for dimension in _DIMENSIONS])
            counts = usage if is_added else [-count for count in usage]
            alike.setdefault((int(entry["at"]) // MINUTE * MINUTE, names), []).append(counts)
    tallies: Tallies = {}
    for (minute, names), usages in alike.items():
        if not any(usage := total(usages)):
            continue
        buckets = [Bucket(length, minute - minute % length) for length in _LENGTHS]
        for dimension, name in zip(_DIMENSIONS, names, strict=True):
            for bucket in buckets if name is not None else ():
                place = (dimension, bucket, name or "")
                tallies[place] = [*map(add, tallies[place], usage)] if place in tallies else [*usage]
    return tallies


def cover(start: int, end: int) -> Iterator[Bucket]:
    """The fewest buckets that fill the time from one whole minute to another."""
    while start < end:
        length = next(each for each in _LENGTHS if start % each == 0 and start + each <= end)
        yield Bucket(length, start)
        start += length


def ranked(usages: dict[str, Usage]) -> list[tuple[str, Usage]]:
    """The heaviest first: by tokens, and then by calls."""
    return sorted(
        usages.items(), key=lambda of: (-of[1].input_tokens - of[1].output_tokens, -of[1].calls, of[0])
    )
