"""Lexical search: scores tools by the terms, or word stems, that they share with a query."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache

import bm25s
import snowballstemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from toolbridge.selection.ranking.documents import Document
from toolbridge.selection.ranking.vectors import Floats
from toolbridge.selection.ranking.words import words

STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)

_CYRILLIC = re.compile(r"[\u0400-\u04ff]")

# bm25s sets its own logger to DEBUG.
logging.getLogger("bm25s").setLevel(logging.WARNING)

# About the score of one rare word. Added to the divisor, it keeps a weak best match from looking strong.
_WEAK_MATCH = 4.0
_NO_TERM = "_"


def terms(text: str) -> list[str]:
    return [_stem(word) for word in words(text) if len(word) > 1 and word not in STOP_WORDS]


@lru_cache(maxsize=32768)
def _stem(word: str) -> str:
    # A stemmer cannot be shared between threads, and costs next to nothing to make.
    return str(snowballstemmer.stemmer("russian" if _CYRILLIC.match(word) else "english").stemWord(word))


class LexicalIndex:
    """BM25 in which a word counts three times in a name, twice in a description and once elsewhere."""

    def __init__(self, documents: Sequence[Document]) -> None:
        # Repeating a field's terms weights it; k1 is doubled to match.
        self._bm25 = bm25s.BM25(k1=3.0)
        fields = [
            terms(f"{document.server} {document.name}") * 3
            + terms(document.description) * 2
            + terms(f"{document.parameters} {document.boilerplate}")
            for document in documents
        ]
        self._bm25.index([found or [_NO_TERM] for found in fields], show_progress=False)

    def scores(self, text: str) -> Floats:
        """From 0 to 1."""
        scores: Floats = self._bm25.get_scores(list(dict.fromkeys(terms(text))) or [_NO_TERM * 2])
        return scores / (float(scores.max()) + _WEAK_MATCH)
