"""Finds the attempt that an SDK's automatic retry repeats, when the request has no `Idempotency-Key`.

Such a retry carries only a count. So each attempt that writes or fails is listed under its caller and its body, with
the name of its journal. A retry goes on with an attempt that failed or was cut off, and never with an answered one.

A retry that finds none starts afresh, and so *overtakes* the first attempt if that is still running. The first one
then stops before it writes.

A request that was given up stays listed as failed, beside any later, equal one. A sender counts up by one, unless a
retry is lost on its way, so the counts often tell them apart. Where they do not, a failed attempt is the better guess.
"""

import math
import time
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from cachetools import TTLCache

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import digest
from toolbridge.store import Entry, Store, StoreError

# The SDKs give a request ten minutes, and retry within seconds of its end.
RETRY_WINDOW_S = 15 * 60

# Attempts that wrote while the store was down, which only this process can know of.
_unstored_attempts: TTLCache[str, dict[str, bytes]] = TTLCache(maxsize=4096, ttl=RETRY_WINDOW_S)

# An attempt is listed with no state when it is about to write, and again when it ends.
AttemptState = Literal[b"", b"failed", b"overtaken", b"answered", b"answered after a write"]


class _Attempt(NamedTuple):
    """The last that was heard of one journal."""

    state: bytes
    retry_count: int


class RetryMatcher:
    """All the times that one caller has sent one request. Each is listed as its time, its journal and its count."""

    def __init__(self, store: Store, caller: Caller, body: object) -> None:
        self._store = store
        self._caller = caller
        self._body = body
        self._began = time.time()
        self._retry_count = caller.options.retry_count or 0

    @cached_property
    def _key(self) -> str:
        return f"attempts:{digest(self._caller.scope, self._caller.options.conversation, self._body)}"

    @property
    def _overtaking_key(self) -> str:
        return f"{self._key}:overtaking"

    @property
    def _taken_key(self) -> str:
        """Has each journal that a retry has gone on with, and that retry's count."""
        return f"{self._key}:taken"

    def _windows(self) -> list[str]:
        """The keys that list recent attempts. One key for all time would never expire under a request sent daily."""
        now = int(time.time() // RETRY_WINDOW_S)
        # The first is where 0.1.0 listed them, and the second is for a replica whose clock is ahead.
        return [self._key, *(f"{self._key}:{window}" for window in (now + 1, now - 1, now))]

    def entry(self, journal: str, state: AttemptState = b"") -> Entry:
        return Entry(
            self._windows()[-1],
            f"{time.time() if state else self._began} {journal} {self._retry_count}",
            state,
            owner=self._caller.identity.user,
        )

    def list_in_memory(self, journal: str, state: AttemptState = b"") -> None:
        """In place of storing its `entry`, while the store is down."""
        entry = self.entry(journal, state)
        _unstored_attempts[entry.key] = _unstored_attempts.get(entry.key, {}) | {entry.field: entry.value}

    async def retried(self) -> str | None:
        """The journal of the attempt that failed or was cut off, if this retry can tell of one.

        Raises `BridgeError` if the best match is a whole answer that wrote. That may have been another sender's,
        so it is not replayed, and it may have been lost on its way to this one, so it is not done again.
        """
        attempts = await self._attempts()
        if not (journals := self._resumable(attempts)):
            # Behind a proxy that hides a client's leaving, the first attempt may still be on its way to a write.
            # Each of the two leaves its entry before it looks for the other's, so at least one of them sees.
            if _answered_writes(attempts):
                raise _cannot_tell()
            with suppress(StoreError):
                await self._store.add([Entry(self._overtaking_key, str(time.time()), b"")])
                journals = self._resumable(await self._attempts())
        with suppress(StoreError):
            # Each sender of equal requests goes on with an attempt of its own.
            for journal in journals:
                turn = Entry(self._taken_key, f"{journal} {self._retry_count}", b"")
                if all(await self._store.add([turn])):
                    return journal
        return next(iter(journals), None)

    async def is_overtaken(self) -> bool:
        """Whether a retry of this first attempt has started afresh."""
        if self._retry_count:
            return False
        (retries,) = await self._store.read([self._overtaking_key])
        return any(float(at) > self._began for at in retries)

    async def _attempts(self) -> dict[str, _Attempt]:
        """The recent ones, by journal, in the order in which they were last heard of."""
        keys = self._windows()
        found = [_unstored_attempts.get(key, {}) for key in keys]
        taken: dict[str, bytes] = {}
        with suppress(StoreError):
            *stored, taken = await self._store.read([*keys, self._taken_key])
            found += stored
        listed = [(field.split(), state) for fields in found for field, state in fields.items()]
        attempts: dict[str, _Attempt] = {}
        for (at, journal, *count), state in sorted(listed, key=lambda each: float(each[0][0])):
            # The retry that overtook an attempt may have gone on with its journal, and then has the last word.
            has_last_word = state != b"overtaken" or journal not in attempts or not attempts[journal].state
            if has_last_word and time.time() - float(at) < RETRY_WINDOW_S:
                attempts.pop(journal, None)
                # Format 1 has no count.
                attempts[journal] = _Attempt(state, int(count[0]) if count else 0)
        # A retry that has gone on with a journal is not listed until it ends.
        for journal, latest in map(str.split, taken):
            if attempt := attempts.get(journal):
                attempts[journal] = _Attempt(attempt.state, max(attempt.retry_count, int(latest)))
        return attempts

    def _resumable(self, attempts: dict[str, _Attempt]) -> list[str]:
        """The journals that this retry may go on with, the likeliest first.

        The count that fits best comes first. Among equals, one known to have failed comes before one that fell silent
        or is still running. None is offered that fits worse than an answer that wrote, lest that write run again.
        """
        answered = _answered_writes(attempts)
        tolerated_loss = min(map(self._retries_lost, answered), default=math.inf)
        states = [b"failed", b""] if answered else [b"failed", b"", b"overtaken"]
        journals = [
            journal
            for state in states
            for journal, attempt in reversed(attempts.items())
            if attempt.state == state and self._retries_lost(attempt) <= tolerated_loss
        ]
        return sorted(journals, key=lambda journal: self._retries_lost(attempts[journal]))

    def _retries_lost(self, attempt: _Attempt) -> float:
        """How many never arrived, if this retry follows `attempt`. Infinite if the count would have to go back."""
        lost = self._retry_count - attempt.retry_count - 1
        return lost if lost >= 0 else math.inf


def _answered_writes(attempts: dict[str, _Attempt]) -> list[_Attempt]:
    return [each for each in attempts.values() if each.state == b"answered after a write"]


def _cannot_tell() -> BridgeError:
    message = (
        "An equal request has been answered, and it ran a write. This retry may or may not be a copy of it, "
        "so nothing ran now. Send an Idempotency-Key header with each request to have its retries answered."
    )
    return BridgeError(message, status=409, code="ambiguous_retry", headers={"x-should-retry": "false"})
