"""Tells when a result says that it is only a part. MCP has no field for that, so this goes by common wording."""

import re
from itertools import chain
from typing import Any, NamedTuple

from toolbridge.core.calls import Outcome
from toolbridge.core.json import Json, dig, digest, object_at, to_text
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
# The names of arguments that page, in small letters alone.
_TOKEN = re.compile(r".*cursor|(.*page|next|pagination|continuation)token|continuation|marker")
_PAGING = re.compile(
    rf"{_TOKEN.pattern}|page(no|num|number|index)?|.*offset|skip|start(at|index|line)?|(starting|search)?after"
    r"|(after|since|last)id|limit|first|top|perpage|pagesize|max(results|length)"
)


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


def query_of(arguments: Json) -> str | None:
    """What the calls for the pages of one query have in common. None for a call that gives only a cursor."""
    query = _without_paging(arguments)
    if not query and any(value and _TOKEN.fullmatch(_letters(name)) for name, value in arguments.items()):
        return None
    return digest(query)


def _without_paging(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    rest = {name: _without_paging(item) for name, item in value.items() if not _is_paging(name, item)}
    return {name: item for name, item in rest.items() if item != {}}


def _is_paging(name: str, value: Any) -> bool:
    is_title = name == "page" and isinstance(value, str) and not value.isdigit()
    return bool(_PAGING.fullmatch(_letters(name))) and not is_title


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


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
