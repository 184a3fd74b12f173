"""Fits `asyncio`, threads and sleeping to a guest that has one thread and one loop."""

import asyncio
import concurrent.futures
import inspect
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from .event_loop import loop
from .tools import awaitable, later


class InlineExecutor(concurrent.futures.Executor):
    """Stands for a pool of threads or processes, and runs each job as it is given."""

    def __init__(self, *settings: object, **named_settings: object) -> None:
        pass

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def install() -> None:
    _fit_asyncio()
    _fit_threads()
    vars(time).update(sleep=loop.sleep, process_time=time.perf_counter, process_time_ns=time.perf_counter_ns)


def _fit_asyncio() -> None:
    gather, as_completed, wait = asyncio.gather, asyncio.as_completed, asyncio.wait
    wait_for, ensure_future = asyncio.wait_for, asyncio.ensure_future
    group_task = asyncio.TaskGroup.create_task

    def started(each: Any) -> asyncio.Future[Any]:
        return ensure_future(awaitable(each))

    def all_started(several: Iterable[Any]) -> list[asyncio.Future[Any]]:
        # `asyncio` would put them in a set first, and so start them in no fixed order.
        return [started(each) for each in several]

    async def to_thread(function: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
        return await awaitable(later(function)(*positional, **keywords))

    def create_group_task(self: asyncio.TaskGroup, coro: Any, **options: Any) -> asyncio.Task[Any]:
        return group_task(self, _coroutine(coro), **options)

    # Each takes plain values too, which is what a call that was not awaited has left.
    vars(asyncio).update(
        run=_run,
        gather=lambda *several, **options: gather(*map(awaitable, several), **options),
        as_completed=lambda several, **options: as_completed(all_started(several), **options),
        wait=lambda several, **options: wait(all_started(several), **options),
        wait_for=lambda fut, timeout: wait_for(awaitable(fut), timeout),
        create_task=lambda coro, **options: loop.create_task(_coroutine(coro), **options),
        ensure_future=lambda each, **_: started(each),
        to_thread=to_thread,
        new_event_loop=lambda: loop,
        set_event_loop=lambda _: None,
    )
    asyncio.TaskGroup.create_task = create_group_task  # type: ignore[method-assign]
    asyncio.Runner.run = lambda self, coro, **_: _run(coro)  # type: ignore[method-assign]
    asyncio.Runner._lazy_init = lambda self: None  # type: ignore[attr-defined]
    asyncio._set_running_loop(loop)


def _fit_threads() -> None:
    def wait(self: threading.Condition, timeout: float | None = None) -> bool:
        if timeout is None:
            raise RuntimeError(
                "Threads run one after another here, so none can wait for another. Use asyncio."
            )
        loop.sleep(max(0, timeout))
        return False

    threading.Condition.wait = wait  # type: ignore[method-assign]
    vars(concurrent.futures).update(
        ThreadPoolExecutor=InlineExecutor,
        ProcessPoolExecutor=InlineExecutor,
        as_completed=lambda fs, timeout=None: iter(list(fs)),
    )
    threading.Thread.start = lambda self: self.run()  # type: ignore[method-assign]
    threading.Thread.join = lambda self, timeout=None: None  # type: ignore[method-assign]


def finished(value: Any) -> Any:
    """What `value` gives when it is awaited, from code that cannot await."""
    return loop.run_until_complete(value) if inspect.isawaitable(value) else value


def _run(main: Any, **settings: object) -> Any:
    """As in the real `asyncio.run`, the tasks that `main` leaves are cancelled, and make no more calls."""
    earlier = asyncio.all_tasks()
    try:
        return finished(main)
    finally:
        left = sorted(asyncio.all_tasks() - earlier, key=hash)
        for task in left:
            task.cancel()
        finished(asyncio.gather(*left, return_exceptions=True))


def _coroutine(value: Any) -> Any:
    async def wait() -> Any:
        return await awaitable(value)

    return value if inspect.iscoroutine(value) else wait()
