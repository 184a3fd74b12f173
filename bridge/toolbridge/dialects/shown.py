"""The text by which a user is shown the bridge's work, and how it is taken back out of a client's history.

Clients resend a reply's reasoning in a field, a block, an item or markup of their own, often without its id or
signature. So a line and a link are known by their form alone, wherever in a reply they turn up.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from toolbridge.core.artifacts import ID_PATTERN, ROUTE
from toolbridge.core.calls import File
from toolbridge.core.json import Json, dumps
from toolbridge.dialects.base import Request
from toolbridge.dialects.responses import mcp_items
from toolbridge.profiles.clients import patterns

Verb = Literal[
    "started", "reports", "finished in", "failed after", "waits for approval", "was not run", "was stopped"
]

_MARK = "⚙"
_LONGEST_QUOTE = 200
_QUOTE = r"`[^`\n]*`"
_LINE = re.compile(
    rf"(?:\n\n)?{_MARK} {_QUOTE} (?:{'|'.join(get_args(Verb))})(?: [\d.]+(?:%| s)?)?(?:: {_QUOTE})?\n{{0,2}}"
)
_LINK = re.compile(rf"\n{{0,2}}!?\[[^\[\]\n]{{0,300}}\]\([^\s()]{{0,2000}}{ROUTE}{ID_PATTERN}\)")
_MCP_ITEM = re.compile(rb'"mcp(?:_call"|_approval_|r?_tb)')
# Nothing is shown in these, and a history makes no sense without them.
_KEPT_FIELDS = ("type", "id", "name", "tool_calls", "input")


def line(tool: str, verb: Verb, figure: str = "", detail: str = "") -> str:
    """One step of a call. `figure` is a number, bare or with `%` or ` s`. `detail` may be anybody's text."""
    told = f"{_MARK} {_quoted(tool)} {verb} {figure}".rstrip()
    return f"{told}: {_quoted(detail)}\n\n" if detail.strip() else f"{told}\n\n"


def link(file: File, url: str) -> str:
    """Markdown that shows an image, and links to any other file."""
    label = re.sub(r"[^\w .,+-]", "-", file.name)
    # An underscore inside a word is no markup.
    label = re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", label)
    return f"{'!' * file.media_type.startswith('image/')}[{label}]({url})"


def _quoted(text: str) -> str:
    """A code span that nothing can end. Chat UIs look for tags such as `</think>` before they read Markdown."""
    cut = " ".join(text[:_LONGEST_QUOTE].split()) + "…" * (len(text) > _LONGEST_QUOTE)
    return f"`{''.join(map(_harmless, cut)) or '?'}`"


def _harmless(character: str) -> str:
    if character in "`<":
        return f"\\u{ord(character):04x}"
    return character if character.isprintable() else json.dumps(character)[1:-1]


def without_shown(request: Request) -> Request:
    """`request` as it would be if its client had never been shown any work."""
    if not _may_hold_shown(request.items):
        return request
    items: list[Json] = []
    earlier_ids = {}
    plain, approved_codes = mcp_items.in_plain_terms(request.items)
    for position, item in enumerate(plain):
        items += as_never_shown([item] if item else [])
        if position in request.earlier_ids:
            earlier_ids[len(items) - 1] = request.earlier_ids[position]
    return replace(request, items=items, earlier_ids=earlier_ids, approved_codes=approved_codes)


def _may_hold_shown(items: Sequence[Json]) -> bool:
    """A quick look, which spares most requests the rest."""
    others = []
    for item in items:
        if item.get("role", "assistant") != "assistant" or "call_id" in item:
            continue
        if len(item) > 2 or type(text := item.get("content")) is not str:
            others.append(item)
        elif _MARK in text or ("/" in text and ROUTE in text):
            return True
    written = dumps(others)
    return _MARK.encode() in written or ROUTE.encode() in written or bool(_MCP_ITEM.search(written))


def as_never_shown(items: Sequence[Json]) -> list[Json]:
    """`items` without lines and links, and without any item that held nothing else."""
    kept = []
    for item in items:
        is_reply = item.get("role") == "assistant" or item.get("type") == "reasoning"
        cleaned = _cleaned(item) if is_reply else item
        if cleaned == item or cleaned.get("content") or cleaned.get("summary"):
            kept.append(cleaned)
        elif "type" not in item:
            # A message of Chat Completions or Messages is a whole reply, and may have calls.
            kept.append(cleaned | {"content": ""})
    return kept


def _cleaned(value: Any) -> Any:
    """`value` without what was shown, and without the fields and the parts that this empties."""
    if isinstance(value, str):
        return _cleaned_text(value)
    if isinstance(value, list):
        parts = zip(value, map(_cleaned, value), strict=True)
        return [new for old, new in parts if _has_text(new) or not _has_text(old)]
    if isinstance(value, dict):
        fields = {name: old if name in _KEPT_FIELDS else _cleaned(old) for name, old in value.items()}
        return {name: new for name, new in fields.items() if new or new == value[name]}
    return value


def _has_text(part: Any) -> bool:
    return bool(part.get("text") or part.get("thinking") if isinstance(part, dict) else part)


def _cleaned_text(text: str) -> str:
    cleaned = text
    if _MARK in text:
        for markup in patterns("reasoning_markup"):
            cleaned = markup.sub(lambda block: "" if _LINE.search(block[0]) else block[0], cleaned)
        cleaned = _LINE.sub("", cleaned)
    if ROUTE in text:
        cleaned = _LINK.sub("", cleaned)
    return cleaned if cleaned == text or cleaned.strip() else ""
