"""The one interface that every history has."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from toolbridge.core.json import Json, loads
from toolbridge.history import tallies
from toolbridge.history.entries import Filter, line_of
from toolbridge.history.tallies import MINUTE, Bucket, Dimension, Tallies, Usage
from toolbridge.telemetry.spans import serial_at

PAGE = 500
_DAY_S = 86400


class Addition(NamedTuple):
    """An entry on its way into the history."""

    entry: Json
    calls: Sequence[Json] = ()
    """The entries of a request's calls, by whose words it is found too."""
    replaces: Json | None = None
    """What was stored of the same call before it ended."""


class Row(NamedTuple):
    """An entry as it is stored."""

    entry: Json
    line: str


class History(ABC):
    """Keeps entries for the retention period, finds them and adds them up. Any method may raise `StoreError`."""

    def __init__(self, retention_s: float) -> None:
        self._retention_s = retention_s

    async def add(self, additions: Sequence[Addition]) -> None:
        """Store entries and count them, in one atomic step."""
        rows = [Row(each.entry, line_of(each.entry, each.calls)) for each in additions]
        replaced = [each.replaces for each in additions if each.replaces]
        await self._add(rows, tallies.changes((row.entry for row in rows), replaced))

    async def get(self, serials: Sequence[str]) -> list[Json]:
        """Those of these entries that are kept, oldest first."""
        oldest = serial_at(self.kept_since())
        kept = sorted({serial for serial in serials if serial >= oldest})
        return [loads(entry) for entry in await self._load(kept)] if kept else []

    def serials(self, wanted: Filter, *, newest_first: bool = False) -> AsyncIterator[list[str]]:
        """The serials of the entries that may match, a page at a time. `Filter.admits` has the last word."""
        since, until = self._within_reach(wanted.since, wanted.until)
        return self._scan(wanted.needles(), serial_at(since), serial_at(until), newest_first=newest_first)

    async def find(self, wanted: Filter, *, newest_first: bool = False) -> AsyncIterator[list[Json]]:
        """The entries that match, a page at a time."""
        async for serials in self.serials(wanted, newest_first=newest_first):
            entries = [entry for entry in await self.get(serials) if wanted.admits(entry)]
            yield entries[::-1] if newest_first else entries

    async def usage(self, by: Dimension, since: float, until: float | None = None) -> dict[str, Usage]:
        """The usage of each user, key, tool or model. What had none is under the empty name."""
        since, until = self._within_reach(since, until)
        first, last = math.ceil(since / MINUTE) * MINUTE, int(until // MINUTE) * MINUTE
        parts = defaultdict[str, list[Iterable[int]]](list)
        for _, name, counts in await self._tallies(by, [*tallies.cover(first, last)], None):
            parts[name].append(counts)
        # What is left of a minute at either end is counted entry by entry.
        for start, end in [(since, first), (last, until)] if first <= last else [(since, until)]:
            async for entries in self.find(Filter(start, end)):
                for entry in entries:
                    if (counted_as := tallies.name_in(entry, by)) is not None:
                        parts[counted_as].append(tallies.usage_of(entry))
        return {name: usage for name, each in parts.items() if any(usage := tallies.total(each))}

    async def series(self, edges: Sequence[int], by: Dimension, name: str | None) -> list[Usage]:
        """The usage between each two of `edges`, which are whole minutes: that of one name, or of all."""
        since, until = self._within_reach(0, None)
        first, last = int(since // MINUTE) * MINUTE, int(until // MINUTE) * MINUTE
        steps = [[*tallies.cover(max(start, first), min(end, last))] for start, end in pairwise(edges)]
        found = defaultdict[Bucket, list[Iterable[int]]](list)
        for bucket, _, counts in await self._tallies(by, [each for step in steps for each in step], name):
            found[bucket].append(counts)
        return [tallies.total(counts for bucket in step for counts in found[bucket]) for step in steps]

    async def forget(self, user: str) -> int:
        """Delete a user's entries and their share of every tally, and say how many entries there were."""
        wanted, count = Filter(user=user), 0
        # Also what has expired and is yet to be swept, or is kept longer by another process.
        end = serial_at(self._within_reach(0, None)[1])
        async for serials in self._scan(wanted.needles(), serial_at(0), end, newest_first=False):
            if entries := [each for each in map(loads, await self._load(serials)) if wanted.admits(each)]:
                await self._remove(entries, tallies.changes((), entries))
                count += len(entries)
        return count

    def kept_since(self) -> float:
        return max(time.time() - self._retention_s, 0)

    def _within_reach(self, since: float, until: float | None) -> tuple[float, float]:
        # An open end is the end of tomorrow: whole buckets, and later than any replica's clock.
        latest = (time.time() // _DAY_S + 2) * _DAY_S
        since = min(max(since, self.kept_since()), latest)
        return since, latest if until is None else max(min(until, latest), since)

    @abstractmethod
    async def _add(self, rows: Sequence[Row], changes: Tallies) -> None: ...

    @abstractmethod
    async def _remove(self, entries: Sequence[Json], changes: Tallies) -> None:
        """A tally that comes to nothing goes too, since it has a name."""

    @abstractmethod
    async def _load(self, serials: Sequence[str]) -> list[bytes]: ...

    @abstractmethod
    def _scan(
        self, needles: Sequence[str], low: str, high: str, *, newest_first: bool
    ) -> AsyncIterator[list[str]]:
        """The serials between `low` and `high` whose lines have all the needles, at most `PAGE` at a time."""

    @abstractmethod
    async def _tallies(
        self, by: Dimension, buckets: Sequence[Bucket], name: str | None
    ) -> list[tuple[Bucket, str, list[int]]]: ...
