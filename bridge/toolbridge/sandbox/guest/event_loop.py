"""An event loop under the real `asyncio`. When every task waits, their calls go to the host as one batch."""

import asyncio
import heapq
import itertools
import json
from collections import deque
from collections.abc import Callable
from typing import Any

from .channel import ask

# A task that polls with `sleep(0)` never lets the loop go idle, and must not starve the calls that it waits for.
_BUSY_STEPS = 100_000


class Task(asyncio.Task[Any]):
    """Hashed by age and not by address, so that a set of tasks has the same order in every run."""

    _ages = itertools.count()

    def __init__(self, *positional: Any, **keywords: Any) -> None:
        self._age = next(self._ages)
        super().__init__(*positional, **keywords)

    def __hash__(self) -> int:
        return self._age


class Loop(asyncio.BaseEventLoop):
    """The only loop. It counts as always running and can be entered again, so `asyncio.run` works anywhere.

    Its time moves only when the script sleeps. So a time-out never abandons a call that the host has begun.
    """

    _ready: deque[asyncio.Handle]
    _scheduled: list[asyncio.TimerHandle]

    def __init__(self) -> None:
        super().__init__()
        self.set_task_factory(lambda loop, coroutine, **options: Task(coroutine, loop=loop, **options))
        self._time = 0.0
        self._timers = itertools.count()
        self._batch: list[tuple[str, asyncio.Future[Any]]] = []
        self._busy_steps = 0

    def time(self) -> float:
        return self._time

    def sleep(self, seconds: float) -> None:
        if not seconds >= 0:
            raise ValueError("sleep length must be non-negative")
        if seconds:
            ask(json.dumps({"sleep": min(float(seconds), 1e9)}))
            self._time += seconds

    def join_batch(self, request: str) -> asyncio.Future[Any]:
        answer = self.create_future()
        self._batch.append((request, answer))
        return answer

    def call_at(self, when: float, *positional: Any, **keywords: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        # Timers that are set for the same moment go off in the order in which they were set.
        return super().call_at(when + next(self._timers) * 1e-12, *positional, **keywords)

    def run_until_complete(self, future: Any) -> Any:
        task = asyncio.ensure_future(future, loop=self)
        outer = asyncio.tasks._swap_current_task(self, None)  # type: ignore[attr-defined]
        try:
            while not task.done():
                if not self._step() and not self._wait_for_timer():
                    raise RuntimeError(
                        "Deadlock: every task waits for a queue, lock or event that none will set"
                    )
        finally:
            asyncio.tasks._swap_current_task(self, outer)  # type: ignore[attr-defined]
        return task.result()

    def drain(self) -> None:
        """Run the tasks that were started and never awaited, until they end or sleep."""
        for _ in range(_BUSY_STEPS):
            if not self._step():
                return

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        return self.create_task(asyncio.to_thread(func, *args))

    def close(self) -> None:
        """The script may still need it."""

    def _write_to_self(self) -> None:
        """There is no other thread to wake."""

    def _step(self) -> bool:
        if self._batch and (not self._ready or self._busy_steps > _BUSY_STEPS):
            self._send_batch()
        elif self._ready:
            self._busy_steps += 1
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()
            if self._busy_steps > _BUSY_STEPS and not self._batch:
                self._wait_for_timer()
        else:
            return False
        return True

    def _send_batch(self) -> None:
        batch = [(request, answer) for request, answer in self._batch if not answer.cancelled()]
        self._batch, self._busy_steps = [], 0
        if batch:
            values = ask(f'{{"calls":[{",".join(request for request, _ in batch)}]}}')
            for (_, answer), value in zip(batch, values, strict=True):
                answer.set_result(value)

    def _wait_for_timer(self) -> bool:
        self._busy_steps = 0
        while self._scheduled and self._scheduled[0].cancelled():
            heapq.heappop(self._scheduled)
        if not self._scheduled:
            return False
        self.sleep(max(0, round(self._scheduled[0].when() - self._time, 6)))
        while self._scheduled and self._scheduled[0].when() <= self._time + 1e-6:
            self._ready.append(heapq.heappop(self._scheduled))
        return True


loop = Loop()
