"""Scores tools by the words that they share with a request."""

import logging
from collections.abc import Sequence

import bm25s

from toolbridge.selection.ranking.documents import Document
from toolbridge.selection.ranking.terms import terms
from toolbridge.selection.ranking.vectors import Floats

# bm25s sets its own logger to DEBUG.
logging.getLogger("bm25s").setLevel(logging.WARNING)

# About the score of one rare word. Added to the divisor, it keeps a weak best match from looking strong.
_WEAK_MATCH = 4.0
_NO_TERM = "_"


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
