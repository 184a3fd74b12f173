"""Carries a request in another language over to English, so that one index serves every language.

The multilingual model gives each word its nearest English word, and a linear map turns its vector of the
whole request into the English model's. Both rest on one word list: common English, and the catalogue's own.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from toolbridge.selection.ranking.documents import Document
from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.glossary import look_up
from toolbridge.selection.ranking.implied import EXAMPLES, STEPS
from toolbridge.selection.ranking.languages import FOREIGN_STOP_WORDS
from toolbridge.selection.ranking.vector_cache import VectorCache
from toolbridge.selection.ranking.vectors import Floats, dots, unit
from toolbridge.selection.ranking.words import NOT_LATIN, words

_COMMON_WORDS = 3000
_CATALOGUE_WORDS = 3000
_MAX_TRANSLATED = 40
_MIN_NEARNESS = 0.6
_HUB_PENALTY = 0.5
_UNKNOWN_NEARNESS = 0.8
# The map is fitted to thousands of words and few sentences, but it is used on sentences.
_SENTENCE_WEIGHT = 2


class Translator:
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
        self._crowding = np.concatenate(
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
        if meaning := look_up(word):
            return meaning
        if word in self._catalogue_words or (word.isascii() and not word.isalpha()):
            return word
        if word in FOREIGN_STOP_WORDS or len(word.encode()) < 3:
            return ""
        vector = self._model.encode(word)
        if dots(vector, self._nonsense) > _UNKNOWN_NEARNESS:
            return ""
        nearness = dots(self._vectors, unit(vector - self._centre))
        place = int(np.argmax(nearness - _HUB_PENALTY * self._crowding))
        return self._words[place] if nearness[place] > _MIN_NEARNESS else ""


def _fit(source: Floats, target: Floats) -> Floats:
    """The matrix that best turns each row of `source` into that of `target`, by ridge regression."""
    ridge = source.T @ source + np.eye(source.shape[1], dtype=np.float32)
    return np.ascontiguousarray(np.linalg.solve(ridge, source.T @ target).T, np.float32)
