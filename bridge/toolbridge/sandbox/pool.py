"""Starts a worker for each script that runs, and ends it soon after."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterable
from pathlib import Path

from toolbridge.sandbox.compiled import CompiledComponent, UnavailableError, obstacle
from toolbridge.sandbox.frames import READY
from toolbridge.sandbox.interface import Host, Limits, ScriptEnd, ScriptError
from toolbridge.sandbox.process import WorkerProcess
from toolbridge.sandbox.run import ScriptRun

log = logging.getLogger(__name__)

_MOST_IDLE = 2


class _NotLoaded(UnavailableError):
    def __init__(self, compiled: Path, reason: str) -> None:
        super().__init__(f"a worker could not load {compiled}: {reason}")
        self.compiled = compiled


class Sandbox:
    """Runs scripts, any number at once. It starts no worker until the first one.

    A worker waits `idle_s` for another script, which is about as long as a model takes to mend one.
    """

    def __init__(self, idle_s: float = 15) -> None:
        self._idle_s = idle_s
        self._compiled = CompiledComponent()
        self._compiling: asyncio.Task[Path] | None = None
        self._workers: set[WorkerProcess] = set()
        self._idle: dict[WorkerProcess, asyncio.TimerHandle] = {}
        self._ending: set[asyncio.Task[None]] = set()

    @functools.cached_property
    def why_unavailable(self) -> str | None:
        return obstacle()

    @property
    def is_available(self) -> bool:
        return self.why_unavailable is None

    async def run(
        self, code: str, names: Iterable[str], host: Host, limits: Limits, *, seed: str
    ) -> ScriptEnd:
        """Run `code` with the tools in `names` as functions. At the time limit a waiting host is cancelled."""
        try:
            worker = await self._take_worker()
        except UnavailableError as error:
            log.error("a script could not run: %s", error)
            message = f"Scripts cannot run here, so call the tools directly. The cause: {error}"
            return ScriptEnd(error=ScriptError("unavailable", message))
        script = ScriptRun(worker, code, host, limits)
        try:
            return await script.to_end(names, seed)
        finally:
            if script.left_worker_ready and len(self._idle) < _MOST_IDLE:
                self._idle[worker] = asyncio.get_running_loop().call_later(self._idle_s, self._end, worker)
            else:
                self._end(worker)

    async def prepare(self) -> None:
        """Spare this machine's first script the wait for the compiler. No worker is kept."""
        # Whatever goes wrong now goes wrong again for that script, which reports it.
        with contextlib.suppress(UnavailableError, OSError):
            if self.is_available and self._compiled.is_worth_making_early():
                await self._native_code()

    async def close(self) -> None:
        for worker in list(self._workers):
            self._end(worker)
        if self._compiling:
            self._compiling.cancel()
            await asyncio.gather(self._compiling, return_exceptions=True)
        await asyncio.gather(*self._ending, return_exceptions=True)
        self._compiled.close()

    async def _take_worker(self) -> WorkerProcess:
        while self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
            if worker.is_alive:
                return worker
            self._end(worker)
        if self.why_unavailable:
            raise UnavailableError(self.why_unavailable)
        try:
            return await self._start_worker()
        except _NotLoaded as failure:
            # The native code is damaged, or was made for another processor that shares this cache.
            with contextlib.suppress(OSError):
                failure.compiled.unlink()
            return await self._start_worker()

    async def _native_code(self) -> Path:
        if self._compiling is None or self._compiling.done():
            self._compiling = asyncio.create_task(self._compiled.make())
        # Other scripts wait for the same work, so it goes on if this one is cancelled.
        return await asyncio.shield(self._compiling)

    async def _start_worker(self) -> WorkerProcess:
        compiled = await self._native_code()
        try:
            worker = await WorkerProcess.start(compiled)
        except OSError as error:
            raise UnavailableError(f"a worker could not be started: {error}") from error
        self._workers.add(worker)
        try:
            kind, said = await worker.receive()
            if kind != READY:
                raise _NotLoaded(compiled, said.decode())
        except BaseException:
            self._end(worker)
            raise
        return worker

    def _end(self, worker: WorkerProcess) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        if worker in self._workers:
            self._workers.remove(worker)
            worker.kill()
            ending = asyncio.create_task(worker.wait_ended())
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)
