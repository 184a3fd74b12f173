"""Held calls as the console sees them. It all goes through the store, so any replica can show or decide one.

Deciding only leaves a mark. The turn goes on, and reads the mark, when the user's next message arrives.
"""

import time
from contextlib import suppress
from typing import Literal

from toolbridge import wire
from toolbridge.activity.spans import current_request
from toolbridge.approval import Verdict
from toolbridge.calls.steps import Run
from toolbridge.config import Config
from toolbridge.memory.records import Hold
from toolbridge.store import Entry, Store, StoreError
from toolbridge.wire import Json, digest

Decision = Literal["approved", "denied"]

# The store cannot list its keys, so holds are indexed by the hour in which they expire.
_HOUR_S = 3600
_MOST_PER_HOUR = 5000
_MOST_LISTED = 200


async def announce(store: Store, hold: Hold, run: Run) -> None:
    """Show a call that has just been held. Its code is not shown: that is the user's alone."""
    name, request = digest(hold.code), current_request()
    call = {
        "id": name,
        "tool": run.tool.name,
        "effect": run.tool.effect,
        "description": run.tool.description,
        # As text, since a browser would round a large integer, and the call must be shown exactly.
        "arguments": wire.to_text(run.arguments),
        "at": time.time(),
        "expires": hold.expires,
    }
    if request:
        call |= {field: getattr(request, field) for field in ("key", "user", "conversation", "prompt")}
    index = Entry(f"holds:{int(hold.expires // _HOUR_S)}", name, str(hold.expires).encode(), _MOST_PER_HOUR)
    with suppress(StoreError):
        await store.add([Entry(f"hold:{name}", "call", wire.dumps(call)), index])


async def settle(store: Store, hold: Hold, said: Verdict) -> Verdict:
    """The verdict on a call, now that the user has `said` something. A decision in the console comes first."""
    key = f"hold:{digest(hold.code)}"
    with suppress(StoreError):
        is_first, _ = await store.add([Entry(key, "decision", b"answered"), Entry(key, "closed", b"")])
        decision = None if is_first else (await store.read([key]))[0].get("decision")
        if decision == b"denied":
            return "refused"
        if decision == b"approved" and said == "refused":
            return "once"
    return said


async def waiting(store: Store, config: Config) -> list[Json]:
    """The calls whose turn has yet to go on, newest first."""
    now = time.time()
    latest = now + min(config.policy.approval_timeout_s, config.retention_days * 24 * _HOUR_S)
    hours = await store.read(
        [f"holds:{hour}" for hour in range(int(now // _HOUR_S), int(latest // _HOUR_S) + 1)]
    )
    live = [
        (float(expires), name) for hour in hours for name, expires in hour.items() if float(expires) > now
    ]
    keys = [f"hold:{name}" for _, name in sorted(live, reverse=True)]
    holds = [fields for fields in (await store.read(keys) if keys else ()) if "closed" not in fields]
    return [
        wire.loads(fields["call"]) | {"decision": fields.get("decision", b"").decode() or None}
        for fields in holds[:_MOST_LISTED]
        if "call" in fields
    ]


async def decide(store: Store, name: str, decision: Decision) -> bool:
    """Mark a held call. Says whether that was in time: it may have expired, or been decided or answered."""
    key = f"hold:{name}"
    (fields,) = await store.read([key])
    if "call" not in fields or wire.loads(fields["call"])["expires"] < time.time():
        return False
    return all(await store.add([Entry(key, "decision", decision.encode())]))
