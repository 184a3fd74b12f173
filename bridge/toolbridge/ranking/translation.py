"""Carries a request in another language over to English, so that one index serves every language.

The multilingual model gives each word its nearest English words, and a linear map turns its vector of the
whole request into the English model's. Both rest on one word list: common English, and the catalogue's own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np
from anyascii import anyascii

from toolbridge.ranking.documents import Document
from toolbridge.ranking.encoder import Encoder
from toolbridge.ranking.glossary import look_up
from toolbridge.ranking.languages import FOREIGN_STOP_WORDS
from toolbridge.ranking.vector_cache import VectorCache
from toolbridge.ranking.vectors import Floats, best, dots, unit
from toolbridge.ranking.words import NOT_LATIN, words

_COMMON_WORDS = 3000
_CATALOGUE_WORDS = 3000
_MAX_TRANSLATED = 40
_SENSES = 3
_MIN_NEARNESS = 0.55
_SENSE_MARGIN = 0.1
_HUB_PENALTY = 0.5
_UNKNOWN_NEARNESS = 0.8
_MIN_LIKENESS = 0.6

_SAME_SOUNDS = {
    "dzh": "g",
    "ph": "f",
    "kh": "g",
    "qu": "kv",
    "x": "ks",
    "c": "k",
    "w": "v",
    "j": "g",
    "h": "g",
    "z": "s",
}
_SOUND = re.compile("|".join(_SAME_SOUNDS))


class Translator:
    def __init__(
        self, model: Encoder, english: Encoder, documents: Sequence[Document], cache: VectorCache
    ) -> None:
        self._model = model
        names = Counter(
            word for document in documents for word in words(f"{document.server} {document.name}")
        )
        used = names + Counter(word for document in documents for word in words(document.description[:300]))
        own = [word for word, _ in used.most_common() if len(word) > 2 and word.isascii() and word.isalpha()]
        self._words = list(dict.fromkeys(english.common_words(_COMMON_WORDS) + own[:_CATALOGUE_WORDS]))
        self._catalogue_words = frozenset(own)
        source, target = (cache.embed_words(encoder, self._words) for encoder in (model, english))
        ridge = source.T @ source + np.eye(model.width, dtype=np.float32)
        self._map = np.ascontiguousarray(np.linalg.solve(ridge, source.T @ target).T, np.float32)
        # The model gives much the same vector to every word that it does not know.
        self._nonsense = unit(model.encode_together([word[::-1] for word in self._words[:64]]).mean(axis=0))
        self._centre = source.mean(axis=0)
        self._vectors = unit(source - self._centre)
        # Some words, names above all, lie near everything that the model does not know.
        blocks = np.array_split(self._vectors, 16)
        self._crowding = np.concatenate(
            [np.sort(block @ self._vectors.T)[:, -11:-1].mean(axis=1) for block in blocks]
        )
        self._by_consonants: defaultdict[str, list[str]] = defaultdict(list)
        for word in names:
            self._by_consonants[_consonants(word)].append(word)
        self._senses = lru_cache(maxsize=8192)(self._find_senses)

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
                english += self._senses(word)
        return " ".join(english)

    def _find_senses(self, word: str) -> list[str]:
        if meaning := look_up(word):
            return [meaning]
        if word in self._catalogue_words or (word.isascii() and not word.isalpha()):
            return [word]
        if word in FOREIGN_STOP_WORDS or len(word.encode()) < 3:
            return []
        vector = self._model.encode(word)
        if dots(vector, self._nonsense) > _UNKNOWN_NEARNESS:
            return self._loanword(word)
        nearness = dots(self._vectors, unit(vector - self._centre))
        scores = nearness - _HUB_PENALTY * self._crowding
        return self._loanword(word) + [
            self._words[place]
            for place in best(scores, _SENSES)
            if nearness[place] > _MIN_NEARNESS and scores[place] > scores.max() - _SENSE_MARGIN
        ]

    def _loanword(self, word: str) -> list[str]:
        """The word of a tool's name that this one borrows, prefix and ending aside, as "зарезолвь" does."""
        latin, sounds = anyascii(word).lower(), _consonants(word)
        cores = [sounds[start : len(sounds) - cut] for start in range(3) for cut in range(3)]
        candidates = [name for core in cores if len(core) > 1 for name in self._by_consonants.get(core, ())]
        likeness = {name: SequenceMatcher(None, name.replace("c", "k"), latin).ratio() for name in candidates}
        closest = max(likeness, key=likeness.__getitem__, default="")
        return [closest] if closest and likeness[closest] >= _MIN_LIKENESS else []


def _consonants(word: str) -> str:
    sounds = _SOUND.sub(lambda found: _SAME_SOUNDS[found[0]], anyascii(word).lower())
    return re.sub(r"(.)\1+", r"\1", re.sub(r"[^a-z]|[aeiouy]", "", sounds))
