"""Arithmetic on embeddings."""

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
Halves = npt.NDArray[np.float16]
Indices = npt.NDArray[np.intp]


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


def dots(first: Floats, second: Floats) -> Floats:
    """Dot products along the last axis. `@` would wake the BLAS threads, which then spin on every core."""
    products: Floats = np.vecdot(first, second)
    return products


def best(scores: Floats, count: int) -> Indices:
    """The places of the highest scores, best first. Ties go to the earlier place, on every machine."""
    cut = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= cut)
    return places[np.argsort(-scores[places], kind="stable")[:count]]
