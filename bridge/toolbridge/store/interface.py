"""The one interface that every store has."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

log = logging.getLogger(__name__)

# Covers the tables, the keys and the JSON in the values. Changing any of them needs a migration.
FORMAT_VERSION = 1

# A failure that took this long was a time-out, which every request would otherwise sit through several times.
_STALL_S = 1.5


class StoreError(Exception):
    """The store is down, full or read-only."""


class Entry(NamedTuple):
    key: str
    field: str
    value: bytes
    most_fields: int = 2**31
    """The entry is not added to a key that has this many fields."""


class Store(ABC):
    """Keys that each hold fields. A field is written once and never changed, so replicas need no locks.

    A key expires whole, one retention period after it was last added to.
    """

    _failing = False
    _probe: asyncio.Task[None] | None = None
    """Waits for a stalled store to answer. Meanwhile all other work fails at once."""

    @abstractmethod
    async def read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        """The fields of each key."""

    @abstractmethod
    async def add(self, entries: Sequence[Entry]) -> list[bool]:
        """Add the entries in one atomic step, and say of each whether it was new."""

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()

    @contextmanager
    def _reporting(self, *failures: type[Exception], writing: bool) -> Iterator[None]:
        """Raise `failures` as `StoreError`, with one log line an outage."""
        if self._probe and self._probe is not asyncio.current_task():
            raise StoreError("the store does not answer")
        began = time.monotonic()
        try:
            yield
        except failures as error:
            if not self._probe and time.monotonic() - began > _STALL_S:
                self._probe = asyncio.create_task(self._wait_for_answer())
            if not self._failing:
                log.warning("the store failed, so chat goes on without memory or approvals: %s", error)
            self._failing = True
            raise StoreError(str(error)) from error
        if self._failing and writing:
            log.info("the store works again")
            self._failing = False

    async def _wait_for_answer(self) -> None:
        while self._probe:
            began = time.monotonic()
            with suppress(StoreError):
                await self.add([Entry("probe", "", b"")])
            if not self._failing or time.monotonic() - began < _STALL_S:
                self._probe = None
