"""Computing jargon that neither model knows: to them a "ветка" grows on a tree and "PR" is publicity."""

import re
from functools import lru_cache
from importlib.resources import files

from toolbridge.selection.ranking.words import NOT_LATIN

_MAX_ENDING = 5
# Not part of a path, an address or an identifier.
_FREE_WORD = re.compile(r"(?<![\w/.@-])[^\W_]+(?:['’ʼ][^\W_]+)?(?![\w/@]|[.-][a-z])")
_APOSTROPHE = re.compile(r"['’ʼ]")


def _read() -> dict[str, str]:
    lines = files(__package__).joinpath("glossary.txt").read_text(encoding="utf-8").splitlines()
    entries = (line.split(": ") for line in lines if line and not line.startswith("#"))
    return {form: english for english, forms in entries for form in forms.split()}


_ENGLISH = _read()


@lru_cache(maxsize=8192)
def look_up(word: str) -> str:
    """The word's meaning as a tool's description would put it, or nothing."""
    word = _APOSTROPHE.sub("", word.lower())
    stems = (word[: len(word) - cut] + "-" for cut in range(min(_MAX_ENDING, len(word)) + 1))
    return next((_ENGLISH[form] for form in (word, *stems) if form in _ENGLISH), "")


def explain(text: str) -> str:
    """`text` for the English model: each known word followed by its meaning, and other scripts left out."""
    explained = _FREE_WORD.sub(lambda word: f"{word[0]} {look_up(word[0])}".rstrip(), text)
    return NOT_LATIN.sub(" ", explained)
