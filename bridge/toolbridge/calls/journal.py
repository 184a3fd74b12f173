"""What one piece of work has done so far, kept in the store so that a repeat of it runs no write twice."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from pydantic import TypeAdapter

from toolbridge.caller import Caller
from toolbridge.calls.model import Result, failure, unknown_outcome
from toolbridge.errors import BridgeError
from toolbridge.store import Entry, Store, StoreError
from toolbridge.wire import digest, dumps

_RESULT = TypeAdapter(Result)

# The SDKs give a request ten minutes, and retry within seconds of its end.
_RETRY_WINDOW_S = 15 * 60
# A running write leaves a mark this often, so that a repeat can tell a slow replica from a dead one.
_HEARTBEAT_S = 2
_SILENT_FOR_DEAD_S = 5
_POLL_S = 0.1


class Journal:
    """Notes wait in memory until a write needs them stored, so work that only reads costs the store nothing."""

    def __init__(
        self, store: Store, name: str | None = None, *, request: Callable[[], str] | None = None
    ) -> None:
        self.name = name or secrets.token_hex(16)
        self.must_be_kept = False
        """The work may have been begun before, so without the store no write may run."""
        self.covers_reads = False
        """Reads too are run once only."""
        self._store = store
        self._key = f"journal:{self.name}"
        self._request = request
        self._stored: dict[str, bytes] = {}
        self._unsaved: dict[str, bytes] = {}

    @classmethod
    async def resume(cls, store: Store, name: str) -> "Journal":
        journal = cls(store, name)
        journal.must_be_kept = True
        with suppress(StoreError):
            (journal._stored,) = await store.read([journal._key])
        return journal

    @classmethod
    async def for_request(cls, store: Store, caller: Caller, body: object) -> "Journal":
        """A new journal, or the first attempt's if the request is marked as a retry."""
        if caller.idempotency_key:
            return await cls.resume(store, digest(caller.scope, caller.idempotency_key, body))

        def attempts_key() -> str:
            return f"attempts:{digest(caller.scope, caller.conversation, body)}"

        journal = cls(store, request=attempts_key)
        if caller.retry_count:
            journal.must_be_kept = True
            with suppress(StoreError):
                (attempts,) = await store.read([attempts_key()])
                began, name = max(((float(at), name) for name, at in attempts.items()), default=(0, ""))
                if time.time() - began < _RETRY_WINDOW_S:
                    return await cls.resume(store, name)
        return journal

    def recall(self, field: str) -> bytes | None:
        return self._stored.get(field)

    def note(self, field: str, value: bytes) -> None:
        self._unsaved[field] = value

    async def supersede(self) -> None:
        """Mark a failed request as the latest of its kind, or its retry would resume an older twin's work."""
        if self._request is not None:
            with suppress(StoreError), anyio.CancelScope(shield=True):
                await self._save({})

    async def read(self, slot: str, run: Callable[[], Awaitable[Result]]) -> Result:
        """Run a call that would do no harm if it were repeated."""
        if stored := self.recall(f"result {slot}"):
            return _RESULT.validate_json(stored)
        result = await run()
        self.note(f"result {slot}", dumps(result))
        return result

    async def once(self, slot: str, run: Callable[[], Awaitable[Result]]) -> Result:
        """Run a call unless some copy of this work, on any replica, has; then give that copy's result."""
        if stored := self.recall(f"result {slot}"):
            return _RESULT.validate_json(stored)
        try:
            if not await self._save({f"claim {slot}": b""}):
                return await self._await_result(slot)
        except StoreError:
            if self.must_be_kept:
                return failure(
                    "not run: the bridge's store is down, so it cannot tell if this has run before."
                )
            return await run()
        result = unknown_outcome("the call was cancelled while it ran")
        heartbeat = asyncio.create_task(self._beat(slot))
        try:
            result = await run()
        finally:
            heartbeat.cancel()
            with suppress(StoreError), anyio.CancelScope(shield=True):
                await self._save({f"result {slot}": dumps(result)})
        return result

    async def _save(self, fields: dict[str, bytes]) -> bool:
        """Store the waiting notes and then `fields`. Says whether those were new."""
        notes, self._unsaved = self._unsaved, {}
        entries = [Entry(self._key, field, value) for field, value in notes.items()]
        if self._request is not None:
            entries.append(Entry(self._request(), self.name, str(time.time()).encode()))
        if entries:
            added = await self._store.add(entries)
            self._request = None
            if any(field.startswith("round") and not new for field, new in zip(notes, added, strict=False)):
                # The other copy got a reply of its own from the model, and is acting on that one.
                message = "Another copy of this request is already being answered."
                raise BridgeError(
                    message, status=409, code="duplicate_request", headers={"x-should-retry": "false"}
                )
        return not fields or all(
            await self._store.add([Entry(self._key, *field) for field in fields.items()])
        )

    async def _beat(self, slot: str) -> None:
        for beat in itertools.count():
            await asyncio.sleep(_HEARTBEAT_S)
            with suppress(StoreError):
                await self._store.add([Entry(f"{self._key}:beats", f"{slot} {beat}", b"")])

    async def _await_result(self, slot: str) -> Result:
        beats_seen, last_sign = 0, time.monotonic()
        while time.monotonic() - last_sign < _SILENT_FOR_DEAD_S:
            self._stored, beats = await self._store.read([self._key, f"{self._key}:beats"])
            if stored := self.recall(f"result {slot}"):
                return _RESULT.validate_json(stored)
            if len(beats) != beats_seen:
                beats_seen, last_sign = len(beats), time.monotonic()
            await asyncio.sleep(_POLL_S)
        return unknown_outcome("the bridge stopped while the call ran")
