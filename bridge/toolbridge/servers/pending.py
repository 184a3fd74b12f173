"""The pending requests of one connection, and which of them a server's question is about.

On the old revisions a question does not name its call. Over Streamable HTTP it arrives on that call's own
response. Elsewhere it has to be worked out, and must never reach a client other than the one that caused it.
The same goes for a log line on any revision. Where there is doubt, a question is refused and a log line dropped.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
from cachetools import TTLCache

from toolbridge.core.json import Json
from toolbridge.servers.broadcast import Broadcast
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import INTERNAL_ERROR, RpcError

# The SDK handles what arrives on a response in the context of the task that sent the request.
_cause: ContextVar["PendingRequest | None"] = ContextVar("cause", default=None)

_MAX_ABANDONED = 10_000
# On a shared server a question is held back this long, to see whether the running calls really wait for it.
_HOLD_BACK_S = 2
_CANNOT_TELL = "this server is shared, and the question may be meant for another client; make the call again"
_ASKS_LATE = 'this server is shared and asks outside its calls; give its entry "per_key" or "per_user"'


@dataclass(eq=False)
class PendingRequest:
    """A request that awaits its result."""

    number: int
    """Also its progress token."""
    context: RequestContext
    _timeout: anyio.CancelScope
    has_succeeded: bool = False
    """Only this shows that it no longer waits for an answer: one that failed may have given up on its question."""
    _pauses: int = 0
    _seconds_left: float = math.inf

    @property
    def waits_for_user(self) -> bool:
        return self._pauses > 0

    def note_result(self, result: Json) -> None:
        self.has_succeeded = not result.get("isError")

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

    def __init__(self, longest_call_s: float) -> None:
        self._abandoned: TTLCache[str | int, str | None] = TTLCache(_MAX_ABANDONED, longest_call_s)
        """The owner of each cancelled call that may still be running. A server need not say when one has stopped."""
        self._owners: set[str | None] = set()
        """The first two who were served, which is enough to tell that the server is shared."""
        self._numbers = itertools.count(1)
        self._open: dict[int, PendingRequest] = {}
        self._one_ended = Broadcast()
        self._unattributed_questions = 0
        self._asks_outside_calls = False
        """A server that has once asked with no call open may be asking about any call that it has ever had."""

    @contextmanager
    def track(self, context: RequestContext, timeout_s: float) -> Iterator[PendingRequest]:
        """Raises `TimeoutError` when the time is up."""
        with anyio.move_on_after(timeout_s) as timeout:
            request = PendingRequest(next(self._numbers), context, timeout)
            self._open[request.number] = request
            if len(self._owners) < 2:
                self._owners.add(context.owner)
            token = _cause.set(request)
            try:
                yield request
            finally:
                _cause.reset(token)
                del self._open[request.number]
                self._one_ended.notify_all()
        if timeout.cancelled_caught:
            raise TimeoutError

    def note_abandoned(self, request_id: str | int) -> None:
        """The running task has told the server to cancel its request."""
        if request := _cause.get():
            self._abandoned[request_id] = request.context.owner

    def note_answered(self, request_id: str | int) -> None:
        self._abandoned.pop(request_id, None)

    def has_abandoned_strangers(self) -> bool:
        """Whether a cancelled call that may still be running belongs to another caller than an open request does."""
        return self._has_abandoned_strangers(list(self._open.values()))

    @property
    def waits_for_user(self) -> bool:
        return any(request.waits_for_user for request in self._open.values())

    def log_reader(self) -> RequestContext | None:
        """Who may see the log line that is being handled."""
        # A server may log about a call at any time after it, so no wait makes another caller's call the cause.
        if not _cause.get() and self._is_shared:
            return None
        candidates = self.candidates()
        return candidates[-1].context if candidates and _is_one_client(candidates) else None

    def with_token(self, progress_token: object) -> PendingRequest | None:
        return self._open.get(progress_token) if isinstance(progress_token, int) else None

    def candidates(self) -> list[PendingRequest]:
        """The requests that may have caused the message that is being handled."""
        cause = _cause.get()
        return self._still_open([cause]) if cause else list(self._open.values())

    async def origins(self, *, is_private: bool) -> list[PendingRequest]:
        """The requests that a server's question may come from, as soon as they all belong to one client.

        The request that asked cannot succeed before it has an answer, so waiting rules the others out.
        `is_private` says that the question may quote a caller's data. Raises `RpcError` if a doubt is left.
        """
        candidates = self.candidates()
        self._asks_outside_calls |= bool(self._owners) and not (self._open or self._abandoned or _cause.get())
        is_guess = not _cause.get() and any(request.context.client for request in candidates)
        if is_guess and self._asks_outside_calls and self._is_shared:
            raise RpcError(INTERNAL_ERROR, _ASKS_LATE)
        if is_guess and self._has_abandoned_strangers(candidates):
            raise RpcError(INTERNAL_ERROR, _CANNOT_TELL)
        candidates = await self._narrowed_to_one_client(candidates)
        if is_guess and is_private and self._is_shared:
            await self._hold_back(candidates)
        return self._still_open(candidates)

    async def drain(self, timeout_s: float) -> None:
        with anyio.move_on_after(timeout_s):
            while self._open:
                await self._one_ended.wait()

    @property
    def _is_shared(self) -> bool:
        return len(self._owners) > 1

    async def _narrowed_to_one_client(self, candidates: list[PendingRequest]) -> list[PendingRequest]:
        self._unattributed_questions += 1
        try:
            while not _is_one_client(candidates):
                # Two questions could each be waiting for the other's request to end.
                if self._unattributed_questions > 1 or self._still_open(candidates) != candidates:
                    raise RpcError(INTERNAL_ERROR, _CANNOT_TELL)
                await self._one_ended.wait()
                candidates = [request for request in candidates if not request.has_succeeded]
            return candidates
        finally:
            self._unattributed_questions -= 1

    async def _hold_back(self, candidates: list[PendingRequest]) -> None:
        """Raises `RpcError` if these requests end without the answer: it is then about an earlier call, anyone's."""
        with timeouts_paused(candidates), anyio.move_on_after(_HOLD_BACK_S):
            while self._still_open(candidates):
                await self._one_ended.wait()
            self._asks_outside_calls |= not self._abandoned and all(each.has_succeeded for each in candidates)
            raise RpcError(INTERNAL_ERROR, _ASKS_LATE if self._asks_outside_calls else _CANNOT_TELL)

    def _has_abandoned_strangers(self, pending: Sequence[PendingRequest]) -> bool:
        owners = {request.context.owner for request in pending}
        # Callers without an MCP client have no owner to tell them apart.
        return any(
            owner is None or owners != {owner} for owner in map(self._abandoned.get, list(self._abandoned))
        )

    def _still_open(self, pending: Sequence[PendingRequest]) -> list[PendingRequest]:
        return [request for request in pending if self._open.get(request.number) is request]


def _is_one_client(pending: Sequence[PendingRequest]) -> bool:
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
