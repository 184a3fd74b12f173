"""Finds the statements and `:name` placeholders in SQL, and tells whether it writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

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
_TRANSACTION_STARTS = frozenset({"begin", "start", "commit", "end", "rollback", "abort"})
_CONDITION_START = re.compile(r"(?:\(|\b(?:where|having|on|and|or|not|when))\s*\Z", re.IGNORECASE)
_NULL_TEST = re.compile(r"\s+is\s+(?:not\s+)?null\b", re.IGNORECASE)
_READING_STARTS = frozenset({"select", "with", "values", "table", "explain", "show"})
_WRITING_WORDS = frozenset({"insert", "update", "delete", "merge", "into"})


@dataclass(frozen=True)
class Statement:
    """One SQL statement, split at its `:name` placeholders."""

    pieces: tuple[str, ...]
    """The text around the placeholders."""
    placeholders: tuple[str, ...]
    words: tuple[str, ...]
    """The unquoted words, in lower case."""

    @property
    def names(self) -> list[str]:
        """The placeholders to bind, in the order that `numbered` counts them."""
        return [name for name, _ in dict.fromkeys(self._uses)]

    @property
    def controls_transaction(self) -> bool:
        return self.words[0] in _TRANSACTION_STARTS and "to" not in self.words  # ROLLBACK TO a savepoint

    @property
    def writes(self) -> bool:
        """A mistake here is safe: what is taken for a read runs in a transaction that cannot write."""
        return self.words[0] not in _READING_STARTS or not _WRITING_WORDS.isdisjoint(self.words)

    def numbered(self, marker: str) -> str:
        """The text with the database's own placeholders, such as $1 or ?1."""
        written = {
            (name, is_null_test): f"cast({marker}{number} as text)" if is_null_test else f"{marker}{number}"
            for number, (name, is_null_test) in enumerate(dict.fromkeys(self._uses), 1)
        }
        return self.pieces[0] + "".join(
            written[use] + piece for use, piece in zip(self._uses, self.pieces[1:], strict=True)
        )

    @cached_property
    def _uses(self) -> list[tuple[str, bool]]:
        """Each placeholder, and whether it is only tested for NULL there.

        PostgreSQL finds no type for the first `:day` in `:day is null or day = :day`, the usual optional
        filter. Bound apart, it can be given one without forcing that on the second.
        """
        return [
            (name, bool(_NULL_TEST.match(after) and _CONDITION_START.search(before)))
            for name, (before, after) in zip(self.placeholders, pairwise(self.pieces), strict=True)
        ]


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
