"""Token counts: what a provider reports, and what selection is estimated to save."""

from dataclasses import dataclass
from typing import NamedTuple

from toolbridge.core.json import Json


class CachePrices(NamedTuple):
    """A provider's terms for its prompt cache. A price of 1 is that of an ordinary input token."""

    read: float
    write: float
    min_tokens: int

    def for_prompt(self, tokens: int) -> "CachePrices":
        """The prices that apply to a prompt of this size, which may be too short to be cached."""
        return self if tokens >= self.min_tokens else self._replace(read=1, write=1)


@dataclass(frozen=True, slots=True)
class Saving:
    """The part of a turn's bill that depends on how tools are offered. The rest is the same either way."""

    billed: int
    everything: int
    """With every definition in every request, and all of them always in the provider's cache."""

    @property
    def saved(self) -> int:
        """Below zero when a turn costs more than that, as a conversation's first may."""
        return self.everything - self.billed


class Tokens(NamedTuple):
    """A provider's `usage`, in one shape whatever the API."""

    input: int
    """The whole prompt, with the parts that were read from the cache or written to it."""
    cache_read: int
    cache_write: int
    output: int


def read_usage(usage: Json) -> Tokens:
    if "prompt_tokens" in usage or "completion_tokens" in usage:
        details, whole = usage.get("prompt_tokens_details"), _count(usage, "prompt_tokens")
        read = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
        written = _count(details, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
        return Tokens(whole, read, written, _count(usage, "completion_tokens"))
    whole, output = _count(usage, "input_tokens"), _count(usage, "output_tokens")
    if details := usage.get("input_tokens_details"):
        return Tokens(whole, _count(details, "cached_tokens"), _count(details, "cache_write_tokens"), output)
    # The Messages API alone leaves the cached parts out of `input_tokens`.
    read, written = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
    return Tokens(whole + read + written, read, written, output)


def _count(fields: object, name: str) -> int:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, int) and value > 0 else 0
