"""Finds a stopped script again outside a chat, where no conversation leads back to it: by its caller and its code.

A run is listed from its first write or hold until its end. One that is held, or whose client has hung up, says that it
has stopped. One whose process was killed cannot, so a run that is under way keeps renewing its time in the list.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import anyio

from toolbridge.core.caller import Caller
from toolbridge.core.json import digest, dumps, loads
from toolbridge.execution.idempotency import HEARTBEAT_S, POLL_S, SILENT_FOR_DEAD_S
from toolbridge.execution.planning import ScriptCall
from toolbridge.execution.scripts.journal import ScriptJournal
from toolbridge.store import Store, StoreError

_THIS_PROCESS = secrets.token_hex(8)
_MOST_LISTED = 64


class UnfinishedRun(NamedTuple):
    """A run that has not ended, and when it was last heard of."""

    journal: str
    at: float
    process: str | None = None
    """The one that is running it. None once it has stopped."""

    @property
    def has_stopped(self) -> bool:
        return self.process is None or time.time() - self.at > SILENT_FOR_DEAD_S


class WaitingRuns:
    """The runs of one caller's one piece of code that have not come to their end."""

    def __init__(self, store: Store, caller: Caller, script: ScriptCall) -> None:
        self._store = store
        self._key = (
            f"script:{digest(caller.scope, caller.options.conversation, script.tool.name, script.code)}"
        )
        self._owner = caller.identity.user
        self._heartbeat: asyncio.Task[None] | None = None

    async def stopped(self) -> list[UnfinishedRun]:
        """Those that nobody is running, newest first. It waits to see whether another process's is alive."""
        with suppress(StoreError):
            runs = await self._read()
            in_doubt = {run for run in runs if run.process != _THIS_PROCESS}
            with anyio.move_on_after(SILENT_FOR_DEAD_S):
                while any(run in in_doubt and not run.has_stopped for run in runs):
                    await asyncio.sleep(POLL_S)
                    runs = await self._read()
            return [run for run in reversed(runs) if run.has_stopped or run in in_doubt]
        return []

    async def add(self, journal: str, process: str | None = None) -> None:
        """List a run, by default as stopped. Raises `StoreError`."""
        await self._change(
            lambda runs: [*_without(journal, runs), UnfinishedRun(journal, time.time(), process)]
        )

    async def add_running(self, journal: str) -> None:
        """List a run as under way in this process, until `tracking` ends. Raises `StoreError`."""
        await self.add(journal, _THIS_PROCESS)
        self._heartbeat = self._heartbeat or asyncio.create_task(self._beat(journal))

    async def remove(self, journal: str) -> None:
        with suppress(StoreError):
            await self._change(lambda runs: _without(journal, runs))

    @asynccontextmanager
    async def tracking(self, journal: ScriptJournal) -> AsyncIterator[None]:
        """Keep the list true while a script runs, so that however that ends, the same code repeats no write."""
        try:
            yield
        finally:
            if self._heartbeat:
                self._heartbeat.cancel()
            with suppress(StoreError), anyio.CancelScope(shield=True):
                if journal.is_stored and not journal.ending:
                    await self.add(journal.name)
                elif journal.is_stored or self._heartbeat:
                    await self.remove(journal.name)

    async def _beat(self, journal: str) -> None:
        def renewed(run: UnfinishedRun) -> UnfinishedRun:
            return run._replace(at=time.time()) if run.journal == journal and run.process else run

        while True:
            await asyncio.sleep(HEARTBEAT_S)
            with suppress(StoreError):
                await self._change(lambda runs: [*map(renewed, runs)])

    async def _change(self, change: Callable[[list[UnfinishedRun]], list[UnfinishedRun]]) -> None:
        def changed(stored: bytes) -> bytes:
            return dumps([[*run] for run in change(_runs_in(stored))[-_MOST_LISTED:]])

        await self._store.update(self._key, "runs", changed, self._owner)

    async def _read(self) -> list[UnfinishedRun]:
        (fields,) = await self._store.read([self._key])
        return _runs_in(fields.get("runs", b""))


def _runs_in(stored: bytes) -> list[UnfinishedRun]:
    return [UnfinishedRun(*each) for each in loads(stored or b"[]")]


def _without(journal: str, runs: list[UnfinishedRun]) -> list[UnfinishedRun]:
    return [run for run in runs if run.journal != journal]
