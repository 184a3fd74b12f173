"""The one interface that every store has."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from toolbridge.store.counters import Counter

log = logging.getLogger(__name__)

# Covers the tables, the keys and the JSON in the values. Changing any of them needs a migration.
FORMAT_VERSION = 2

# A failure that took this long was a time-out, which every request would otherwise sit through several times.
_STALL_S = 1.5
# Anyone may ask whether the store is up, so an answer is used again for a moment. Probes give up after a second.
_CHECK_EVERY_S = 0.5
_CHECK_WAIT_S = 0.8

UNLIMITED = 2**31
# The field that names a key's owner. Readers never see it.
OWNER_FIELD = "\towner"


class StoreError(Exception):
    """The store is down, full or read-only."""


def too_new(store: str, version: int) -> str:
    return (
        f"{store} has format {version}, which is newer than {FORMAT_VERSION}; upgrade toolbridge to open it"
    )


class Entry(NamedTuple):
    """A value to write to one field of a key."""

    key: str
    field: str
    value: bytes
    most_fields: int = UNLIMITED
    """The entry is not added to a key that has this many fields."""
    owner: str | None = None
    """The user whom `Store.forget` deletes the key with. All the entries of a key have the same one."""


class Store(ABC):
    """A write-once store of keys that each hold fields. Only `swap` changes a field, so replicas need no locks.

    A key expires whole, one retention period after it was last added to or renewed. Counters are apart from all that.
    """

    retention_s: float
    failures = 0
    """How many operations have failed."""
    _failing = False
    _stall_probe: asyncio.Task[None] | None = None
    """Waits for a stalled store to answer. Meanwhile all other work fails at once."""

    _check: asyncio.Task[bool] | None = None
    _checked_at = 0.0

    async def read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        """The fields of each key."""
        found = await self._read(keys) if keys else []
        for fields in found:
            fields.pop(OWNER_FIELD, None)
        return found

    async def add(self, entries: Sequence[Entry]) -> list[bool]:
        """Add the entries in one atomic step, and say of each whether it was new."""
        owners = {entry.key: entry.owner for entry in entries if entry.owner is not None}
        if not owners:
            return await self._add(entries)
        marks = [Entry(key, OWNER_FIELD, owner.encode()) for key, owner in owners.items()]
        marked = [entry._replace(most_fields=entry.most_fields + (entry.key in owners)) for entry in entries]
        return (await self._add(marks + marked))[len(marks) :]

    @abstractmethod
    async def swap(self, entry: Entry, expected: bytes | None) -> bool:
        """Write `entry` if its field holds `expected`, or with `None` is absent, and say whether it did.

        It is for the few values that must replace their old one, such as a user's tokens.
        """

    async def update(self, key: str, field: str, change: Callable[[bytes], bytes], owner: str | None) -> None:
        """Swap in the `change` of a field, which is empty if absent. If another got there first, it starts again."""
        while True:
            (fields,) = await self.read([key])
            before = fields.get(field)
            after = change(before or b"")
            if after == (before or b"") or await self.swap(Entry(key, field, after, owner=owner), before):
                return

    @abstractmethod
    async def renew(self, keys: Sequence[str]) -> None:
        """Start the retention period again for those of `keys` that exist."""

    @abstractmethod
    async def delete(self, keys: Sequence[str]) -> None:
        """Remove keys and their bytes now."""

    @abstractmethod
    async def count(self, counters: Sequence[Counter]) -> list[float]:
        """Add to all the counters in one atomic step, or to none if one is full.

        Gives for each the seconds until it starts again if it is full, and otherwise 0.
        """

    async def forget(self, owner: str) -> int:
        """Delete every key of `owner`, and say how many there were. It looks through the whole store."""
        keys = await self._keys_of(owner.encode())
        await self.delete(keys)
        return len(keys)

    @abstractmethod
    async def keys(self, prefix: str) -> list[str]:
        """Every key that starts with `prefix`, which is letters and colons. It looks through the whole store."""

    async def risks(self) -> list[str]:
        """The settings of the store's server under which it may lose a journal, and so let a write run twice."""
        return []

    async def is_up(self) -> bool:
        """Whether a write succeeds promptly."""
        if not self._check or (self._check.done() and time.monotonic() - self._checked_at > _CHECK_EVERY_S):
            self._check, self._checked_at = asyncio.create_task(self._probe()), time.monotonic()
        done, _ = await asyncio.wait([self._check], timeout=_CHECK_WAIT_S)
        return any(check.result() for check in done)

    async def close(self) -> None:
        for task in filter(None, (self._stall_probe, self._check)):
            task.cancel()

    @abstractmethod
    async def _read(self, keys: Sequence[str]) -> list[dict[str, bytes]]: ...

    @abstractmethod
    async def _add(self, entries: Sequence[Entry]) -> list[bool]: ...

    @abstractmethod
    async def _keys_of(self, owner: bytes) -> list[str]: ...

    @contextmanager
    def _watching_for_outage(self, *failures: type[Exception], writing: bool) -> Iterator[None]:
        """Wraps each operation. It raises `failures` as `StoreError` and logs an outage once.

        After a time-out it starts the stall probe, and fails at once until the store answers that.
        """
        if self._stall_probe and self._stall_probe is not asyncio.current_task():
            self.failures += 1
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
            self.failures += 1
            raise StoreError(str(error)) from error
        if self._failing and writing:
            log.info("the store works again")
            self._failing = False

    async def _probe_until_it_answers(self) -> None:
        while self._stall_probe:
            began = time.monotonic()
            if await self._probe() or time.monotonic() - began < _STALL_S:
                self._stall_probe = None

    async def _probe(self) -> bool:
        try:
            await self.add([Entry("probe", "", b"")])
        except StoreError:
            return False
        return True
