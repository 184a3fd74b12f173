"""Held calls as the console sees them. It all goes through the store, so any replica can show or decide one.

Deciding only leaves a mark. The turn goes on, and reads the mark, when the user's next message arrives.
"""

import json
import re
import secrets
import textwrap
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from toolbridge.config import Config
from toolbridge.core.json import Json, digest, dumps, loads, to_text
from toolbridge.execution.planning import ValidatedCall
from toolbridge.policy.access import is_asked_for
from toolbridge.store import Entry, Store, StoreError
from toolbridge.telemetry.spans import current_request

Verdict = Literal["once", "always", "refused"]

# A code ends in a checksum, so that it is known on sight wherever it turns up, with no look-up.
_LETTERS = "23456789abcdefghijkmnpqrstuvwxyz"
_CODE = f"tb[{_LETTERS}]{{12}}"
_CODE_IN_REQUEST = re.compile(_CODE.encode())
_MOST_REPLAYED = 2000
# Text that is copied from a web page may have no-break spaces.
_GAP = r" \t\xa0"
_LINE = re.compile(
    rf"^[{_GAP}`*]*approve[{_GAP}]+`?({_CODE})`?([{_GAP}]+always)?[{_GAP}`*.!\r]*$",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Hold:
    call_id: str
    code: str
    expires: float


def new_code() -> str:
    return _with_checksum("tb" + "".join(secrets.choice(_LETTERS) for _ in range(8)))


def without_codes(payload: bytes) -> bytes:
    """An upstream request with every approval code blanked: a model that saw one could get it said."""

    def blank(found: re.Match[bytes]) -> bytes:
        return b"[code]" if _is_genuine(found[0].decode()) else found[0]

    return _CODE_IN_REQUEST.sub(blank, payload)


def read_verdict(own_texts: Sequence[str], code: str) -> Verdict:
    """What the user's messages since the holding reply say. Anything but an approval is a refusal."""
    lines = [*map(_last_line, own_texts)]
    if not lines or not all(line and line[1].lower() == code for line in lines):
        return "refused"
    return "always" if lines[-1] and lines[-1][2] else "once"


def code_given(own_text: str) -> str | None:
    """The code that a user's message approves, if it is an approval."""
    return line[1].lower() if (line := _last_line(own_text)) else None


def _last_line(text: str) -> re.Match[str] | None:
    return _LINE.fullmatch(text.rpartition("\n")[2])


def is_holding(reply: str) -> bool:
    """Whether a reply shows a code, and so is like no other reply."""
    return any(_is_genuine(line[1].lower()) for line in _LINE.finditer(reply))


def already_answered(outcome: str) -> str:
    shown = outcome if len(outcome) <= _MOST_REPLAYED else f"{outcome[:_MOST_REPLAYED]}…"
    # An indented block, which nothing in it can end.
    block = textwrap.indent(shown, "    ")
    return f"That code has been answered before, so nothing ran now. The outcome was:\n\n{block}"


def without_approvals(text: str) -> str:
    stripped, count = _LINE.subn("", text)
    return stripped.strip() if count else text


def ask_for_approval(run: ValidatedCall, code: str, config: Config) -> str:
    # A block each, since a chat UI's copy button takes a whole block, and the last line would decide.
    return (
        f"This call needs your approval:\n\n{show_call(run)}\n\n"
        f"To run it, reply:\n\n```\napprove {code}\n```\n\n"
        f"To also cover this tool for the rest of the conversation, reply:\n\n```\napprove {code} always\n```\n\n"
        f"Any other reply refuses it. {_how_to_allow(run, config)}"
    )


def show_call(run: ValidatedCall) -> str:
    """The exact call, in a form that can neither end its code block nor hide any of its characters."""
    arguments = json.dumps(run.arguments, ensure_ascii=False)
    if not arguments.isprintable() or "`" in arguments:
        arguments = "".join(c if c.isprintable() and c != "`" else _escaped(c) for c in arguments)
    return f"```\n{run.tool.name} {arguments}\n```"


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}" if character.isascii() else json.dumps(character)[1:-1]


def _how_to_allow(run: ValidatedCall, config: Config) -> str:
    name = json.dumps(run.tool.name)
    is_toml = config.path is not None and config.path.suffix.lower() == ".toml"
    line = f"policy.allow = [{name}]" if is_toml else f'"policy": {{"allow": [{name}]}}'
    first = "take it out of `policy.ask` and " if is_asked_for(config.policy, run.tool) else ""
    return f"To allow it for good, {first}put this in the config: `{line}`"


def _is_genuine(code: str) -> bool:
    return code == _with_checksum(code[:10])


def _with_checksum(start: str) -> str:
    checksum = zlib.crc32(start.encode())
    return start + "".join(_LETTERS[(checksum >> shift) & 31] for shift in (0, 5, 10, 15))


Decision = Literal["approved", "denied"]

# The store cannot list its keys, so holds are indexed by the hour in which they expire.
_HOUR_S = 3600
_MOST_PER_HOUR = 5000
_MOST_LISTED = 200


async def announce(store: Store, hold: Hold, run: ValidatedCall) -> None:
    """Show a call that has just been held. Its code is not shown: that is the user's alone."""
    name, request = digest(hold.code), current_request()
    call = {
        "id": name,
        "tool": run.tool.name,
        "effect": run.tool.effect,
        "description": run.tool.description,
        # As text, since a browser would round a large integer, and the call must be shown exactly.
        "arguments": to_text(run.arguments),
        "at": time.time(),
        "expires": hold.expires,
    }
    if request:
        call |= {field: getattr(request, field) for field in ("key", "user", "conversation", "prompt")}
    index = Entry(f"holds:{int(hold.expires // _HOUR_S)}", name, str(hold.expires).encode(), _MOST_PER_HOUR)
    with suppress(StoreError):
        await store.add([Entry(f"hold:{name}", "call", dumps(call)), index])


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
        loads(fields["call"]) | {"decision": fields.get("decision", b"").decode() or None}
        for fields in holds[:_MOST_LISTED]
        if "call" in fields
    ]


async def decide(store: Store, name: str, decision: Decision) -> bool:
    """Mark a held call. Says whether that was in time: it may have expired, or been decided or answered."""
    key = f"hold:{name}"
    (fields,) = await store.read([key])
    if "call" not in fields or loads(fields["call"])["expires"] < time.time():
        return False
    return all(await store.add([Entry(key, "decision", decision.encode())]))
