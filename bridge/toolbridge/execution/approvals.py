"""Approval: the verdict on a call, and the hold through which a chat user gives one.

A door supplies an `Approver`, which the executor asks about each call that needs approval. One that can reach its
user, such as a terminal, answers at once. A chat cannot: its turn ends with text that shows the calls and a random
code. That is a `Hold`. The user's next message gives the verdict, and only `approve CODE` runs the calls.

A hold is bound to what was shown, by `ValidatedCall.fingerprint`. If the tool, its server's entry or the arguments
have changed by the time of the answer, the call is held again.
"""

import json
import re
import textwrap
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from toolbridge.config import Config
from toolbridge.config.documents import is_toml
from toolbridge.core.codes import APPROVAL_CODE, is_approval_code, new_approval_code
from toolbridge.core.json import Json
from toolbridge.execution.planning import ValidatedCall
from toolbridge.policy.access import is_asked_for, needs_approval


@dataclass(frozen=True)
class Verdict:
    """The answer about a call that needs approval. `always` also covers the tool's later calls."""

    decision: Literal["once", "always", "refused", "held"]
    reason: str = ""
    """What the model is told of a refusal."""
    by: str | None = field(default=None, compare=False)
    """Who gave it, for the history, if that was not the caller's own user."""


ONCE = Verdict("once")
ALWAYS = Verdict("always")
HELD = Verdict("held")
REFUSED = Verdict(
    "refused", "the user refused this call, so it was not run. Do not try it again unless they ask."
)
DENIED = Verdict(
    "refused",
    "an operator of the bridge denied this call, so it was not run. Do not try it again or another way.",
)
DENIAL_NOTICE = "An operator denied the held call, so it was not run.\n\n"
"""For the user, who must not depend on the model to learn that."""
_CARRIES_DATA = "The script has read from another server, and could send that data out.\n\n"

Approver = Callable[[ValidatedCall], Awaitable[Verdict]]
ScriptApprover = Callable[[Sequence[ValidatedCall]], Awaitable[Verdict]]
"""Gives one verdict on all the calls that a script has gathered."""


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
    """Calls that wait for their user to send back a code. These fields are part of the store's format."""

    call_id: str
    code: str
    expires: float
    shown: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each call as the user saw it, by call id. Store format 1 has none."""
    verdict: Verdict | None = None
    """Set once the user has answered. It is stored while approved calls wait behind a client's own."""

    @classmethod
    def of(cls, calls: Sequence[ValidatedCall], timeout_s: float) -> Self:
        shown = {each.call.id: each.fingerprint for each in calls}
        return cls(calls[0].outer_id, new_approval_code(), time.time() + timeout_s, shown)

    @property
    def call_ids(self) -> list[str]:
        return [*self.shown] or [self.call_id]

    @property
    def outer_ids(self) -> list[str]:
        """With the id of the script that the first call is in, under which its outcome is told."""
        return [*dict.fromkeys([self.call_id, *self.shown])]

    def approver(self, otherwise: Approver | None) -> Approver:
        """Gives the verdict on the calls that the user was shown, and leaves the rest to `otherwise`."""

        async def approve(asked: ValidatedCall) -> Verdict:
            if asked.call.id not in self.call_ids:
                return await otherwise(asked) if otherwise else HELD
            is_as_shown = not self.shown or self.shown[asked.call.id] == asked.fingerprint
            return self.verdict if self.verdict and is_as_shown and time.time() <= self.expires else HELD

        return approve


_MOST_REPLAYED = 2000
# Text that is copied from a web page may have no-break and zero-width spaces.
_GAP = r" \t\xa0\u200b\ufeff"
_MARKS = rf"{_GAP}`*_\"'\u2018\u2019\u201c\u201d"
_WORDS = rf"[{_MARKS}]*approve[{_GAP}][{_MARKS}]*({APPROVAL_CODE})(?:[{_MARKS}]+(always))?[{_MARKS}.!\r]*"
_LINE = re.compile(rf"^{_WORDS}$", re.IGNORECASE | re.MULTILINE)
_FENCE = r"[ \t]*(?:`{3,9}|~{3,9})"
# The line as it stands in a client's message: perhaps in its code block, and in the client's element.
_IN_MESSAGE = re.compile(
    rf"^(?:<\w[^<>\n]{{0,200}}>)?(?:{_FENCE}\w*\r?\n{_WORDS}\n{_FENCE}[ \r]*|{_WORDS})(?:</\w+>)?$",
    re.IGNORECASE | re.MULTILINE,
)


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
    before, _, last = text.rpartition("\n")
    if re.fullmatch(_FENCE, last):
        last = before.rstrip().rpartition("\n")[2]
    return _LINE.fullmatch(last)


