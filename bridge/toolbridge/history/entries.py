"""What the history keeps of a request or a call, and how one is looked for. All of it is part of the store's format.

An entry is a plain dict without its empty fields. Its `serial` is unique and sorts by `at`, the time when it began.
A call's `request` and `parent` are the serials of its request and of the script that made it, and a request's `calls`
are those of its calls.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from toolbridge.core.json import Json
from toolbridge.core.patterns import matcher
from toolbridge.core.tools import SCRIPT_TOOLS
from toolbridge.telemetry.spans import FAILED, MAX_NAME, CallSpan, RequestSpan, RoundSpan, Span

_MAX_ERROR = 500
_MAX_LINE = 64_000

# In a line, each of these marks starts one kind of field, and `_END` ends it. No text in a line has any of them.
_CALL, _USER, _KEY, _TOOL, _PROBLEM, _WRITE, _END = "\x01\x02\x03\x04\x05\x06\x07"
_CONTROLS = re.compile("[\x00-\x1f\ud800-\udfff]")
_JSON_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_SEARCHED = (
    "request_id",
    "conversation",
    "client",
    "model",
    "error",
    "approved_by",
    "refused_by",
    "arguments",
    "prompt",
    "result",
)


def call_entry(call: CallSpan, request: RequestSpan, *, payloads: bool, led_to_write: bool = False) -> Json:
    """A call that has not ended has the outcome `unknown`, which is the truth if its process dies.

    A script that `led_to_write` was no read, so its code is kept.
    """
    entry = _shared(call, request) | {
        "kind": "call",
        "request": request.serial,
        "parent": call.parent and call.parent.serial,
        "call_id": call.id,
        "tool": call.tool,
        "server": call.server,
        "is_write": call.is_write or None,
        "approved_by": call.approved_by,
        "refused_by": call.refused_by,
        "arguments": call.arguments if payloads or call.is_write or led_to_write else None,
        "result": call.result if payloads else None,
    }
    if call.outcome in FAILED:
        # After its first line, a script's error has what the script printed and read.
        error = call.result.partition("\n")[0] if call.tool in SCRIPT_TOOLS else call.result
        entry["error"] = entry["error"] or error[:_MAX_ERROR]
    return _without_empty(entry)


def request_entry(request: RequestSpan, calls: Sequence[Json], *, payloads: bool) -> Json:
    rounds = [part for part in request.parts if isinstance(part, RoundSpan)]
    saving = request.saving if rounds else None
    return _without_empty(
        _shared(request, request)
        | {
            "kind": "request",
            "status": request.status,
            "is_from_stranger": request.is_from_stranger or None,
            "path": request.path if request.door == "other" else None,
            "calls": [call["serial"] for call in calls] or None,
            "rounds": [_round(each, payloads=payloads) for each in rounds] or None,
            "tokens": request.tokens and [*request.tokens],
            "saving": saving and [saving.billed, saving.everything],
            "prompt": request.prompt if payloads else None,
        }
    )


def _shared(span: Span, request: RequestSpan) -> Json:
    return _timed(span) | {
        "serial": span.serial,
        "request_id": request.id,
        "door": request.door,
        "client": request.client,
        "key": request.key,
        "user": request.user,
        "conversation": request.conversation,
        "model": request.model,
    }


def _round(span: RoundSpan, *, payloads: bool) -> Json:
    said = {"tokens": span.tokens and [*span.tokens], "text": span.text if payloads else None}
    return _without_empty(_timed(span) | said)


def _timed(span: Span) -> Json:
    return {
        "at": span.at,
        "ms": None if span.seconds is None else round(1000 * span.seconds, 1),
        "outcome": "unknown" if span.seconds is None else span.outcome,
        "error": span.error[:_MAX_ERROR] if span.error else span.error_type,
    }


def _without_empty(entry: Json) -> Json:
    return {name: value for name, value in entry.items() if value is not None}


def line_of(entry: Json, calls: Sequence[Json] = ()) -> str:
    """What a search reads of an entry. A request's line has the words of its `calls` too."""
    marks = _CALL if entry["kind"] == "call" else ""
    if "is_write" in entry:
        marks += _WRITE
    if entry["outcome"] != "ok":
        marks += f"{_PROBLEM}{entry['outcome']}"
    for mark, field in ((_USER, "user"), (_KEY, "key"), (_TOOL, "tool")):
        if field in entry:
            marks += f"{mark}{_plain(entry[field])}{_END}"
    texts = [entry[field] for field in _SEARCHED if field in entry]
    texts += [each["text"] for each in entry.get("rounds", ()) if "text" in each]
    texts += [call[field] for call in calls for field in ("tool", *_SEARCHED) if field in call]
    return marks + _plain(searched_text(texts)[:_MAX_LINE])


def searched_text(texts: Sequence[str]) -> str:
    """`texts` as one, with the strings of any JSON among them also as people type them."""
    # JSON may have been cut short, so it cannot be parsed whole.
    unescaped = (
        _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
        for text in texts
        if "\\" in text
    )
    return " ".join(dict.fromkeys([*texts, *unescaped]))


def _plain(text: str) -> str:
    return (text if text.isprintable() else _CONTROLS.sub(" ", text)).casefold()


@dataclass(frozen=True)
class Filter:
    """Which entries are wanted. They must meet all of it."""

    since: float = 0
    until: float | None = None
    user: str | None = None
    key: str | None = None
    tool: str | None = None
    """A pattern such as `git__*`."""
    words: str = ""
    """Each must be somewhere in the entry, in any order or case."""
    calls_only: bool = False
    writes_only: bool = False
    problems_only: bool = False

    def needles(self) -> list[str]:
        """Texts that the line of every match holds, with the likeliest to be rare first."""
        needles = sorted(self.folded_words(), key=len, reverse=True)
        for mark, name in ((_USER, self.user), (_KEY, self.key)):
            if name is not None:
                needles.append(f"{mark}{_plain(name[:MAX_NAME])}{_END}")
        if self.tool is not None:
            # What follows a bracket may be a set of characters, and is left to `admits`.
            literal = f"{_TOOL}{_plain(self.tool)}{_END}".partition("[")[0]
            needles += sorted(filter(None, re.split(r"[*?]", literal)), key=len, reverse=True)
        return (
            needles
            + [_PROBLEM] * self.problems_only
            + [_WRITE] * self.writes_only
            + [_CALL] * self.calls_only
        )

    def folded_words(self) -> list[str]:
        return _plain(self.words).split()

    def admits(self, entry: Json) -> bool:
        """Whether an entry whose line has the needles is a match, since lines do not tell names apart by case."""
        return (
            (self.user is None or entry.get("user") == self.user[:MAX_NAME])
            and (self.key is None or entry.get("key") == self.key)
            and (self.tool is None or bool(matcher((self.tool,))(entry.get("tool", ""))))
        )
