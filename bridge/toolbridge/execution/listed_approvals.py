"""Approval by call id, for a program with a loop of its own.

An id says nothing of what its user saw. So what a hold showed under each id is stored, and the id then approves only
that. An id that was never held is approved on the program's word, since it has asked its user beforehand.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from toolbridge.core.caller import Caller
from toolbridge.core.json import digest
from toolbridge.execution.approvals import HELD, ONCE, Verdict
from toolbridge.execution.batch import Execution
from toolbridge.execution.planning import ValidatedCall
from toolbridge.store import Store, StoreError

# Some providers give the first call of every reply the same id, so several calls may wait under one.
_MOST_PER_ID = 100
_FIELD = "fingerprints"


class ListedApprovals:
    """The ids that one request approves."""

    def __init__(self, store: Store, caller: Caller, ids: Collection[str]) -> None:
        self._store = store
        self._caller = caller
        self._ids = frozenset(ids)
        self._were_held: set[str] = set()

    async def verdict_on(self, asked: ValidatedCall) -> Verdict:
        """An `Approver`. A script's id stands only for the inner calls that were shown."""
        if asked.outer_id not in self._ids:
            return HELD
        if asked.script_id:
            return ONCE if asked.was_shown else HELD
        shown: list[bytes] = []
        with suppress(StoreError):
            (fields,) = await self._store.read([self._key(asked.call.id)])
            shown = fields.get(_FIELD, b"").split()
        if shown:
            self._were_held.add(asked.call.id)
        return ONCE if not shown or asked.fingerprint.encode() in shown else HELD

    async def note(self, execution: Execution) -> None:
        """Store what the request's answer will show, and free the ids of the held calls that have now run."""
        with suppress(StoreError):
            for call_id in self._were_held & execution.outcomes.keys():
                await self._update(call_id, lambda _: b"")
            for each in execution.held:
                if not each.script_id:
                    await self._update(each.call.id, partial(_with, each.fingerprint.encode()))

    async def _update(self, call_id: str, change: Callable[[bytes], bytes]) -> None:
        await self._store.update(self._key(call_id), _FIELD, change, self._caller.identity.user)

    def _key(self, call_id: str) -> str:
        return f"shown:{digest(self._caller.scope, call_id)}"


def _with(fingerprint: bytes, shown: bytes) -> bytes:
    others = [each for each in shown.split() if each != fingerprint]
    return b" ".join([*others, fingerprint][-_MOST_PER_ID:])
