"""Approval: the verdict on a call, and the hold through which a chat user gives one.

A door supplies an `Approver`, which the executor asks about each call that needs approval. One that can reach its
user, such as a terminal, answers at once. A chat cannot: its turn ends with text that shows the call and a random
code. That is a `Hold`. The user's next message gives the verdict, and only `approve CODE` runs the call.

A hold is bound to what was shown, by `ValidatedCall.fingerprint`. If the tool, its server's entry or the arguments
have changed by the time of the answer, the call is held again.
"""

import json
import re
import secrets
import textwrap
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from toolbridge.config import Config
from toolbridge.execution.planning import ValidatedCall
from toolbridge.policy.access import is_asked_for


@dataclass(frozen=True)
class Verdict:
    """The answer about a call that needs approval. `always` also covers the tool's later calls."""

    decision: Literal["once", "always", "refused", "held"]
    reason: str = ""
    """What the model is told of a refusal."""


ONCE = Verdict("once")
ALWAYS = Verdict("always")
HELD = Verdict("held")
REFUSED = Verdict(
    "refused", "the user refused this call, so it was not run. Do not try it again unless they ask."
)

Approver = Callable[[ValidatedCall], Awaitable[Verdict]]


class Grants:
    """The tools that a user has approved for the rest of a conversation, each as it was at that time."""

    def __init__(self) -> None:
        self._granted: set[str] = set()

    def add(self, call: ValidatedCall) -> None:
        self._granted.add(f"{call.tool.name} {call.tool_fingerprint}")

    def covers(self, call: ValidatedCall) -> bool:
        # A record of store format 1 has the tool's name alone.
        names = self._granted
        return bool(names) and (
            call.tool.name in names or f"{call.tool.name} {call.tool_fingerprint}" in names
        )

    def restore(self, stored: Iterable[str]) -> None:
        self._granted.update(stored)

    def to_store(self) -> tuple[str, ...]:
        return tuple(sorted(self._granted))


@dataclass(frozen=True, slots=True)
class Hold:
    """A call that waits for its user to send back a code. These fields are part of the store's format."""

    call_id: str
    code: str
    expires: float
    shown: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each call as the user saw it, by call id. Store format 1 has none."""

    @classmethod
    def of(cls, calls: Sequence[ValidatedCall], timeout_s: float) -> Self:
        shown = {each.call.id: each.fingerprint for each in calls}
        return cls(calls[0].call.id, _new_code(), time.time() + timeout_s, shown)

    @property
    def call_ids(self) -> list[str]:
        return [*self.shown] or [self.call_id]

    def approver(self, verdict: Verdict, otherwise: Approver | None) -> Approver:
        """Gives the user's `verdict` on the calls that they were shown, and leaves the rest to `otherwise`."""

        async def approve(asked: ValidatedCall) -> Verdict:
            if asked.call.id not in self.call_ids:
                return await otherwise(asked) if otherwise else HELD
            is_as_shown = not self.shown or self.shown[asked.call.id] == asked.fingerprint
            return verdict if is_as_shown and time.time() <= self.expires else HELD

        return approve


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


def _new_code() -> str:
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
        return REFUSED
    return ALWAYS if lines[-1] and lines[-1][2] else ONCE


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


def ask_for_approval(call: ValidatedCall, code: str, config: Config) -> str:
    # A block each, since a chat UI's copy button takes a whole block, and the last line would decide.
    return (
        f"This call needs your approval:\n\n{show_call(call)}\n\n"
        f"To run it, reply:\n\n```\napprove {code}\n```\n\n"
        f"To also cover this tool for the rest of the conversation, reply:\n\n```\napprove {code} always\n```\n\n"
        f"Any other reply refuses it. {_how_to_allow(call, config)}"
    )


def cannot_ask(call: ValidatedCall) -> str:
    return (
        f"This call was not run:\n\n{show_call(call)}\n\n"
        "It needs your approval, which cannot be taken while the bridge's store is down."
    )


def show_call(call: ValidatedCall) -> str:
    """The exact call, in a form that can neither end its code block nor hide any of its characters."""
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    if not arguments.isprintable() or "`" in arguments:
        arguments = "".join(c if c.isprintable() and c != "`" else _escaped(c) for c in arguments)
    return f"```\n{call.tool.name} {arguments}\n```"


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}" if character.isascii() else json.dumps(character)[1:-1]


def _how_to_allow(call: ValidatedCall, config: Config) -> str:
    name = json.dumps(call.tool.name)
    is_toml = config.path is not None and config.path.suffix.lower() == ".toml"
    line = f"policy.allow = [{name}]" if is_toml else f'"policy": {{"allow": [{name}]}}'
    first = "take it out of `policy.ask` and " if is_asked_for(config.policy, call.tool) else ""
    return f"To allow it for good, {first}put this in the config: `{line}`"


def _is_genuine(code: str) -> bool:
    return code == _with_checksum(code[:10])


def _with_checksum(start: str) -> str:
    checksum = zlib.crc32(start.encode())
    return start + "".join(_LETTERS[(checksum >> shift) & 31] for shift in (0, 5, 10, 15))
