"""Tells English requests from the rest."""

from bm25s import stopwords

from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.terms import STOP_WORDS
from toolbridge.selection.ranking.words import NOT_LATIN, words

_LANGUAGES = (
    "DUTCH",
    "FRENCH",
    "GERMAN",
    "ITALIAN",
    "PORTUGUESE",
    "RUSSIAN",
    "SPANISH",
    "SWEDISH",
    "TURKISH",
)
_UKRAINIAN = """або але буде був була були було вже від він вона вони воно все всі дуже для коли мене мені мій моя моє
мої моїх моїм моєму моїй нам нас наш наша наше наші нашого нашому нашій нашої під про при також тебе тобі тоді треба
усе усі хто хтось цей цих цим цього цьому цій ця цю це ці щоб щось що який яка яке які яких яким якщо ласка будь"""
FOREIGN_STOP_WORDS = frozenset(_UKRAINIAN.split()).union(
    *(getattr(stopwords, f"STOPWORDS_{name}") for name in _LANGUAGES)
)


def is_foreign(text: str, english: Encoder) -> bool:
    """Whether `text` is in another language. A foreign name in an English sentence does not make it so."""
    # Paths and identifiers are English in every language, so they do not count.
    latin = [word for chunk in text.lower().split() if (word := chunk.strip("¿¡,.!?:;'\"")).isalpha()]
    latin = [word for word in latin if not NOT_LATIN.search(word)]
    for_english = sum(word in STOP_WORDS and word not in FOREIGN_STOP_WORDS for word in latin)
    other_script = sum(word.isalpha() and bool(NOT_LATIN.match(word)) for word in words(text))
    if other_script:
        return other_script > for_english and 2 * other_script >= len(latin)
    against = {word for word in latin if word in FOREIGN_STOP_WORDS or not word.isascii()} - STOP_WORDS
    if len(against) <= 2 * for_english or len(latin) < 2:
        return False
    # Being wrong downloads a large model, so weak evidence needs words that the English one does not know.
    strange = sum(word in against or len(english.tokenize(word)) > 1 for word in latin)
    return len(against) >= 3 or (strange >= 2 and 2 * strange >= len(latin))
