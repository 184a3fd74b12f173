"""What models a provider has, and what each of them can do."""

import asyncio
import time
from collections.abc import Mapping
from functools import lru_cache, partial

import anyio

from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json
from toolbridge.dialects.common import objects_in
from toolbridge.dialects.translation import DIALECTS
from toolbridge.upstreams.capabilities import ResolvedProfile
from toolbridge.upstreams.transports import Transport
from toolbridge.upstreams.upstream import Upstream, fetch

_LIFE_S = 300
# The first request waits this long for the list. Without it, an error shows that a model lacks tools.
_WAIT_S = 3


class ModelList:
    """A provider's `/models`, fetched in the background and kept for a few minutes."""

    def __init__(self, api: str = "chat") -> None:
        # Anthropic gives twenty a page unless asked for more.
        self._path = "/models?limit=1000" if api == "messages" else "/models"
        self._listed: dict[str, Json] = {}
        self._fetching: asyncio.Task[bool] | None = None
        self._stale_at = 0.0

    async def fetch(self, transport: Transport, headers: Mapping[str, str]) -> Json:
        listing = await fetch(transport, self._path, headers)
        if not isinstance(listing.get("data"), list):
            raise UpstreamError("The upstream's list of models holds no `data`.")
        self._listed = {str(model.get("id")): model for model in objects_in(listing["data"])}
        return listing

    async def inform(
        self, resolved: ResolvedProfile, model: str, transport: Transport, headers: Mapping[str, str]
    ) -> None:
        """A model's first requests wait for the list. Later ones go by the old list while a new one is fetched."""
        is_missing = not resolved.was_looked_up and model not in self._listed
        if (is_missing or time.monotonic() > self._stale_at) and (
            not self._fetching or self._fetching.done()
        ):
            self._stale_at = time.monotonic() + _LIFE_S
            self._fetching = asyncio.create_task(self._refresh(transport, headers))
        if is_missing and self._fetching:
            await asyncio.wait([self._fetching])
            resolved.was_looked_up = self._fetching.cancelled() or self._fetching.result()
        resolved.take_listing(self._listed.get(model, {}))

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _refresh(self, transport: Transport, headers: Mapping[str, str]) -> bool:
        """Says whether the outcome is final. A server that is still starting has to be asked again."""
        try:
            with anyio.move_on_after(_WAIT_S):
                await self.fetch(transport, headers)
        except UpstreamError as error:
            return not (error.is_transient or error.status == 503)
        return True


class ProviderModels:
    """The models at one base URL: the provider's list of them, and the resolved profile of each that is in use."""

    def __init__(
        self,
        base_url: str,
        api: str = "chat",
        *,
        name: str = "",
        like: tuple[str, ...] = (),
        overrides: Json | None = None,
    ) -> None:
        self.listing = ModelList(api)
        resolve = partial(ResolvedProfile, base_url, name=name, like=like, overrides=overrides)
        self._resolve = lru_cache(maxsize=1024)(resolve)

    async def upstream(
        self, model: str, api: str, transport: Transport, headers: Mapping[str, str], *, listed: bool = True
    ) -> Upstream:
        """`listed` is false where requests do not name models as the provider's list does."""
        resolved = self._resolve(model, api)
        if listed and resolved.profile.lists_capabilities:
            await self.listing.inform(resolved, model, transport, headers)
        return Upstream(transport, DIALECTS[api], resolved, headers)
