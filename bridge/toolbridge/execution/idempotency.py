"""Exactly-once writes: a write never runs twice, however often its request is sent.

Clients retry, proxies resend, and users press "regenerate", and any of these may reach another replica. So each piece
of work has a `Journal` in the store, and a repeat of the work opens the same journal:

- by the request's `Idempotency-Key`;
- by the record of the held call that the user is answering;
- or, for an SDK's automatic retry, which carries only a count, by the request's content (`retries`).

The store writes each field once, and says whether it was new. A call's *slot* is its place in the work, which is the
same in every repeat. Before a write is sent, its field `claim SLOT` is added. Only the copy whose claim was new sends
the write, and it then adds `result SLOT`. Any other copy waits for that result. If the owner's heartbeat stops first,
nobody can know what happened, and the outcome is reported as unknown.

A repeat must also come to the same calls, which a model that is asked again would not. So the model's replies and the
results of reads are noted too. Notes stay in memory until a write is near: work that only reads stores nothing.

While the store is down, a first attempt may still write, and this process alone remembers that. Work that may have
been begun before may not write at all.
"""

import asyncio
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import anyio
from cachetools import TTLCache
from pydantic import TypeAdapter

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Outcome, Result, failure, unknown_outcome
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import digest, dumps, loads
from toolbridge.execution.retries import RETRY_WINDOW_S, AttemptState, RetryMatcher
from toolbridge.store import Entry, Store, StoreError

_CANCELLED = Outcome(unknown_outcome("the call was cancelled while it ran"))
_STORE_DOWN = Outcome(
    failure("not run: the bridge's store is down, so it cannot tell if this has run before.")
)

# A running write leaves a mark this often, so that a repeat can tell a slow replica from a dead one.
HEARTBEAT_S = 2
SILENT_FOR_DEAD_S = 5
POLL_S = 0.1

_Branch = TypeVar("_Branch", bound="Journal")

# The fields that could not be stored, by journal. They serve a retry that comes to this process.
_unstored: TTLCache[str, dict[str, bytes]] = TTLCache(maxsize=4096, ttl=RETRY_WINDOW_S)

