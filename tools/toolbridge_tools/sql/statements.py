"""Finds the statements and `:name` placeholders in SQL, and tells whether it writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# A general SQL parser would reject syntax that it does not know. This only has to know what is quoted.
_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` )
    | (?P<dollar_quoted> \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?(?:\$(?P=tag)\$|\Z) )
    | (?P<placeholder> (?<![\w:]):[^\W\d]\w* )
    | (?P<word> \w+ )
    | (?P<end> ; )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_READING_STARTS = frozenset({"select", "with", "values", "table", "explain", "show"})
_WRITING_WORDS = frozenset({"insert", "update", "delete", "merge", "into"})


@dataclass(frozen=True)
class Statement:
    pieces: tuple[str, ...]
    """The text around the placeholders."""
    placeholders: tuple[str, ...]
    words: tuple[str, ...]
    """The unquoted words, in lower case."""

    @property
    def names(self) -> list[str]:
        """Each placeholder once, in the order that `numbered` counts them."""
        return list(dict.fromkeys(self.placeholders))

    @property
    def writes(self) -> bool:
        """A mistake here is safe: what is taken for a read runs in a transaction that cannot write."""
        return self.words[0] not in _READING_STARTS or not _WRITING_WORDS.isdisjoint(self.words)

    def numbered(self, marker: str) -> str:
        """The text with the database's own placeholders, such as $1 or ?1."""
        numbers = [f"{marker}{self.names.index(name) + 1}" for name in self.placeholders]
        return "".join(piece + number for piece, number in zip(self.pieces, [*numbers, ""], strict=True))


def parse(sql: str) -> list[Statement]:
    return [statement for statement in _split(sql) if statement.words]


def _split(sql: str) -> Iterator[Statement]:
    pieces: list[str] = []
    placeholders: list[str] = []
    words: list[str] = []
    start = 0
    for token in _TOKEN.finditer(sql):
        if token["word"]:
            words.append(token[0].lower())
        elif token["placeholder"] or token["end"]:
            pieces.append(sql[start : token.start()])
            start = token.end()
            if token["placeholder"]:
                placeholders.append(token[0][1:])
            else:
                yield Statement(tuple(pieces), tuple(placeholders), tuple(words))
                pieces, placeholders, words = [], [], []
    yield Statement((*pieces, sql[start:]), tuple(placeholders), tuple(words))
