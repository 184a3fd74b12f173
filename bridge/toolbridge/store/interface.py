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
    """A value to write to one field of a key."""

    key: str
    field: str
    value: bytes
    most_fields: int = 2**31
    """The entry is not added to a key that has this many fields."""


class Store(ABC):
    """A write-once store of keys that each hold fields. No field is ever changed, so replicas need no locks.

    A key expires whole, one retention period after it was last added to.
    """

    _failing = False
    _stall_probe: asyncio.Task[None] | None = None
    """Waits for a stalled store to answer. Meanwhile all other work fails at once."""

    @abstractmethod
    async def read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        """The fields of each key."""

    @abstractmethod
    async def add(self, entries: Sequence[Entry]) -> list[bool]:
        """Add the entries in one atomic step, and say of each whether it was new."""

    async def close(self) -> None:
        if self._stall_probe:
            self._stall_probe.cancel()

    @contextmanager
    def _watching_for_outage(self, *failures: type[Exception], writing: bool) -> Iterator[None]:
        """Wraps each operation. It raises `failures` as `StoreError` and logs an outage once.

        After a time-out it starts the stall probe, and fails at once until the store answers that.
        """
        if self._stall_probe and self._stall_probe is not asyncio.current_task():
            raise StoreError("the store does not answer")
        began = time.monotonic()
        try:
            yield
        except failures as error:
            if not self._stall_probe and time.monotonic() - began > _STALL_S:
                self._stall_probe = asyncio.create_task(self._probe_until_it_answers())
            if not self._failing:
                log.warning("the store failed, so chat goes on without memory or approvals: %s", error)
            self._failing = True
            raise StoreError(str(error)) from error
        if self._failing and writing:
            log.info("the store works again")
            self._failing = False

    async def _probe_until_it_answers(self) -> None:
        while self._stall_probe:
            began = time.monotonic()
            with suppress(StoreError):
                await self.add([Entry("probe", "", b"")])
            if not self._failing or time.monotonic() - began < _STALL_S:
                self._stall_probe = None
