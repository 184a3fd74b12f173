"""The terms that BM25 matches: stems of the words that carry meaning."""

import re
from functools import lru_cache

import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from toolbridge.selection.ranking.words import words

STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)

_CYRILLIC = re.compile(r"[\u0400-\u04ff]")


def terms(text: str) -> list[str]:
    return [_stem(word) for word in words(text) if len(word) > 1 and word not in STOP_WORDS]


@lru_cache(maxsize=32768)
def _stem(word: str) -> str:
    # A stemmer cannot be shared between threads, and costs next to nothing to make.
    return str(Stemmer.Stemmer("russian" if _CYRILLIC.match(word) else "english", 0).stemWord(word))
