"""Slow work on daemon threads. On a pool's thread, a stalled download would keep the process from ending."""

import asyncio
import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")

# Time for a job to leave native code, where being cut off by the interpreter's exit aborts the process.
_EXIT_WAIT_S = 2.0


class Stopped(Exception):
    """The job's owner has closed."""


class Job(Generic[T]):
    def __init__(self, work: Callable[[], T], stop: threading.Event) -> None:
        self.future: Future[T] = Future()
        self.future.set_running_or_notify_cancel()
        self.started = time.monotonic()
        self._stop = stop
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="toolbridge-ranking", daemon=True
        )
        atexit.register(self._finish)
        self._thread.start()

    async def wait(self, until_age_s: float | None = None) -> None:
        """Wait for the job to end, well or badly, or to have run for so long."""
        timeout = None if until_age_s is None else self.started + until_age_s - time.monotonic()
        if not self.future.done() and (timeout is None or timeout > 0):
            waiter = asyncio.wrap_future(self.future)
            try:
                await asyncio.wait([waiter], timeout=timeout)
            finally:
                waiter.cancel()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self.future.set_result(work())
        except Exception as error:
            self.future.set_exception(error)
        finally:
            atexit.unregister(self._finish)

    def _finish(self) -> None:
        self._stop.set()
        self._thread.join(_EXIT_WAIT_S)
