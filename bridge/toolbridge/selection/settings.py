"""The `selection` section of the config."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class SelectionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    budget_tokens: PositiveInt = 4000
    """A catalogue within this is sent whole. Otherwise it is the ceiling on what one turn adds."""
    pinned: tuple[str, ...] = ()
    """Public names, or patterns such as `git__*`, of tools that are always in the block."""
    max_likely: NonNegativeInt = 3
    """How many of the first turn's best matches get a full definition. With 0 they get signatures, and
    conversations share their block, and so the cache of a long system prompt."""
    model: str | Literal[False] = DEFAULT_MODEL
    """The embedding model: a Hugging Face name or a folder. `false` ranks by words alone."""
    multilingual_model: str | Literal[False] = DEFAULT_MULTILINGUAL_MODEL
    """The model for requests that are not in English, loaded on first need. `false` switches it off."""
