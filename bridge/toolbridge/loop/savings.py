"""Estimates what a turn pays for its tools, and what it would pay if every request defined them all. No I/O."""

from collections.abc import Callable, Sequence

from toolbridge.core.json import BYTES_PER_TOKEN, Json, count_tokens
from toolbridge.core.tokens import Saving
from toolbridge.core.tools import SEARCH_TOOLS
from toolbridge.memory.history import ClientHistory
from toolbridge.memory.records import Round
from toolbridge.profiles.providers import Profile


class SavingEstimator:
    """For one turn, at the prices of its provider's prompt cache. All sizes are in tokens."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._history = 0
        self._uncached = 0

    def note_history(self, history: ClientHistory) -> None:
        """Its size only decides whether the prompt is long enough to be cached, so counting stops there."""
        tokens, enough = 0, self._profile.cache_min_tokens
        for exchange in (*history.earlier, history.current):
            if tokens >= enough:
                break
            tokens += sum(len(said.text) for said in (*exchange.asked, *exchange.answered)) // BYTES_PER_TOKEN
        self._history = tokens

    def note_new_block(self, chosen: int, history: ClientHistory) -> None:
        """No cache has the definitions that were `chosen` for this conversation, nor the system text after them."""
        system = [item.text for item in history.current.asked if item.role == "system"]
        self._uncached = chosen + sum(map(count_tokens, system))

    def estimate(
        self,
        offered: int,
        catalogue: int,
        tail: str,
        rounds: Sequence[Round],
        items: Callable[[], list[Json]],
    ) -> Saving:
        """Each request has `offered` in the place of the whole `catalogue`. `items` gives the turn's transcript."""
        requests = len(rounds) or 1
        searches = sum({call.name for call in each.calls} == {SEARCH_TOOLS} for each in rounds)
        # A model that has every tool makes no search, and each one reads the whole history again.
        reread = searches and searches * sum(map(count_tokens, items()))
        found = (result.text for each in rounds for result in each.results.values() if result.described)
        uncached = self._uncached + sum(count_tokens(text) for text in (tail, *found) if text)
        ours, whole = (
            self._profile.cache_prices.for_prompt(tools + self._history) for tools in (offered, catalogue)
        )
        # A prompt that is too short to be cached pays in full for its history too.
        uncachable = (ours.read - whole.read) * requests * self._history
        return Saving(
            billed=round(
                ours.read * (requests * offered + reread) + (ours.write - ours.read) * uncached + uncachable
            ),
            everything=round(whole.read * max(requests - searches, 1) * catalogue),
        )
