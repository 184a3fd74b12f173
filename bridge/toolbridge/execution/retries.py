"""Finds the attempt that an SDK's automatic retry repeats, when the request has no `Idempotency-Key`.

Such a retry carries only a count. So each attempt that writes or fails is listed under its caller and its body, with
the name of its journal. A retry goes on with an attempt that failed or was cut off, and never with an answered one.

A retry that finds none starts afresh, and so *overtakes* the first attempt if that is still running. The first one
then stops before it writes.
"""

import time
from contextlib import suppress
from functools import cached_property
from typing import Literal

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


class RetryMatcher:
    """All the times that one caller has sent one request. Each is listed as its time and its journal's name."""

    def __init__(self, store: Store, caller: Caller, body: object) -> None:
        self._store = store
        self._caller = caller
        self._body = body
        self._began = time.time()

    @cached_property
    def _key(self) -> str:
        return f"attempts:{digest(self._caller.scope, self._caller.options.conversation, self._body)}"

    @property
    def _overtaking_key(self) -> str:
        return f"{self._key}:overtaking"

    def _windows(self) -> list[str]:
        """The keys that list recent attempts. One key for all time would never expire under a request sent daily."""
        now = int(time.time() // RETRY_WINDOW_S)
        # The first is where 0.1.0 listed them, and the second is for a replica whose clock is ahead.
        return [self._key, *(f"{self._key}:{window}" for window in (now + 1, now - 1, now))]

    def entry(self, journal: str, state: AttemptState = b"") -> Entry:
        return Entry(
            self._windows()[-1],
            f"{time.time() if state else self._began} {journal}",
            state,
            owner=self._caller.identity.user,
        )

    def list_in_memory(self, journal: str, state: AttemptState = b"") -> None:
        """In place of storing its `entry`, while the store is down."""
        entry = self.entry(journal, state)
        _unstored_attempts[entry.key] = _unstored_attempts.get(entry.key, {}) | {entry.field: entry.value}

    async def retried(self) -> str | None:
        """The journal of the attempt that failed or was cut off, if this retry can tell of one.

        Raises `BridgeError` if all that is known is a whole answer that wrote. That may have been another sender's,
        so it is not replayed, and it may have been lost on its way to this one, so it is not done again.
        """
        states = await self._states()
        if not _unanswered(states):
            # Behind a proxy that hides a client's leaving, the first attempt may still be on its way to a write.
            # Each of the two leaves its entry before it looks for the other's, so at least one of them sees.
            if b"answered after a write" in states.values():
                raise _cannot_tell()
            with suppress(StoreError):
                await self._store.add([Entry(self._overtaking_key, str(time.time()), b"")])
                states = await self._states()
        journals = _unanswered(states)
        with suppress(StoreError):
            # Each sender of equal requests goes on with an attempt of its own.
            for journal in journals:
                turn = Entry(f"{self._key}:taken", f"{journal} {self._caller.options.retry_count}", b"")
                if all(await self._store.add([turn])):
                    return journal
        return next(iter(journals), None)

    async def is_overtaken(self) -> bool:
        """Whether a retry of this first attempt has started afresh."""
        if self._caller.options.retry_count:
            return False
        (retries,) = await self._store.read([self._overtaking_key])
        return any(float(at) > self._began for at in retries)

    async def _states(self) -> dict[str, bytes]:
        """How each recent attempt stands, by its journal, in the order in which they were last heard of."""
        keys = self._windows()
        found = [_unstored_attempts.get(key, {}) for key in keys]
        with suppress(StoreError):
            found += await self._store.read(keys)
        listed = {field: state for fields in found for field, state in fields.items()}
        states: dict[str, bytes] = {}
        for at, journal in sorted(map(str.split, listed), key=lambda parts: float(parts[0])):
            state = listed[f"{at} {journal}"]
            # The retry that overtook an attempt may have gone on with its journal, and then has the last word.
            if time.time() - float(at) < RETRY_WINDOW_S and not (
                state == b"overtaken" and states.get(journal)
            ):
                states.pop(journal, None)
                states[journal] = state
        return states


def _unanswered(states: dict[str, bytes]) -> list[str]:
    """The likeliest first: those known to have failed, and then those that fell silent or are still running."""
    likeliest = [b"failed", b""]
    if b"answered after a write" not in states.values():
        likeliest.append(b"overtaken")
    return [name for wanted in likeliest for name in reversed(states) if states[name] == wanted]


def _cannot_tell() -> BridgeError:
    message = (
        "An equal request has been answered, and it ran a write. This retry may or may not be a copy of it, "
        "so nothing ran now. Send an Idempotency-Key header with each request to have its retries answered."
    )
    return BridgeError(message, status=409, code="ambiguous_retry", headers={"x-should-retry": "false"})
