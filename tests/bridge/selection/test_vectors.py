"""The cache of vectors, with the real English model."""

import numpy as np

from toolbridge.config.model import DEFAULT_MODEL
from toolbridge.selection.ranking.models import load_model
from toolbridge.selection.ranking.vectors import VectorCache, dots


def test_texts_that_are_encoded_in_batches_keep_their_places_and_report_progress(model_files, tmp_path):
    encoder, shares = load_model(DEFAULT_MODEL), []
    cache = VectorCache(tmp_path / "vectors.sqlite", shares.append)
    words = encoder.common_words(1600)
    texts = ["rain " * 500, "", *(f"{word} " * (1 + place % 3) for place, word in enumerate(words)), ""]
    vectors = cache.embed(encoder, texts)
    for place in (0, 1, 2, 700, 1400, -1):
        assert dots(vectors[place].astype(np.float32), encoder.encode(texts[place])) > 0.97
    assert shares == sorted(set(shares))
    assert shares[0] == 0 < shares[-1] < 1
    shares.clear()
    assert np.array_equal(cache.embed(encoder, texts), vectors)
    assert shares == []
