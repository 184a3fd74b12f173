"""What a provider with a prompt cache charges, in units of one uncached input token."""

from collections.abc import Iterable

from toolbridge.core.json import Json, count_tokens, digest
from toolbridge.core.tokens import CACHE_READ, CACHE_WRITE

OUTPUT = 5.0


class PromptCache:
    """A prompt is its tool definitions followed by its messages. The cache is shared and never expires."""

    def __init__(self) -> None:
        self._prefixes: set[str] = set()

    def charge(self, prompt: Iterable[Json]) -> float:
        """An item is cheap only if it has been sent before, after exactly the same items."""
        cost = 0.0
        prefix = ""
        for item in prompt:
            prefix = digest(prefix, item)
            cost += count_tokens(item) * (CACHE_READ if prefix in self._prefixes else CACHE_WRITE)
            self._prefixes.add(prefix)
        return cost


def output_cost(message: Json) -> float:
    return OUTPUT * count_tokens(message)
