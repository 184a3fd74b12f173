"""The pending requests of one connection, and which of them a server's question is about.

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
_cause: ContextVar["PendingRequest | None"] = ContextVar("cause", default=None)


@dataclass(eq=False)
class PendingRequest:
    """A request that awaits its result."""

    number: int
    """Also its progress token."""
    context: RequestContext
    _timeout: anyio.CancelScope
    _pauses: int = 0
    _seconds_left: float = math.inf

    def pause_timeout(self) -> None:
        if not self._pauses:
            self._seconds_left = self._timeout.deadline - anyio.current_time()
            self._timeout.deadline = math.inf
        self._pauses += 1

    def resume_timeout(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._timeout.deadline = anyio.current_time() + self._seconds_left


class PendingRequests:
    """The pending requests of one connection."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._open: dict[int, PendingRequest] = {}
        self._one_ended = asyncio.Event()
        self._unattributed_questions = 0

    @contextmanager
    def track(self, context: RequestContext, timeout_s: float) -> Iterator[PendingRequest]:
        """Raises `TimeoutError` when the time is up."""
        with anyio.fail_after(timeout_s) as timeout:
            request = PendingRequest(next(self._numbers), context, timeout)
            self._open[request.number] = request
            token = _cause.set(request)
            try:
                yield request
            finally:
                _cause.reset(token)
                del self._open[request.number]
                self._one_ended.set()

    def with_token(self, progress_token: object) -> PendingRequest | None:
        return self._open.get(progress_token) if isinstance(progress_token, int) else None

    def candidates(self) -> list[PendingRequest]:
        """The requests that may have caused the message that is being handled."""
        cause = _cause.get()
        return self._still_open([cause]) if cause else list(self._open.values())

    async def origins(self) -> list[PendingRequest]:
        """The requests that a server's question may come from, as soon as they all belong to one client.

        The request that asked cannot end before it has an answer, so waiting rules the others out.
        """
        candidates = self.candidates()
        self._unattributed_questions += 1
        try:
            while not is_one_client(candidates):
                if self._unattributed_questions > 1:
                    # Each question could be waiting for the other's request to end.
                    raise RpcError(
                        INTERNAL_ERROR, "several clients are being asked at once; make the call again"
                    )
                await self._wait_for_one_to_end()
                candidates = self._still_open(candidates)
            return candidates
        finally:
            self._unattributed_questions -= 1

    async def drain(self, timeout_s: float) -> None:
        with anyio.move_on_after(timeout_s):
            while self._open:
                await self._wait_for_one_to_end()

    async def _wait_for_one_to_end(self) -> None:
        self._one_ended.clear()
        await self._one_ended.wait()

    def _still_open(self, pending: Sequence[PendingRequest]) -> list[PendingRequest]:
        return [request for request in pending if self._open.get(request.number) is request]


def is_one_client(pending: Sequence[PendingRequest]) -> bool:
    return all(request.context.client is pending[0].context.client for request in pending)


@contextmanager
def timeouts_paused(pending: Sequence[PendingRequest]) -> Iterator[None]:
    """The time that a user takes to answer is not the server's."""
    for request in pending:
        request.pause_timeout()
    try:
        yield
    finally:
        for request in pending:
            request.resume_timeout()
