"""Exactly-once writes: a write never runs twice, however often its request is sent.

Clients retry, proxies resend, and users press "regenerate", and any of these may reach another replica. So each piece
of work has a `Journal` in the store, and a repeat of the work opens the same journal:

- by the request's `Idempotency-Key`;
- by the record of the held call that the user is answering;
- or, for an SDK's automatic retry, which carries only a count, by the request's content (`RetryMatcher`).

The store writes each field once, and says whether it was new. Before a write is sent, its field `claim SLOT` is
added. Only the copy whose claim was new sends the write, and it then adds `result SLOT`. Any other copy waits for that
result. If the owner's heartbeat stops first, nobody can know what happened, and the outcome is reported as unknown.

A repeat must also come to the same calls, which a model that is asked again would not. So the model's replies and the
results of reads are noted too. Notes stay in memory until a write is near: work that only reads stores nothing.

While the store is down, a first attempt may still write, and this process alone remembers that. Work that may have
been begun before may not write at all.
"""

import asyncio
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property

import anyio
from cachetools import TTLCache
from pydantic import TypeAdapter

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Outcome, Result, failure, unknown_outcome
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import digest, dumps, loads
from toolbridge.store import Entry, Store, StoreError

# The SDKs give a request ten minutes, and retry within seconds of its end.
RETRY_WINDOW_S = 15 * 60

# Attempts that wrote while the store was down, which only this process can know of.
_unstored_attempts: TTLCache[str, str] = TTLCache(maxsize=4096, ttl=RETRY_WINDOW_S)


class RetryMatcher:
    """All the times that one caller has sent one request. Each is listed as its time and its journal's name."""

    def __init__(self, store: Store, caller: Caller, body: object) -> None:
        self._store = store
        self._caller = caller
        self._body = body
        self._began = time.time()

    @cached_property
    def _key(self) -> str:
        return f"attempts:{digest(self._caller.scope, self._caller.options.conversation, self._body)}"

    @property
    def _overtaking_key(self) -> str:
        return f"{self._key}:overtaking"

    def entry(self, journal: str, *, failed: bool = False) -> Entry:
        """Lists this attempt. Of several equal requests, a retry is most likely for the one that failed last."""
        return Entry(self._key, f"{time.time() if failed else self._began} {journal}", b"")

    def list_here(self, journal: str) -> None:
        _unstored_attempts[self._key] = self.entry(journal).field

    async def retried(self) -> str | None:
        """The journal that this retry goes on with, if an attempt has left one."""
        if journal := await self._latest():
            return journal
        # Behind a proxy that hides a client's leaving, the first attempt may still be on its way to a write.
        # Each of the two leaves its entry before it looks for the other's, so at least one of them sees.
        with suppress(StoreError):
            await self._store.add([Entry(self._overtaking_key, str(time.time()), b"")])
            return await self._latest()
        return None

    async def is_overtaken(self) -> bool:
        """Whether a retry of this first attempt has started afresh."""
        if self._caller.options.retry_count:
            return False
        (retries,) = await self._store.read([self._overtaking_key])
        return any(float(at) > self._began for at in retries)

    async def _latest(self) -> str | None:
        listed = [here] if (here := _unstored_attempts.get(self._key)) else []
        with suppress(StoreError):
            listed += (await self._store.read([self._key]))[0]
        at, journal = max(((float(at), name) for at, name in map(str.split, listed)), default=(0, None))
        return journal if time.time() - at < RETRY_WINDOW_S else None


_RESULT = TypeAdapter(Result)
_CANCELLED = Outcome(unknown_outcome("the call was cancelled while it ran"))
_STORE_DOWN = Outcome(
    failure("not run: the bridge's store is down, so it cannot tell if this has run before.")
)

# A running write leaves a mark this often, so that a repeat can tell a slow replica from a dead one.
_HEARTBEAT_S = 2
_SILENT_FOR_DEAD_S = 5
_POLL_S = 0.1

# The fields that could not be stored, by journal. They serve a retry that comes to this process.
_unstored: TTLCache[str, dict[str, bytes]] = TTLCache(maxsize=4096, ttl=RETRY_WINDOW_S)


