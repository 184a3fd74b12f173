"""Finds a stopped script again outside a chat, where no conversation leads back to it: by its caller and its code."""

import time
from contextlib import suppress
from typing import NamedTuple

from toolbridge.core.caller import Caller
from toolbridge.core.json import digest, dumps, loads
from toolbridge.execution.planning import ScriptCall
from toolbridge.store import Entry, Store, StoreError


class Stopped(NamedTuple):
    """A run that was held, or whose client hung up after a write."""

    journal: str
    at: float


class WaitingRuns:
    """The runs of one caller's one piece of code that have stopped before their end."""

    def __init__(self, store: Store, caller: Caller, script: ScriptCall) -> None:
        self._store = store
        self._key = (
            f"script:{digest(caller.scope, caller.options.conversation, script.tool.name, script.code)}"
        )
        self._owner = caller.identity.user

    async def latest(self) -> Stopped | None:
        with suppress(StoreError):
            (fields,) = await self._store.read([self._key])
            return max((Stopped(*loads(each)) for each in fields.values()), key=_when, default=None)
        return None

    async def add(self, journal: str) -> None:
        """Raises `StoreError`."""
        now = time.time()
        await self._store.add([Entry(self._key, str(now), dumps([journal, now]), owner=self._owner)])


def _when(run: Stopped) -> float:
    return run.at