parse_result = TypeAdapter(Result).validate_json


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
        self._preamble: Callable[[], Sequence[Entry]] | None = None
        self._has_written = False
        self._owner: str | None = None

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
    async def for_request(
        cls, store: Store, caller: Caller, body: object, *, keeps_responses: bool = False
    ) -> "Journal":
        """A new journal, or the first attempt's if the request is marked as a retry."""
        if key := caller.options.idempotency_key:
            return await cls._for_key(store, caller, key, body, keeps_responses=keeps_responses)
        attempts = RetryMatcher(store, caller, body)
        if caller.options.retry_count and (name := await attempts.retried()):
            return (await cls.resume(store, name, attempts, keeps_responses=keeps_responses)).owned_by(caller)
        return cls(
            store,
            attempts=attempts,
            is_repeat=bool(caller.options.retry_count),
            keeps_responses=keeps_responses,
        ).owned_by(caller)

    @classmethod
    async def _for_key(cls, store: Store, caller: Caller, *work: object, **options: bool) -> "Journal":
        journal = await cls.resume(store, digest(caller.scope, *work), None, **options)
        if not journal._stored and caller.former:
            former = await cls.resume(store, digest(caller.former.scope, *work), None, **options)
            journal = former if former._stored else journal
        return journal.owned_by(caller)

    @classmethod
    async def for_call(cls, store: Store, caller: Caller, call: Call, step: object) -> "Journal":
        """For a call that comes by itself. A repeat has another id, so only an `Idempotency-Key` can mark one."""
        if not (key := caller.options.idempotency_key):
            return _NoJournal(store).owned_by(caller)
        try:
            arguments: object = parse_arguments(call.arguments)
        except BadArguments:
            arguments = call.arguments
        return await cls._for_key(store, caller, key, call.name, arguments, step, keeps_responses=True)

    def owned_by(self, caller: Caller) -> "Journal":
        """Have the journal deleted along with the rest of this caller's user."""
        self._owner = caller.identity.user
        return self

    def before_writing(self, entries: Callable[[], Sequence[Entry]]) -> None:
        """Have `entries` stored ahead of the first write, with the notes that led up to it."""
        self._preamble = entries

    async def results(self) -> dict[str, Result]:
        """The result of each call that was begun, by slot. It waits for any that is still running."""
        fields = (name.partition(" ") for name in self._stored)
        slots = dict.fromkeys(slot for kind, _, slot in fields if kind in ("claim", "result"))
        return {slot: (await self.outcome_of(slot)).result for slot in slots}

    async def outcome_of(self, slot: str) -> Outcome:
        """Of a call that has begun."""
        return self._outcome(slot) or await self._await_result(slot)

    def branch(self, kind: type[_Branch], name: str) -> _Branch:
        """A journal for a part of this work that makes calls of its own, as a script does."""
        branch = kind(self._store, name, is_repeat=self._is_repeat)
        branch._owner = self._owner
        return branch

    async def link(self, slot: str, branch: str) -> None:
        """Store what led up to the branch in `slot`, which is about to write. Raises `StoreError`."""
        self._has_written = True
        if self.linked(slot) is None:
            self.note(f"branch {slot}", branch.encode())
        try:
            await self._save_notes()
        except StoreError:
            if not self._is_repeat:
                self._keep_in_memory()
            raise

    def linked(self, slot: str) -> str | None:
        name = self._unsaved.get(f"branch {slot}") or self.recall(f"branch {slot}")
        return name.decode() if name else None

    def links(self) -> dict[str, str]:
        """The name of each stored branch, by slot."""
        fields = ((field.partition(" "), value) for field, value in self._stored.items())
        return {slot: name.decode() for (kind, _, slot), name in fields if kind == "branch"}

    def recall(self, field: str) -> bytes | None:
        return self._stored.get(field) or _unstored.get(self.name, {}).get(field)

    def has_begun(self, slot: str) -> bool:
        """Whether an earlier copy of the work is known to have got to this call."""
        return f"claim {slot}" in self._stored or self.recall(f"result {slot}") is not None

    def note(self, field: str, value: bytes) -> None:
        self._unsaved[field] = value

    async def mark_failed(self) -> None:
        """Let the request's retry find this attempt, and not the work of an equal request."""
        if self._attempts is not None:
            with suppress(StoreError), anyio.CancelScope(shield=True):
                state: AttemptState = b"overtaken" if await self._attempts.is_overtaken() else b"failed"
                if state == b"failed" or self._is_listed:
                    await self._store.add([self._attempts.entry(self.name, state)])

    async def mark_answered(self) -> None:
        """The request has its whole answer, so no retry may go on from this attempt."""
        if self._attempts is None or not (self._is_listed or self._has_written):
            return
        state: AttemptState = b"answered after a write" if self._has_written else b"answered"
        try:
            await self._store.add([self._attempts.entry(self.name, state)])
        except StoreError:
            self._attempts.list_in_memory(self.name, state)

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
        self._has_written = True
        if stored := self._outcome(slot):
            if self._preamble:
                entries, self._preamble = self._preamble(), None
                with suppress(StoreError):
                    await self._store.add(entries)
            return stored
        try:
            is_ours = await self._claim(slot)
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

    async def _claim(self, slot: str) -> bool:
        """Whether this copy of the work is the one to make the call."""
        await self._save_notes()
        return all(await self._store.add([Entry(self._key, f"claim {slot}", b"", owner=self._owner)]))

    def _fields(self, slot: str, outcome: Outcome) -> dict[str, bytes]:
        fields = {f"result {slot}": dumps(outcome.result)}
        if self._keeps_responses and outcome.response:
            fields[f"response {slot}"] = dumps(outcome.response)
        return fields

    def _outcome(self, slot: str) -> Outcome | None:
        result, response = self.recall(f"result {slot}"), self.recall(f"response {slot}")
        return Outcome(parse_result(result), loads(response) if response else None) if result else None

    async def _run_unclaimed(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        fields = self._keep_in_memory()
        fields |= self._fields(slot, _CANCELLED)
        outcome = await run()
        fields |= self._fields(slot, outcome)
        return outcome

    def _keep_in_memory(self) -> dict[str, bytes]:
        """Put the notes where a retry that comes to this process finds them."""
        fields = _unstored.setdefault(self.name, {})
        fields |= self._unsaved
        if self._attempts:
            self._attempts.list_in_memory(self.name)
        return fields

    async def _save_notes(self) -> None:
        """Store what led up to a write. Raises `BridgeError` if another copy of the request has taken over."""
        notes = dict(self._unsaved)
        entries = [Entry(self._key, field, value, owner=self._owner) for field, value in notes.items()]
        unlisted = None if self._is_listed else self._attempts
        if unlisted:
            entries.append(unlisted.entry(self.name))
        if self._preamble:
            entries += self._preamble()
        added = await self._store.add(entries) if entries else []
        self._stored |= {field: value for field, value in notes.items() if field.startswith("branch ")}
        self._unsaved, self._is_listed, self._preamble = {}, True, None
        # The other copy got a reply of its own from the model, and is acting on that one.
        has_rival = any(
            field.startswith("round") and not new for field, new in zip(notes, added, strict=False)
        )
        if has_rival or (unlisted and await unlisted.is_overtaken()):
            message = "Another copy of this request is already being answered."
            raise BridgeError(
                message, status=409, code="duplicate_request", headers={"x-should-retry": "false"}
            )

    def _take(self, fields: dict[str, bytes]) -> None:
        """Take over what the store has."""
        self._stored = fields

    async def _beat(self, slot: str) -> None:
        for beat in itertools.count():
            await asyncio.sleep(HEARTBEAT_S)
            with suppress(StoreError):
                await self._store.add([Entry(f"{self._key}:beats", f"{slot} {beat}", b"")])

    async def _await_result(self, slot: str) -> Outcome:
        beats_seen, last_sign = 0, time.monotonic()
        while time.monotonic() - last_sign < SILENT_FOR_DEAD_S:
            try:
                fields, beats = await self._store.read([self._key, f"{self._key}:beats"])
            except StoreError:
                return Outcome(unknown_outcome("the bridge's store went down while the call ran"))
            self._take(fields)
            if stored := self._outcome(slot):
                return stored
            if len(beats) != beats_seen:
                beats_seen, last_sign = len(beats), time.monotonic()
            await asyncio.sleep(POLL_S)
        return Outcome(unknown_outcome("the bridge stopped while the call ran"))


class _NoJournal(Journal):
    """For work that no later request can name, so that there is nothing to keep."""

    async def link(self, slot: str, branch: str) -> None:
        pass

    async def read(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        return await run()

    async def once(self, slot: str, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
        return await run()