class Journal:
    """What one piece of work has done so far."""

    def __init__(
        self,
        store: Store,
        name: str | None = None,
        attempts: RetryMatcher | None = None,
        *,
        is_repeat: bool = False,
        covers_reads: bool = False,
        keeps_responses: bool = False,
    ) -> None:
        """With `covers_reads`, reads too run once only. With `keeps_responses`, a repeat gets the server's own."""
        self.name = name or secrets.token_hex(16)
        self._is_repeat = is_repeat
        """The work may have been begun before."""
        self._covers_reads = covers_reads
        self._keeps_responses = keeps_responses
        self._store = store
        self._key = f"journal:{self.name}"
        self._attempts = attempts
        self._is_listed = name is not None
        self._stored: dict[str, bytes] = {}
        self._unsaved: dict[str, bytes] = {}

    @classmethod
    async def resume(
        cls, store: Store, name: str, attempts: RetryMatcher | None = None, **options: bool
    ) -> "Journal":
        """The journal of this name, with whatever it holds already."""
        journal = cls(store, name, attempts, is_repeat=True, **options)
        with suppress(StoreError):
            (journal._stored,) = await store.read([journal._key])
        return journal

    @classmethod
    async def for_request(cls, store: Store, caller: Caller, body: object) -> "Journal":
        """A new journal, or the first attempt's if the request is marked as a retry."""
        if caller.options.idempotency_key:
            return await cls.resume(store, digest(caller.scope, caller.options.idempotency_key, body))
        attempts = RetryMatcher(store, caller, body)
        if caller.options.retry_count and (name := await attempts.retried()):
            return await cls.resume(store, name, attempts)
        return cls(store, attempts=attempts, is_repeat=bool(caller.options.retry_count))

    @classmethod
    async def for_call(cls, store: Store, caller: Caller, call: Call, step: object) -> "Journal":
        """For a call that comes by itself. A repeat has another id, so only an `Idempotency-Key` can mark one."""
        if not (key := caller.options.idempotency_key):
            return _NoJournal(store)
        try:
            arguments: object = parse_arguments(call.arguments)
        except BadArguments:
            arguments = call.arguments
        return await cls.resume(
            store, digest(caller.scope, key, call.name, arguments, step), keeps_responses=True
        )

    def recall(self, field: str) -> bytes | None:
        return self._stored.get(field) or _unstored.get(self.name, {}).get(field)

    def has_begun(self, slot: str) -> bool:
        """Whether an earlier copy of the work is known to have got to this call."""
        return f"claim {slot}" in self._stored or self.recall(f"result {slot}") is not None

    def note(self, field: str, value: bytes) -> None:
        self._unsaved[field] = value

    async def supersede(self) -> None:
        """Mark a failed request as the latest of its kind, or its retry would resume an older twin's work."""
        if self._attempts is not None:
            with suppress(StoreError), anyio.CancelScope(shield=True):
                if not await self._attempts.is_overtaken():
                    await self._store.add([self._attempts.entry(self.name, failed=True)])

    async def keep(self) -> None:
        """Store the notes of work that may be repeated, so that a repeat holds the same call and not a second."""
        if self._is_repeat:
            with suppress(StoreError):
                await self._save_notes()

    async def read(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Run a call that would do no harm if it were repeated."""
        if self._covers_reads:
            return await self.once(slot, run)
        if stored := self._outcome(slot):
            return stored
        outcome = await run()
        self._unsaved |= self._fields(slot, outcome)
        return outcome

    async def once(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Run a call unless some copy of this work, on any replica, has; then give that copy's result."""
        if stored := self._outcome(slot):
            return stored
        try:
            await self._save_notes()
            (is_ours,) = await self._store.add([Entry(self._key, f"claim {slot}", b"")])
        except StoreError:
            return _STORE_DOWN if self._is_repeat else await self._run_unclaimed(slot, run)
        if not is_ours:
            return await self._await_result(slot)
        outcome = _CANCELLED
        heartbeat = asyncio.create_task(self._beat(slot))
        try:
            outcome = await run()
        finally:
            heartbeat.cancel()
            with suppress(StoreError), anyio.CancelScope(shield=True):
                await self._store.add(
                    [Entry(self._key, *field) for field in self._fields(slot, outcome).items()]
                )
        return outcome

    def _fields(self, slot: str, outcome: Outcome) -> dict[str, bytes]:
        fields = {f"result {slot}": dumps(outcome.result)}
        if self._keeps_responses and outcome.response:
            fields[f"response {slot}"] = dumps(outcome.response)
        return fields

    def _outcome(self, slot: str) -> Outcome | None:
        result, response = self.recall(f"result {slot}"), self.recall(f"response {slot}")
        return (
            Outcome(_RESULT.validate_json(result), loads(response) if response else None) if result else None
        )

    async def _run_unclaimed(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        fields = _unstored.setdefault(self.name, {})
        fields |= self._unsaved | self._fields(slot, _CANCELLED)
        if self._attempts:
            self._attempts.list_here(self.name)
        outcome = await run()
        fields |= self._fields(slot, outcome)
        return outcome

    async def _save_notes(self) -> None:
        """Store what led up to a write. Raises `BridgeError` if another copy of the request has taken over."""
        notes = dict(self._unsaved)
        entries = [Entry(self._key, field, value) for field, value in notes.items()]
        unlisted = None if self._is_listed else self._attempts
        if unlisted:
            entries.append(unlisted.entry(self.name))
        added = await self._store.add(entries) if entries else []
        self._unsaved, self._is_listed = {}, True
        # The other copy got a reply of its own from the model, and is acting on that one.
        has_rival = any(
            field.startswith("round") and not new for field, new in zip(notes, added, strict=False)
        )
        if has_rival or (unlisted and await unlisted.is_overtaken()):
            message = "Another copy of this request is already being answered."
            raise BridgeError(
                message, status=409, code="duplicate_request", headers={"x-should-retry": "false"}
            )

    async def _beat(self, slot: str) -> None:
        for beat in itertools.count():
            await asyncio.sleep(_HEARTBEAT_S)
            with suppress(StoreError):
                await self._store.add([Entry(f"{self._key}:beats", f"{slot} {beat}", b"")])

    async def _await_result(self, slot: str) -> Outcome:
        beats_seen, last_sign = 0, time.monotonic()
        while time.monotonic() - last_sign < _SILENT_FOR_DEAD_S:
            try:
                self._stored, beats = await self._store.read([self._key, f"{self._key}:beats"])
            except StoreError:
                return Outcome(unknown_outcome("the bridge's store went down while the call ran"))
            if stored := self._outcome(slot):
                return stored
            if len(beats) != beats_seen:
                beats_seen, last_sign = len(beats), time.monotonic()
            await asyncio.sleep(_POLL_S)
        return Outcome(unknown_outcome("the bridge stopped while the call ran"))


class _NoJournal(Journal):
    """For work that no later request can name, so that there is nothing to keep."""

    async def read(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        return await run()

    async def once(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        return await run()
