"""Adds up the pieces of a streamed message, fields that we have never heard of included."""

import re
from functools import lru_cache
from typing import Any

from toolbridge.core.json import Json

# Text under such a name arrives in pieces. Any other string is a label, which some servers repeat in every chunk.
_PIECEWISE = re.compile("content|text|reason|think|thought|refusal|summary|transcript|^data$|^arguments$")


class _Pieces(list[str]):
    """A string that is joined once, at the end."""


def merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        known = whole.get(name)
        if type(known) is _Pieces and type(value) is str:
            known.append(value)
        elif value is None or value == "":
            # An empty value erases nothing, but its key is kept: DeepSeek wants even empty reasoning back.
            whole.setdefault(name, value)
        elif isinstance(value, dict):
            merge(known if isinstance(known, dict) else _put(whole, name, {}), value)
        elif isinstance(value, list) or type(known) is list:
            parts = known if type(known) is list else _put(whole, name, _as_parts(merged(known)))
            for part in _as_parts(value):
                _append(parts, part)
        else:
            whole[name] = _Pieces([value]) if isinstance(value, str) and _is_piecewise(name) else value


def merged(whole: Any) -> Any:
    """What `merge` has gathered, as plain JSON."""
    if isinstance(whole, _Pieces):
        return "".join(whole)
    if isinstance(whole, dict):
        return {name: merged(value) for name, value in whole.items()}
    return [merged(item) for item in whole] if isinstance(whole, list) else whole


@lru_cache(maxsize=256)
def _is_piecewise(name: str) -> bool:
    return "signature" not in name and bool(_PIECEWISE.search(name))


def _put(whole: Json, name: str, value: Any) -> Any:
    whole[name] = value
    return value


def _as_parts(value: Any) -> list[Any]:
    # Mistral streams `content` as parts while it thinks, and as a string afterwards.
    return value if isinstance(value, list) else [{"type": "text", "text": value}] if value else []


def _append(parts: list[Any], part: Any) -> None:
    if not isinstance(part, dict):
        parts.append(part)
        return
    last = parts[-1] if parts else None
    continues = (
        isinstance(last, dict)
        and str(part.get("type")).endswith(("text", "thinking", "summary"))
        and all(last.get(label) == part.get(label) for label in ("type", "index"))
        and not last.get("signature")
    )
    if not continues:
        parts.append({})
    merge(parts[-1], part)
