"""The models at one base URL: the provider's list of them, and the `Upstream` that reaches each."""

import asyncio
import time
from collections.abc import Callable, Mapping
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
_OTHER_API = {"chat": "responses", "responses": "chat"}


def bare_id(model: str) -> str:
    """Gemini lists `models/NAME`, and answers to `NAME` too."""
    return model.removeprefix("models/")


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
        self._listed = {bare_id(str(model.get("id"))): model for model in objects_in(listing["data"])}
        return listing

    async def inform(
        self, resolved: ResolvedProfile, model: str, transport: Transport, headers: Mapping[str, str]
    ) -> None:
        """A model's first requests wait for the list. Later ones go by the old list while a new one is fetched."""
        model = bare_id(model)
        is_missing = not resolved.was_looked_up and model not in self._listed
        if (is_missing or time.monotonic() > self._stale_at) and (
            not self._fetching or self._fetching.done()
        ):
            self._stale_at = time.monotonic() + _LIFE_S
            self._fetching = asyncio.create_task(self._refresh(transport, headers))
        # Another request may start a new fetch before this one wakes.
        if is_missing and (fetching := self._fetching):
            await asyncio.wait([fetching])
            resolved.was_looked_up = fetching.cancelled() or fetching.result()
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
        self,
        model: str,
        api: str,
        transport_for: Callable[[str], Transport],
        headers: Mapping[str, str],
        *,
        listed: bool = True,
        may_switch: bool = True,
    ) -> Upstream:
        """`listed` is false where requests do not name models as the provider's list does."""
        in_api = partial(self._in_api, model, transport_for, headers, may_switch)
        upstream = in_api(api)
        if api == "chat" and upstream.capabilities.profile.tools_need_responses:
            upstream = in_api("responses")
        if listed and upstream.capabilities.profile.lists_capabilities:
            await self.listing.inform(upstream.capabilities, model, upstream.transport, headers)
        return upstream

    def _in_api(
        self,
        model: str,
        transport_for: Callable[[str], Transport],
        headers: Mapping[str, str],
        may_switch: bool,
        api: str,
    ) -> Upstream:
        other = _OTHER_API.get(api) if may_switch else None
        in_other = partial(self._in_api, model, transport_for, headers, may_switch, other) if other else None
        return Upstream(transport_for(api), DIALECTS[api], self._resolve(model, api), headers, in_other)
