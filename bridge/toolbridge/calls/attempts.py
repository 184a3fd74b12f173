"""Finds the attempt that an SDK's retry belongs to. Nothing but the request's content ties the two together."""

import time
from contextlib import suppress
from functools import cached_property

from cachetools import TTLCache

from toolbridge.caller import Caller
from toolbridge.store import Entry, Store, StoreError
from toolbridge.wire import digest

# The SDKs give a request ten minutes, and retry within seconds of its end.
RETRY_WINDOW_S = 15 * 60

# Attempts that wrote while the store was down, which only this process can know of.
_unstored: TTLCache[str, str] = TTLCache(maxsize=4096, ttl=RETRY_WINDOW_S)


class Attempts:
    """All the times that one caller has sent one request. Each is listed as its time and its journal's name."""

    def __init__(self, store: Store, caller: Caller, body: object) -> None:
        self._store = store
        self._caller = caller
        self._body = body
        self._began = time.time()

    @cached_property
    def _key(self) -> str:
        return f"attempts:{digest(self._caller.scope, self._caller.conversation, self._body)}"

    @property
    def _overtaking_key(self) -> str:
        return f"{self._key}:overtaking"

    def entry(self, journal: str, *, failed: bool = False) -> Entry:
        """Lists this attempt. Of several equal requests, a retry is most likely for the one that failed last."""
        return Entry(self._key, f"{time.time() if failed else self._began} {journal}", b"")

    def list_here(self, journal: str) -> None:
        _unstored[self._key] = self.entry(journal).field

    async def retried(self) -> str | None:
        """The journal that this retry goes on with, if an attempt has left one."""
        if journal := await self._latest():
            return journal
        # Behind a proxy that hides a client's leaving, the first attempt may still be on its way to a write.
        # Each of the two leaves its entry before it looks for the other's, so at least one of them sees.
        with suppress(StoreError):
            await self._store.add([Entry(self._overtaking_key, str(time.time()), b"")])
            return await self._latest()
        return None

    async def is_overtaken(self) -> bool:
        """Whether a retry of this first attempt has started afresh."""
        if self._caller.retry_count:
            return False
        (retries,) = await self._store.read([self._overtaking_key])
        return any(float(at) > self._began for at in retries)

    async def _latest(self) -> str | None:
        listed = [here] if (here := _unstored.get(self._key)) else []
        with suppress(StoreError):
            listed += (await self._store.read([self._key]))[0]
        at, journal = max(((float(at), name) for at, name in map(str.split, listed)), default=(0, None))
        return journal if time.time() - at < RETRY_WINDOW_S else None
