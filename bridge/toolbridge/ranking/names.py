"""Finds the names of tools in text."""

import re

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_CODE_LIKE = re.compile(r"[_.-]|[a-z][A-Z]")
_QUOTED_OR_CALLED = re.compile(r"`([\w.-]+)`|\b([\w.-]{1,64})(?:\(| tool\b)")


def identifiers(text: str) -> list[str]:
    """What may be a tool's name. A plain word, such as "find", counts only when it is set off as a name."""
    tokens = [token.rstrip(".-") for token in _TOKEN.findall(text)]
    marked = [quoted or called for quoted, called in _QUOTED_OR_CALLED.findall(text)]
    return list(dict.fromkeys([*(t for t in tokens if len(tokens) == 1 or _CODE_LIKE.search(t)), *marked]))
