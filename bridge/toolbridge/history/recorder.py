"""Puts requests and calls on record: a write before it is sent, and all else in batches behind the requests' backs."""

import asyncio
import contextvars
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

import anyio

from toolbridge.core.json import Json
from toolbridge.history.entries import call_entry, request_entry
from toolbridge.history.interface import Addition, History
from toolbridge.store import StoreError
from toolbridge.telemetry import CallSpan, Observer, RequestSpan, Span

log = logging.getLogger(__name__)

_DELAY_S = 0.25
_RETRY_S = 2
# A batch holds up the event loop for a few milliseconds.
_BATCH = 200
_MOST_WAITING = 20_000
# Someone with no key must not be able to fill the store.
_STRANGERS_PER_MINUTE = 30


class Recorder(Observer):
    """Makes an entry of each request and each call as it ends."""

    def __init__(self, history: History, keeps_payloads: Callable[[], bool]) -> None:
        self._history = history
        self._keeps_payloads = keeps_payloads
        self._waiting = deque[Addition]()
        self._lost = 0
        self._strangers = deque([-math.inf] * _STRANGERS_PER_MINUTE, _STRANGERS_PER_MINUTE)
        """When the latest requests of strangers came."""
        self._calls = WeakKeyDictionary[RequestSpan, list[Json]]()
        self._announced = WeakKeyDictionary[CallSpan, Json]()
        self._saving: asyncio.Task[None] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def before_write(self, call: CallSpan, request: RequestSpan) -> None:
        # A script goes on record with its first write.
        entries = {
            each: call_entry(each, request, payloads=self._keeps_payloads(), led_to_write=True)
            for each in (call.parent, call)
            if each and each not in self._announced
        }
        # Shielded, or a cancelled call could not tell whether it has been counted.
        with suppress(StoreError), anyio.CancelScope(shield=True):
            await self._history.add([*map(Addition, entries.values())])
            self._announced.update(entries)

    def ended(self, span: Span, request: RequestSpan) -> None:
        if isinstance(span, CallSpan):
            calls = self._calls.setdefault(request, [])
            # A script has no server, and ends after its calls.
            inner = (call for call in calls if call.get("parent") == span.serial) if not span.server else ()
            led_to_write = any("is_write" in call for call in inner)
            entry = call_entry(span, request, payloads=self._keeps_payloads(), led_to_write=led_to_write)
            calls.append(entry)
            self._queue(Addition(entry, replaces=self._announced.pop(span, None)))
        elif span is request and request.is_notable:
            if request.is_from_stranger:
                if time.monotonic() - self._strangers[0] < 60:
                    return
                self._strangers.append(time.monotonic())
            calls = self._calls.pop(request, [])
            self._queue(Addition(request_entry(request, calls, payloads=self._keeps_payloads()), calls))

    async def flush(self) -> None:
        """Store all that waits. If the store is down, it goes on waiting."""
        async with self._one_at_a_time:
            with suppress(StoreError):
                for _ in range(0, len(self._waiting), _BATCH):
                    batch = [self._waiting[place] for place in range(min(_BATCH, len(self._waiting)))]
                    with anyio.CancelScope(shield=True):
                        await self._history.add(batch)
                    for _ in batch:
                        self._waiting.popleft()
                    await asyncio.sleep(0)
                self._report_losses()

    async def close(self) -> None:
        await self.flush()
        if self._saving:
            self._saving.cancel()
        self._lost += len(self._waiting)
        self._report_losses()

    def _queue(self, addition: Addition) -> None:
        if len(self._waiting) == _MOST_WAITING:
            self._lost += 1
            return
        self._waiting.append(addition)
        if not self._saving or self._saving.done():
            self._saving = asyncio.create_task(self._save_soon(), context=contextvars.Context())

    async def _save_soon(self) -> None:
        delay_s: float = _DELAY_S
        while self._waiting:
            await asyncio.sleep(delay_s)
            oldest = self._waiting[0] if self._waiting else None
            await self.flush()
            delay_s = _RETRY_S if self._waiting and self._waiting[0] is oldest else _DELAY_S

    def _report_losses(self) -> None:
        if self._lost:
            log.warning("%d requests and calls are not in the history, as the store was down", self._lost)
            self._lost = 0
