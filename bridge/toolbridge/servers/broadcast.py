"""Wakes all the tasks that wait for the next change of something."""

import asyncio


class Broadcast:
    """An `asyncio.Condition` with no lock, so that code which cannot await can notify."""

    def __init__(self) -> None:
        self._next: asyncio.Event | None = None

    async def wait(self) -> None:
        self._next = self._next or asyncio.Event()
        await self._next.wait()

    def notify_all(self) -> None:
        if self._next:
            self._next.set()
            self._next = None
