"""Remembers which tools were called with success after which requests, as vectors and tool names alone.

Callers with one key, or in the same groups of the config, are a *cohort* and learn together. In the store, each
example has a key of its own that its user owns, so `forget` takes it and leaves the others'. Each day has an index of
the cohort's examples, which names no user.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cachetools import LRUCache

from toolbridge.core.caller import Caller
from toolbridge.core.json import digest
from toolbridge.selection.ranking import Example, Learned
from toolbridge.store import Entry, Store, StoreError

_DAY_S = 86400
_DAYS = 30
_PER_TOOL = 16
_PER_DAY = 1000
_MOST_EXAMPLES = 2000
_MOST_COHORTS = 32
# What other replicas have learned, and what has been forgotten, shows after this.
_REFRESH_S = 60
# Only a cohort's first request waits, and only for a store that answers promptly.
_FIRST_WAIT_S = 0.25
# Under a flood of requests, learning gives way.
_MOST_PENDING = 64
_CLOSE_WAIT_S = 1.0

T = TypeVar("T", tuple[str, str], Example)


@dataclass
class _Cohort:
    """What this process knows of one cohort."""

    name: str
    learned: Learned = field(default_factory=Learned)
    read_at: float | None = None
    per_day: Counter[tuple[int, str]] = field(default_factory=Counter)
    """How many examples each tool has in a day's index."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Keeps a reading of the store from undoing an addition."""


class Learner:
    """Keeps the examples of each cohort. The store is read and written in the background."""

    def __init__(self, store: Store, model: str) -> None:
        """`model` names what makes the vectors, since another's mean nothing."""
        self._store = store
        self._model = model
        self._cohorts: LRUCache[str, _Cohort] = LRUCache(_MOST_COHORTS)
        self._tasks: set[asyncio.Task[None]] = set()

    async def recall(self, caller: Caller) -> Learned:
        cohort = self._cohort(caller)
        is_first = cohort.read_at is None
        if cohort.read_at is None or time.monotonic() - cohort.read_at > _REFRESH_S:
            cohort.read_at = time.monotonic()
            reading = self._start(self._read(cohort))
            if is_first:
                await asyncio.wait([reading], timeout=_FIRST_WAIT_S)
        return cohort.learned

    def note(
        self, caller: Caller, tools: Collection[str], vector: Callable[[], Awaitable[bytes | None]]
    ) -> None:
        """Learn, soon, that `tools` served the request whose meaning `vector` works out."""
        cohort, day = self._cohort(caller), _today()
        wanted = [tool for tool in tools if cohort.per_day[day, tool] < _PER_TOOL]
        if wanted and len(self._tasks) < _MOST_PENDING:
            self._start(self._add(cohort, caller.identity.user, wanted, vector))

    async def finish(self) -> None:
        """Give what is being written a moment, before the store closes."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_WAIT_S)
        for task in self._tasks:
            task.cancel()

    async def _read(self, cohort: _Cohort) -> None:
        async with cohort.lock:
            days = range(_today(), _today() - _DAYS, -1)
            indexes = await self._store.read([_index_key(cohort, day) for day in days])
            # An id starts with its time.
            newest = _newest(
                (index[id].decode(), id) for index in indexes for id in sorted(index, reverse=True)
            )
            found = await self._store.read([_example_key(id) for _, id in newest])
            pairs = zip(newest, found, strict=True)
            examples = [Example(tool, fields["vector"]) for (tool, _), fields in pairs if "vector" in fields]
            cohort.per_day = Counter((days[0], tool.decode()) for tool in indexes[0].values())
            if examples != cohort.learned.examples:
                cohort.learned = Learned(examples)

    async def _add(
        self,
        cohort: _Cohort,
        owner: str | None,
        tools: Iterable[str],
        vector: Callable[[], Awaitable[bytes | None]],
    ) -> None:
        if (meaning := await vector()) is None:
            return
        async with cohort.lock:
            day, known = _today(), cohort.learned.examples
            new = [each for tool in tools if (each := Example(tool, meaning)) not in known]
            for example in new:
                id = f"{time.time_ns():x}-{secrets.token_hex(4)}"
                listing = Entry(_index_key(cohort, day), id, example.tool.encode(), _PER_DAY)
                cohort.per_day[day, example.tool] += 1
                if await self._store.add([listing]) == [True]:
                    await self._store.add([Entry(_example_key(id), "vector", meaning, owner=owner)])
            if new:
                cohort.learned = Learned(_newest([*new, *known]))

    def _cohort(self, caller: Caller) -> _Cohort:
        identity = caller.identity
        name = digest(self._model, identity.key, identity.issuer, sorted(identity.known_groups))
        if name not in self._cohorts:
            self._cohorts[name] = _Cohort(name)
        return self._cohorts[name]

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def quietly() -> None:
            # The store reports its own outages, and ranking does without.
            with suppress(StoreError):
                await work

        task = asyncio.create_task(quietly())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _newest(examples: Iterable[T]) -> list[T]:
    """The first few of each tool, from `examples` that come newest first and start with their tool's name."""
    counts: Counter[str] = Counter()
    kept = []
    for example in examples:
        counts[example[0]] += 1
        if counts[example[0]] <= _PER_TOOL:
            kept.append(example)
    return kept[:_MOST_EXAMPLES]


def _today() -> int:
    return int(time.time() // _DAY_S)


def _index_key(cohort: _Cohort, day: int) -> str:
    return f"learned:{cohort.name}:{day}"


def _example_key(id: str) -> str:
    return f"example:{id}"
