"""Puts a query in another language into English, so that one index serves every language.

`is_foreign` detects such a query, and `CrossLingualEncoder` translates it with the multilingual model. The glossary
has the computing jargon that both models get wrong: to them a "ветка" grows on a tree, and "PR" is publicity.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from bm25s import stopwords

from toolbridge.selection.ranking.documents import Document
from toolbridge.selection.ranking.intent import EXAMPLES, STEPS, WORD_LISTS
from toolbridge.selection.ranking.terms import STOP_WORDS
from toolbridge.selection.ranking.vectors import Encoder, Floats, VectorCache, dots, unit
from toolbridge.selection.ranking.words import NOT_LATIN, read_data, words

_LANGUAGES = "DUTCH FRENCH GERMAN ITALIAN PORTUGUESE RUSSIAN SPANISH SWEDISH TURKISH".split()
_FOREIGN_STOP_WORDS = frozenset(WORD_LISTS["ukrainian_stop_words"]).union(
    *(getattr(stopwords, f"STOPWORDS_{name}") for name in _LANGUAGES)
)
_JARGON = frozenset(WORD_LISTS["jargon"])

_MAX_ENDING = 5
# Not part of a path, an address or an identifier.
_FREE_WORD = re.compile(r"(?<![\w/.@-])[^\W_]+(?:['’ʼ][^\W_]+)?(?![\w/@]|[.-][a-z])")
_APOSTROPHE = re.compile(r"['’ʼ]")
_GLOSSARY = {
    form: english
    for english, forms in re.findall(r"^([^#\n]+): (.+)", read_data("glossary.txt"), re.MULTILINE)
    for form in forms.split()
}

_COMMON_WORDS = 3000
_CATALOGUE_WORDS = 3000
_MAX_TRANSLATED = 40
_MIN_SIMILARITY = 0.6
_HUB_PENALTY = 0.5
_UNKNOWN_SIMILARITY = 0.8
# The map is fitted to thousands of words and few sentences, but it is used on sentences.
_SENTENCE_WEIGHT = 2


def is_foreign(text: str, english: Encoder) -> bool:
    """Whether `text` is in another language. A foreign name in an English sentence does not make it so."""
    # Paths and identifiers are English in every language, so they do not count.
    latin = [word for chunk in text.lower().split() if (word := chunk.strip("¿¡,.!?:;'\"")).isalpha()]
    latin = [word for word in latin if not NOT_LATIN.search(word)]
    for_english = sum(word in STOP_WORDS and word not in _FOREIGN_STOP_WORDS for word in latin)
    other_script = sum(word.isalpha() and bool(NOT_LATIN.match(word)) for word in words(text))
    if other_script:
        return other_script > for_english and 2 * other_script >= len(latin)
    against = {word for word in latin if word in _FOREIGN_STOP_WORDS or not word.isascii()} - STOP_WORDS
    if len(against) <= 2 * for_english or len(latin) < 2:
        return False
    if against <= _JARGON:
        others = [word for word in latin if word not in _JARGON]
        return len(others) > 1 and all(len(word) > 5 and len(english.tokenize(word)) > 1 for word in others)
    # Being wrong downloads a large model, so weak evidence needs words that the English one does not know.
    latin = [word for word in latin if word in against or word not in _JARGON]
    strange = sum(word in against or len(english.tokenize(word)) > 1 for word in latin)
    return len(against) >= 3 or (strange >= 2 and 2 * strange >= len(latin))


@lru_cache(maxsize=8192)
def _look_up(word: str) -> str:
    """The word's meaning as a tool's description would put it, or nothing."""
    word = _APOSTROPHE.sub("", word.lower())
    stems = (word[: len(word) - cut] + "-" for cut in range(min(_MAX_ENDING, len(word)) + 1))
    return next((_GLOSSARY[form] for form in (word, *stems) if form in _GLOSSARY), "")


def explain(text: str) -> str:
    """`text` for the English model: each known word followed by its meaning, and other scripts left out."""
    explained = _FREE_WORD.sub(lambda word: f"{word[0]} {_look_up(word[0])}".rstrip(), text)
    return NOT_LATIN.sub(" ", explained)


class CrossLingualEncoder:
    """Gives the English words, and the English model's vector, for a text in another language.

    The multilingual model gives each word its nearest English word, and a linear map turns its vector of the
    whole text into the English model's. Both rest on one word list: common English, and the catalogue's own.
    """

    def __init__(
        self, model: Encoder, english: Encoder, documents: Sequence[Document], cache: VectorCache
    ) -> None:
        self._model = model
        texts = (f"{document.server} {document.name} {document.description[:300]}" for document in documents)
        used = Counter(word for text in texts for word in words(text))
        own = [word for word, _ in used.most_common() if len(word) > 2 and word.isascii() and word.isalpha()]
        self._words = list(dict.fromkeys(english.common_words(_COMMON_WORDS) + own[:_CATALOGUE_WORDS]))
        self._catalogue_words = frozenset(own)
        source, target = (cache.embed_words(encoder, self._words) for encoder in (model, english))
        spoken, meant = (cache.embed(encoder, [*STEPS, *EXAMPLES]) for encoder in (model, english))
        self._map = _fit(
            np.vstack([source, _SENTENCE_WEIGHT * spoken]), np.vstack([target, _SENTENCE_WEIGHT * meant])
        )
        # The model gives much the same vector to every word that it does not know.
        self._nonsense = unit(model.encode_together([word[::-1] for word in self._words[:64]]).mean(axis=0))
        self._centre = source.mean(axis=0)
        self._vectors = unit(source - self._centre)
        # Some words, names above all, lie near everything that the model does not know.
        blocks = np.array_split(self._vectors, 16)
        self._hubness = np.concatenate(
            [np.sort(block @ self._vectors.T)[:, -11:-1].mean(axis=1) for block in blocks]
        )
        self._english = lru_cache(maxsize=8192)(self._translate)

    def vector(self, text: str) -> Floats:
        """About what the English model would make of a translation."""
        return unit(dots(self._map, self._model.encode(text)))

    def gloss(self, text: str) -> str:
        """`text` word by word in English. Paths, addresses and numbers stay as they are."""
        other_script = bool(NOT_LATIN.search(text))
        english: list[str] = []
        room = _MAX_TRANSLATED
        for chunk in text.split():
            if chunk.isascii() and (other_script or not chunk.strip(",.!?:;'\"").isalpha()):
                english.append(chunk)
                continue
            for word in words(chunk)[:room]:
                room -= 1
                english.append(self._english(word))
        return " ".join(filter(None, english))

    def _translate(self, word: str) -> str:
        if meaning := _look_up(word):
            return meaning
        if word in self._catalogue_words or (word.isascii() and not word.isalpha()):
            return word
        if word in _FOREIGN_STOP_WORDS or len(word.encode()) < 3:
            return ""
        vector = self._model.encode(word)
        if dots(vector, self._nonsense) > _UNKNOWN_SIMILARITY:
            return ""
        similarity = dots(self._vectors, unit(vector - self._centre))
        place = int(np.argmax(similarity - _HUB_PENALTY * self._hubness))
        return self._words[place] if similarity[place] > _MIN_SIMILARITY else ""


def _fit(source: Floats, target: Floats) -> Floats:
    """The matrix that best turns each row of `source` into that of `target`, by ridge regression."""
    ridge = source.T @ source + np.eye(source.shape[1], dtype=np.float32)
    return np.ascontiguousarray(np.linalg.solve(ridge, source.T @ target).T, np.float32)
