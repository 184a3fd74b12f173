"""A provider's list of models, kept for what it says of their capabilities."""

import asyncio
import time
from collections.abc import Mapping

import anyio

from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json
from toolbridge.dialects.common import objects_in
from toolbridge.upstreams.capabilities import ResolvedProfile
from toolbridge.upstreams.transports import Transport
from toolbridge.upstreams.upstream import fetch

_LIFE_S = 300
# The first request waits this long for the list. A refusal of tools tells the same, only later.
_WAIT_S = 3


class ModelList:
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
        self, known: ResolvedProfile, model: str, transport: Transport, headers: Mapping[str, str]
    ) -> None:
        """A model's first requests wait for the list. Later ones go by the old list while a new one is fetched."""
        is_missing = not known.was_looked_up and model not in self._listed
        if (is_missing or time.monotonic() > self._stale_at) and (
            not self._fetching or self._fetching.done()
        ):
            self._stale_at = time.monotonic() + _LIFE_S
            self._fetching = asyncio.create_task(self._refresh(transport, headers))
        if is_missing and self._fetching:
            await asyncio.wait([self._fetching])
            known.was_looked_up = self._fetching.cancelled() or self._fetching.result()
        known.take_listing(self._listed.get(model, {}))

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _refresh(self, transport: Transport, headers: Mapping[str, str]) -> bool:
        """Says whether that settles the matter. A server that is still starting has to be asked again."""
        try:
            with anyio.move_on_after(_WAIT_S):
                await self.fetch(transport, headers)
        except UpstreamError as error:
            return not (error.is_transient or error.status == 503)
        return True
