"""A change of a tool as lines for a person to read. No character of a server's text can hide, or forge a line."""

import difflib
import json
import re
from collections.abc import Iterator
from itertools import islice

from toolbridge.policy.changes import Change, Definition

# Matching lines takes quadratic time at worst.
_MOST_LINES_MATCHED = 2000
# Python takes these for printable, but they show as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """`text` on one line, with each character that cannot be seen spelled out."""
    return "".join(c if c.isprintable() and not _BLANK.match(c) else f"<U+{ord(c):04X}>" for c in text)


def difference(change: Change) -> list[str]:
    """Lines that start with `-`, `+` or a space. Each names the field that it is from."""
    before, after = _lines(change.before), _lines(change.after)
    if max(len(before), len(after)) > _MOST_LINES_MATCHED:
        return [*(f"- {line}" for line in before), *(f"+ {line}" for line in after)]
    lines = islice(difflib.unified_diff(before, after, n=1), 2, None)
    return [f"{line[0]} {line[1:]}" for line in lines if not line.startswith("@@")]


def _lines(definition: Definition) -> list[str]:
    return [
        visible(line)
        for key, value in sorted(definition.listing.items())
        for line in _fields(_step(key), value)
    ]


def _fields(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, inner in sorted(value.items()):
            yield from _fields(f"{path}.{_step(key)}", inner)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for place, inner in enumerate(value):
            yield from _fields(f"{path}[{place}]", inner)
    elif isinstance(value, str) and "\n" in value:
        yield from (f"{path}| {line}" for line in value.split("\n"))
    else:
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"


def _step(key: str) -> str:
    return key if re.fullmatch(r"[\w$-]+", key) else json.dumps(key, ensure_ascii=False)