def is_holding(reply: str) -> bool:
    """Whether a reply shows a code, and so is like no other reply."""
    return any(is_approval_code(line[1].lower()) for line in _LINE.finditer(reply))


def already_answered(outcome: str) -> str:
    shown = outcome if len(outcome) <= _MOST_REPLAYED else f"{outcome[:_MOST_REPLAYED]}…"
    # An indented block, which nothing in it can end.
    block = textwrap.indent(shown, "    ")
    return f"That code has been answered before, so nothing ran now. The outcome was:\n\n{block}"


def without_approvals(text: str) -> str:
    stripped, count = _IN_MESSAGE.subn("", text)
    return stripped.strip() if count else text


def ask_for_approval(calls: Sequence[ValidatedCall], code: str, config: Config) -> str:
    """The text of a hold. It is for the person in the chat, who on a bridge with keys does not own the config."""
    is_one, tools = len(calls) == 1, {call.tool.name for call in calls}
    opening = "This call" if is_one else f"Each of these {len(calls)} calls"
    could_leak = any(call.script_id and not needs_approval(config.policy, call.tool) for call in calls)
    origin = " from a script" if all(call.script_id for call in calls) else ""
    it, tool = "it" if is_one else "them all", "this tool" if len(tools) == 1 else "these tools"
    # A block each, since a chat UI's copy button takes a whole block, and the last line would decide.
    text = (
        f"{opening}{origin} needs your approval:\n\n{show_calls(calls)}\n\n{_CARRIES_DATA * could_leak}"
        f"To run {it}, reply:\n\n```\napprove {code}\n```\n\n"
        f"To also cover {tool} for the rest of the conversation, reply:\n\n```\napprove {code} always\n```\n\n"
        f"Any other reply refuses {it}."
    )
    if waiting := awaiting_admin(calls):
        return f"{text}\n\n{waiting} Send your approval once you have theirs."
    return text if config.needs_key else f"{text} {_how_to_allow(calls, tool, config)}"


def awaiting_admin(held: Sequence[ValidatedCall]) -> str | None:
    """Says which of the calls wait for an admin, if any do."""
    names = ", ".join(dict.fromkeys(call.tool.name for call in held if call.awaits_admin))
    return (
        f"For {names}, an admin must first approve in the console of toolbridge (`policy.ask_admin`)."
        if names
        else None
    )


def cannot_ask(calls: Sequence[ValidatedCall]) -> str:
    return (
        f"This was not run:\n\n{show_calls(calls)}\n\n"
        "It needs your approval, which cannot be taken while the bridge's store is down."
    )


def show_calls(calls: Sequence[ValidatedCall]) -> str:
    return "\n\n".join(map(show_call, calls))


def show_call(call: ValidatedCall) -> str:
    return f"```\n{spell_call(call.tool.name, call.arguments)}\n```"


def spell_call(name: str, arguments: Json) -> str:
    """The exact call, on a line that can neither end a code block nor hide any of its characters."""
    text = json.dumps(arguments, ensure_ascii=False)
    if not text.isprintable() or "`" in text:
        text = "".join(c if c.isprintable() and c != "`" else _escaped(c) for c in text)
    return f"{name} {text}"


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}" if character.isascii() else json.dumps(character)[1:-1]


def _how_to_allow(calls: Sequence[ValidatedCall], tool: str, config: Config) -> str:
    names = json.dumps(sorted({call.tool.name for call in calls}))
    in_toml = config.path is not None and is_toml(config.path)
    line = f"policy.allow = {names}" if in_toml else f'"policy": {{"allow": {names}}}'
    is_named = any(is_asked_for(config.policy, call.tool) for call in calls)
    first = "change `policy.ask` and " if is_named else ""
    return f"To allow {tool} for good, {first}put this in the config: `{line}`"
