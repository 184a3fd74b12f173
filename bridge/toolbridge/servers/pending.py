"""The requests in flight on one connection, and which of them a server's question is about.

On the old revisions a question does not name its call. Over Streamable HTTP it arrives on that call's own
response. Elsewhere it has to be worked out, and must never reach a client other than the one that caused it.
"""

import asyncio
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import anyio

from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import INTERNAL_ERROR, RpcError

# The SDK handles what arrives on a response in the context of the task that sent the request.
_cause: ContextVar["Flight | None"] = ContextVar("cause", default=None)


@dataclass(eq=False)
class Flight:
    number: int
    """Also its progress token."""
    requester: RequestContext
    clock: anyio.CancelScope
    pauses: int = 0
    seconds_left: float = math.inf


class Flights:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._open: dict[int, Flight] = {}
        self._landed = asyncio.Event()
        self._unplaced_questions = 0

    @contextmanager
    def track(self, requester: RequestContext, timeout_s: float) -> Iterator[Flight]:
        """Raises `TimeoutError` when the time is up."""
        with anyio.fail_after(timeout_s) as clock:
            flight = Flight(next(self._numbers), requester, clock)
            self._open[flight.number] = flight
            token = _cause.set(flight)
            try:
                yield flight
            finally:
                _cause.reset(token)
                del self._open[flight.number]
                self._landed.set()

    def with_token(self, progress_token: object) -> Flight | None:
        return self._open.get(progress_token) if isinstance(progress_token, int) else None

    def suspects(self) -> list[Flight]:
        """The requests that may have caused the message that is being handled."""
        cause = _cause.get()
        return self._still_open([cause]) if cause else list(self._open.values())

    async def askers(self) -> list[Flight]:
        """The suspects of a question, once they are all one client's.

        The request that asked cannot end before it has an answer, so waiting rules the others out.
        """
        suspects = self.suspects()
        self._unplaced_questions += 1
        try:
            while not is_one_client(suspects):
                if self._unplaced_questions > 1:
                    # Each question could be waiting for the other's request to end.
                    raise RpcError(
                        INTERNAL_ERROR, "several clients are being asked at once; make the call again"
                    )
                await self._next_landing()
                suspects = self._still_open(suspects)
            return suspects
        finally:
            self._unplaced_questions -= 1

    async def drain(self, timeout_s: float) -> None:
        with anyio.move_on_after(timeout_s):
            while self._open:
                await self._next_landing()

    async def _next_landing(self) -> None:
        self._landed.clear()
        await self._landed.wait()

    def _still_open(self, flights: Sequence[Flight]) -> list[Flight]:
        return [flight for flight in flights if self._open.get(flight.number) is flight]


def is_one_client(flights: Sequence[Flight]) -> bool:
    return all(flight.requester.client is flights[0].requester.client for flight in flights)


@contextmanager
def clocks_stopped(flights: Sequence[Flight]) -> Iterator[None]:
    """The time that a user takes to answer is not the server's."""
    for flight in flights:
        if not flight.pauses:
            flight.seconds_left = flight.clock.deadline - anyio.current_time()
            flight.clock.deadline = math.inf
        flight.pauses += 1
    try:
        yield
    finally:
        for flight in flights:
            flight.pauses -= 1
            if not flight.pauses:
                flight.clock.deadline = anyio.current_time() + flight.seconds_left
