"""Splits names and prose into words and sentences, and reads the word lists."""

import re
from importlib.resources import files

NOT_LATIN = re.compile(r"[^\x00-\u036f\u1e00-\u1eff\u2000-\u206f]+")

# Chinese and Japanese are written without spaces.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]+")
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
# An apostrophe is part of a Ukrainian word.
_INNER_APOSTROPHE = re.compile(r"(?<=[\u0400-\u04ff])['’ʼ](?=[\u0400-\u04ff])")
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n\s*\n|(?<=[。！？])")


def read_data(name: str) -> str:
    return files(__package__).joinpath("data", name).read_text(encoding="utf-8")


def words(text: str) -> list[str]:
    """Lower-case words, with `camelCase` and `snake_case` taken apart."""
    if not text.isascii():
        text = _UNSPACED.sub(_character_pairs, _INNER_APOSTROPHE.sub("", text))
    return _WORD.findall(_CASE_CHANGE.sub(" ", text).lower())


def sentences(text: str) -> list[str]:
    return [" ".join(part.split()) for part in _SENTENCE_END.split(text) if part.strip()]


def _character_pairs(run: re.Match[str]) -> str:
    text = run[0]
    return " ".join(["", *(text[start : start + 2] for start in range(max(1, len(text) - 1))), ""])
