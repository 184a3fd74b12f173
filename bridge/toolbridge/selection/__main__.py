"""`python -m toolbridge.selection` fetches the default models, for an image or an offline host."""

from toolbridge.config.model import DEFAULT_MODEL, DEFAULT_MULTILINGUAL_MODEL
from toolbridge.selection.ranking.models import load_model, open_vector_cache
from toolbridge.selection.ranking.translation import CrossLingualEncoder

if __name__ == "__main__":
    # Making the encoder also caches the vectors of the common words, which is most of its start-up.
    CrossLingualEncoder(
        load_model(DEFAULT_MULTILINGUAL_MODEL), load_model(DEFAULT_MODEL), [], open_vector_cache()
    )
    print(f"{DEFAULT_MODEL} and {DEFAULT_MULTILINGUAL_MODEL} are ready for use offline.")
