"""Notices that a server has not been used for a while."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class IdleTimer:
    """Calls `on_idle` once nothing has been `in_use` for `timeout_s`. With no time-out it never does."""

    def __init__(self, timeout_s: float | None, on_idle: Callable[[], None]) -> None:
        self._timeout_s = timeout_s
        self._on_idle = on_idle
        self._uses = 0
        self._last_used = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._uses += 1
        try:
            yield
        finally:
            self._uses -= 1
            self.restart()

    def restart(self) -> None:
        """Count from now."""
        if self._timeout_s is not None:
            self._last_used = time.monotonic()
            # One alarm that is put off when it rings costs less than a new one for each call.
            self._alarm = self._alarm or asyncio.get_running_loop().call_later(self._timeout_s, self._ring)

    def set_timeout(self, timeout_s: float | None) -> None:
        """Change to a longer time-out, or to none."""
        self._timeout_s = timeout_s
        self.restart()

    def cancel(self) -> None:
        self._timeout_s = None
        if self._alarm:
            self._alarm.cancel()

    def _ring(self) -> None:
        self._alarm = None
        if self._uses or self._timeout_s is None:
            return
        if (left := self._last_used + self._timeout_s - time.monotonic()) > 0:
            self._alarm = asyncio.get_running_loop().call_later(left, self._ring)
        else:
            self._on_idle()
