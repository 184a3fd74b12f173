"""The text of JSON with comments, for what its parser does not tell. It must already have been parsed without error."""

import re
from collections.abc import Iterator
from itertools import pairwise

import pyjson5

_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_TOKEN = re.compile(rf"""(?P<comment>{_COMMENT})|{_STRING}|[][{{}}:,]|[^][{{}}:,\s/"']+""", re.DOTALL)
_UP_TO_BRACKET = re.compile(rf"""(?:[^][{{}}/"']++|{_STRING}|{_COMMENT})*+(.)""", re.DOTALL)


def tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token["comment"])


def end_of(text: str, token: re.Match[str]) -> int:
    """Where the value that starts with `token` ends."""
    if token[0] not in "{[":
        return token.end()
    depth = 0
    for found in _UP_TO_BRACKET.finditer(text, token.start()):
        depth += 1 if found[1] in "{[" else -1
        if depth == 0:
            return found.end()
    raise ValueError("a bracket is never closed")


def name_of(token: str) -> str:
    """A member's name, whether it is in quotes or bare."""
    (name,) = pyjson5.decode(f"{{{token}:0}}")
    return str(name)


def repeated_keys(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """The place and line of each member whose name its object has had before. The parser keeps only the last."""
    path: list[str] = []
    seen: list[set[str]] = []
    for token, following in pairwise(tokens(text)):
        if token[0] in ("{", "["):
            path.append("")
            seen.append(set())
        elif token[0] in ("}", "]"):
            del path[-1], seen[-1]
        elif following[0] == ":":
            path[-1] = name_of(token[0])
            if path[-1] in seen[-1]:
                yield tuple(filter(None, path)), text.count("\n", 0, token.start()) + 1
            seen[-1].add(path[-1])
