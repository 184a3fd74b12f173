"""Ranks tools by the past requests after which they were used.

Points for use would bury the tools that nobody has used yet. So used tools change places only with one another,
and just a few, of past requests that are very near, get a place of their own.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from toolbridge.selection.ranking.query import NAMED_SCORE, Example
from toolbridge.selection.ranking.vectors import Floats, best, dots, unit

# A tool is familiar if a past request is this near, and has this share of the best tool's own score.
_NEAR = 0.6
_SHARE = 0.7
_MOST_FAMILIAR = 3
# Requests that are no nearer than this may have nothing in common but their manner.
_CHANCE = 0.5
_FREQUENCY_WEIGHT = 0.06


def pack(meaning: Floats) -> bytes:
    """A request's vector at a byte a dimension, as it is stored."""
    return bytes((meaning * (127 / np.abs(meaning).max())).round().astype(np.int8).data)


class Experience:
    """Some examples, laid out for one index. Those of tools or of a model that it does not have are left out."""

    def __init__(self, examples: Sequence[Example], places: Mapping[str, int], width: int) -> None:
        usable = [each for each in examples if each.tool in places and len(each.vector) == width]
        packed = np.frombuffer(b"".join(each.vector for each in usable), np.int8).reshape(-1, width)
        self._vectors = unit(packed.astype(np.float32))
        self._tools = np.array([places[each.tool] for each in usable], np.intp)
        self._uses = np.bincount(self._tools, minlength=len(places))

    def nearness(self, meaning: Floats) -> Floats:
        """For each tool, how near a request is to the nearest that used it. 0 if none has."""
        nearest = np.zeros(len(self._uses), np.float32)
        np.maximum.at(nearest, self._tools, dots(self._vectors, meaning))
        return nearest

    def reorder(self, order: Sequence[int], scores: Floats, nearness: Floats) -> list[int]:
        """`order`, with the places of used tools given to the best of all the used ones that have a score."""
        is_movable = (self._uses > 0) & (scores > -np.inf) & (scores < NAMED_SCORE)
        used = np.flatnonzero(is_movable)
        merit = scores[used] + nearness[used] + _FREQUENCY_WEIGHT * np.log(self._uses[used], dtype=np.float32)
        successors = iter(used[best(merit, len(order))].tolist())
        return [next(successors) if is_movable[place] else place for place in order]


def familiar(nearness: Floats, best_score: float) -> dict[int, float]:
    """The tools of the nearest past requests, each with the score that this alone is worth.

    The better some tool fits by its own text, the nearer those requests must be.
    """
    enough = max(_NEAR, _SHARE * best_score)
    nearest = best(nearness, _MOST_FAMILIAR).tolist()
    return {place: float(nearness[place]) - _CHANCE for place in nearest if nearness[place] >= enough}
