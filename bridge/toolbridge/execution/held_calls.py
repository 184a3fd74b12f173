"""Held calls as the console sees them. It all goes through the store, so any replica can show or decide one.

Deciding only leaves a mark. The turn goes on, and reads the mark, when the user's next message arrives.
"""

import time
from contextlib import suppress
from typing import Literal

from toolbridge.config import Config
from toolbridge.core.json import Json, digest, dumps, loads, to_text
from toolbridge.execution.approvals import ONCE, REFUSED, Hold, Verdict
from toolbridge.execution.planning import ValidatedCall
from toolbridge.store import Entry, Store, StoreError
from toolbridge.telemetry.spans import current_request

Decision = Literal["approved", "denied"]

# The store cannot list its keys, so holds are indexed by the hour in which they expire.
_HOUR_S = 3600
_MOST_PER_HOUR = 5000
_MOST_LISTED = 200


class HeldCalls:
    """The calls that wait for approval, on all replicas."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def announce(self, hold: Hold, held: ValidatedCall) -> None:
        """Show a call that has just been held. Its code is not shown: that is the user's alone."""
        name, request = digest(hold.code), current_request()
        call = {
            "id": name,
            "tool": held.tool.name,
            "effect": held.tool.effect,
            "description": held.tool.description,
            # As text, since a browser would round a large integer, and the call must be shown exactly.
            "arguments": to_text(held.arguments),
            "at": time.time(),
            "expires": hold.expires,
        }
        if request:
            call |= {field: getattr(request, field) for field in ("key", "user", "conversation", "prompt")}
        index = Entry(
            f"holds:{int(hold.expires // _HOUR_S)}", name, str(hold.expires).encode(), _MOST_PER_HOUR
        )
        with suppress(StoreError):
            await self._store.add([Entry(f"hold:{name}", "call", dumps(call)), index])

    async def settle(self, hold: Hold, said: Verdict) -> Verdict:
        """The verdict on a call, now that the user has `said` something. A decision in the console comes first."""
        key = f"hold:{digest(hold.code)}"
        with suppress(StoreError):
            is_first, _ = await self._store.add(
                [Entry(key, "decision", b"answered"), Entry(key, "closed", b"")]
            )
            decision = None if is_first else (await self._store.read([key]))[0].get("decision")
            if decision == b"denied":
                return REFUSED
            if decision == b"approved" and said.decision == "refused":
                return ONCE
        return said

    async def waiting(self, config: Config) -> list[Json]:
        """The calls whose turn has yet to go on, newest first."""
        now = time.time()
        latest = now + min(config.policy.approval_timeout_s, config.retention_days * 24 * _HOUR_S)
        hours = await self._store.read(
            [f"holds:{hour}" for hour in range(int(now // _HOUR_S), int(latest // _HOUR_S) + 1)]
        )
        live = [
            (float(expires), name) for hour in hours for name, expires in hour.items() if float(expires) > now
        ]
        keys = [f"hold:{name}" for _, name in sorted(live, reverse=True)]
        holds = [
            fields for fields in (await self._store.read(keys) if keys else ()) if "closed" not in fields
        ]
        return [
            loads(fields["call"]) | {"decision": fields.get("decision", b"").decode() or None}
            for fields in holds[:_MOST_LISTED]
            if "call" in fields
        ]

    async def decide(self, name: str, decision: Decision) -> bool:
        """Mark a held call. Says whether that was in time: it may have expired, or been decided or answered."""
        key = f"hold:{name}"
        (fields,) = await self._store.read([key])
        if "call" not in fields or loads(fields["call"])["expires"] < time.time():
            return False
        return all(await self._store.add([Entry(key, "decision", decision.encode())]))
