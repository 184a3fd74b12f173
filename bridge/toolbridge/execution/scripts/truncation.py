"""Tells when a result says that it is only a part. MCP has no field for that, so this goes by common wording."""

import re
from itertools import chain
from typing import Any, NamedTuple

from toolbridge.core.calls import Outcome
from toolbridge.core.json import dig, object_at, to_text
from toolbridge.execution.results import blocks_in, parsed, value_of

_QUOTED = 200
_LONGEST_NOTE = 1000
_TRUNCATED = re.compile(r"(is|was)?_?truncated|incomplete_?results", re.IGNORECASE)
_NEXT_PAGE = re.compile(r"has_?(more|next_?page)|next_?(cursor|page_?token|offset|page)", re.IGNORECASE)
# A note near the end of a text, such as "[truncated]" or "<error>Content truncated. Call again…</error>".
_NOTE = re.compile(
    r"(?:[\[(<…]|\.\.\.)[^\n]{0,80}?\b(?:truncated|there are more|continue with)\b[^\n]*", re.IGNORECASE
)
_WAY_ON = re.compile(r"offset|start|cursor|page", re.IGNORECASE)


class Truncation(NamedTuple):
    """A result's own word that it is not whole."""

    said: str
    is_page: bool
    """It names a next page, which the script may have gone on to fetch."""


def cut_in(outcome: Outcome) -> Truncation | None:
    """A script gets only the structured content, so a note beside that counts too."""
    texts = (dig(block, "text") for block in blocks_in(object_at(outcome.response, "result")))
    notes = (text for text in texts if isinstance(text, str) and len(text) <= _LONGEST_NOTE)
    return next(filter(None, map(_cut_in, chain([value_of(outcome)], notes))), None)


def _cut_in(value: Any, depth: int = 2) -> Truncation | None:
    if isinstance(value, str):
        note = _NOTE.search(value[-_QUOTED:])
        # A list has no fields, so it is parsed only to see whether a note is just the text of its last item.
        if value.startswith("{") or (note and value.startswith("[")):
            value = parsed(value)
        if isinstance(value, str):
            return Truncation(note[0], bool(_WAY_ON.search(note[0]))) if note else None
    if not isinstance(value, dict) or not depth:
        return None
    for key, item in value.items():
        if item and (_TRUNCATED.fullmatch(key) or _NEXT_PAGE.fullmatch(key)):
            return Truncation(f"{key}: {to_text(item)}"[:_QUOTED], is_page=not _TRUNCATED.fullmatch(key))
        if (isinstance(item, dict) or key == "result") and (cut := _cut_in(item, depth - 1)):
            return cut
    return None
