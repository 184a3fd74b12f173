"""The text of JSON with comments, for what its parser does not tell. It must already have been parsed without error."""

import re
from collections.abc import Iterator
from itertools import pairwise

import pyjson5

_TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][{}:,]|[^][{}:,\s/"']+""",
    re.DOTALL,
)


def tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token["comment"])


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
