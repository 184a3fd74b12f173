"""What selection saves, net of caching. Amounts are estimates, in units of one input token at the list price."""

from dataclasses import dataclass

CACHE_READ = 0.1
CACHE_WRITE = 1.25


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
