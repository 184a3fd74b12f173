"""Holds callers to the limits of their key or groups. The counts are in the store, so replicas share them."""

import math
import time

from cachetools import LRUCache

from toolbridge.core.caller import Identity
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import digest
from toolbridge.policy.rights import Limit, Measure, Rights
from toolbridge.store import Store, StoreError
from toolbridge.store.counters import Count, Counter, advance

_MINUTE_S, _DAY_S = 60, 86_400
_MOST_COUNTED_LOCALLY = 100_000
# The SDKs of OpenAI and Anthropic ignore a longer `Retry-After`, and would try again at once.
_LONGEST_RETRY_S = 60


class LimitReached(BridgeError):
    """A caller has used up one of their limits."""

    def __init__(self, limit: Limit, wait_s: float) -> None:
        seconds = math.ceil(wait_s)
        message = (
            f"The limit of {limit.most:,} {limit.measure.replace('_', ' ')} is reached ({limit.setting}). "
            f"Try again in {seconds:,} s."
        )
        headers = {"retry-after": str(seconds)}
        if seconds > _LONGEST_RETRY_S:
            headers["x-should-retry"] = "false"
        super().__init__(message, status=429, code="rate_limit_exceeded", headers=headers)


class Counts:
    """The store's counters. While it is down each process counts alone, so an outage does not lift the limits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._local: LRUCache[str, Count] = LRUCache(_MOST_COUNTED_LOCALLY)

    async def add(self, counters: list[Counter]) -> list[float]:
        """As `Store.count`."""
        try:
            return await self._store.count(counters)
        except StoreError:
            waits, counts = advance(counters, [self._local.get(each.key) for each in counters], time.time())
            self._local.update({counter.key: count for counter, count in counts.items()})
            return waits


class Allowance:
    """What one caller may still use. Its methods raise `LimitReached`, and what is refused is not counted."""

    def __init__(self, counts: Counts, identity: Identity, rights: Rights) -> None:
        self._counts = counts
        self._identity = identity
        self._rights = rights

    async def take_request(self) -> None:
        await self._take("requests_per_minute", 1)

    async def require_tokens(self) -> None:
        """What a request uses is known only afterwards, so it needs just some to be left."""
        await self._take("tokens_per_day", 0)

    async def take_call(self) -> None:
        await self._take("calls_per_minute", 1)

    @property
    def counts_tokens(self) -> bool:
        return bool(self._rights.limits["tokens_per_day"])

    async def spend_tokens(self, tokens: int) -> None:
        """They are counted even past the limit, since they have been used."""
        if limits := self._rights.limits["tokens_per_day"]:
            await self._counts.add([self._counter(limit, tokens)._replace(most=None) for limit in limits])

    async def _take(self, measure: Measure, amount: int) -> None:
        if limits := self._rights.limits[measure]:
            waits = await self._counts.add([self._counter(limit, amount) for limit in limits])
            if longest := max(waits):
                raise LimitReached(limits[waits.index(longest)], longest)

    def _counter(self, limit: Limit, amount: int) -> Counter:
        identity = self._identity
        window_s = _DAY_S - time.time() % _DAY_S if limit.measure == "tokens_per_day" else _MINUTE_S
        if not limit.is_per_user:
            return Counter(f"count:{digest(limit.setting)}", amount, limit.most, window_s)
        # It does not name the setting, so that a user who moves to another group keeps their count.
        key = f"count:{digest(limit.measure, identity.account, identity.user)}"
        return Counter(key, amount, limit.most, window_s, identity.user)
