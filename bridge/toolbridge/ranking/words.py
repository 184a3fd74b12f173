"""Splits names and prose into words, and words into the terms that BM25 matches."""

import re
from functools import lru_cache

import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
# Chinese and Japanese are written without spaces.
UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+")

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
_CYRILLIC = re.compile(r"[\u0400-\u04ff]")
# An apostrophe is part of a Ukrainian word.
_INNER_APOSTROPHE = re.compile(r"(?<=[\u0400-\u04ff])['’ʼ](?=[\u0400-\u04ff])")
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n\s*\n|(?<=[。！？])")


def words(text: str) -> list[str]:
    """Lower-case words, with `camelCase` and `snake_case` taken apart."""
    if not text.isascii():
        text = UNSPACED.sub(_character_pairs, _INNER_APOSTROPHE.sub("", text))
    return _WORD.findall(_CASE_CHANGE.sub(" ", text).lower())


def terms(text: str) -> list[str]:
    return [_stem(word) for word in words(text) if len(word) > 1 and word not in STOP_WORDS]


def sentences(text: str) -> list[str]:
    return [" ".join(part.split()) for part in _SENTENCE_END.split(text) if part.strip()]


def _character_pairs(run: re.Match[str]) -> str:
    text = run[0]
    return " ".join(["", *(text[start : start + 2] for start in range(max(1, len(text) - 1))), ""])


@lru_cache(maxsize=32768)
def _stem(word: str) -> str:
    # A stemmer cannot be shared between threads, and costs next to nothing to make.
    return str(Stemmer.Stemmer("russian" if _CYRILLIC.match(word) else "english", 0).stemWord(word))
