"""The sandbox that all scripts share, and how many of them one caller may run at once."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolbridge.sandbox import Sandbox
from toolbridge.servers.broadcast import Broadcast
from toolbridge.store import Store

# A bridge with no keys has one caller, whose quick scripts should queue and not fail.
_WAIT_S = 10
# Each script has a process, and whoever holds a key can name any number of users.
SHARES = 8


class TooManyScripts(Exception):
    """No other script has made room in time."""


class ScriptCapacity:
    """Lends out the sandbox, so that one caller's scripts cannot crowd out another's."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._sandbox = Sandbox()
        self._running = Counter[str]()
        self._one_ended = Broadcast()

    @property
    def why_unavailable(self) -> str | None:
        return self._sandbox.why_unavailable

    @asynccontextmanager
    async def sandbox_for(self, scope: str, at_once: int) -> AsyncIterator[Sandbox]:
        """Raises `TooManyScripts`."""
        try:
            async with asyncio.timeout(_WAIT_S):
                while self._running[scope] >= at_once or self._running.total() >= SHARES * at_once:
                    await self._one_ended.wait()
        except TimeoutError:
            raise TooManyScripts from None
        self._running[scope] += 1
        try:
            yield self._sandbox
        finally:
            self._running -= Counter([scope])
            self._one_ended.notify_all()

    async def prepare(self) -> None:
        await self._sandbox.prepare()

    async def close(self) -> None:
        await self._sandbox.close()
