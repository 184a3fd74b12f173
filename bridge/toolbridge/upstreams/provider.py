"""One entry of `upstreams` at work: its connections, its credentials, its models and what each of them can do."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import anyio

from toolbridge.config import UpstreamEntry
from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError, UpstreamError
from toolbridge.core.json import Json
from toolbridge.dialects.common import objects_in
from toolbridge.dialects.translation import DIALECTS
from toolbridge.profiles.providers import settings_for
from toolbridge.upstreams.capabilities import ResolvedProfile, host_of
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


VIA_HEADER = "x-toolbridge-via"
"""Lists the bridges that a request has passed, so that each can tell when it is its own upstream."""

_ANTHROPIC_VERSION = "2023-06-01"
_BEARER = "authorization"
# How a JWT, such as Entra ID's, and an OAuth token of Anthropic's start.
_TOKENS = ("eyJ", "sk-ant-oat")
_KEY_VARIABLES = {"api.openai.com": "OPENAI", "api.anthropic.com": "ANTHROPIC"}
_OPENAI_ACCOUNTS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
# How the keys of each of these start.
_KEY_MAKERS = {"sk-ant-": "api.anthropic.com", "sk-proj-": "api.openai.com"}


class Provider:
    """A configured provider. It picks the API for a model, and the headers and key for a caller."""

    def __init__(self, name: str, entry: UpstreamEntry, transport: Transport, instance: str) -> None:
        self.entry = entry
        self.transport = transport
        self._host = host_of(entry.base_url)
        self._instance = instance
        self._key_header: str | None = settings_for(like=entry.like, host=self._host).get("key_header")
        self._configured_headers = {name.lower(): value for name, value in entry.headers.items()}
        if self._host == "api.openai.com" and entry.api_key:
            accounts = {
                header: os.environ[name] for header, name in _OPENAI_ACCOUNTS.items() if os.environ.get(name)
            }
            self._configured_headers = accounts | self._configured_headers
        self._api_for = lru_cache(maxsize=1024)(self._pick_api)
        self.api = self._api_for("", "")
        """The API of the routes that name no model."""
        self._models = ProviderModels(
            entry.base_url, self.api, name=name, like=entry.like, overrides=entry.profile
        )
        self.listing = self._models.listing

    async def upstream(self, model: str, door: str, caller: Caller, *, passes_credential: bool) -> Upstream:
        api = self._api_for(model, door)
        headers = self.headers(caller, api, passes_credential=passes_credential)
        # An upstream that is set to Responses may have nothing else.
        is_free = self.entry.api != "responses"
        return await self._models.upstream(model, api, lambda _: self.transport, headers, may_switch=is_free)

    def headers(self, caller: Caller, api: str, *, passes_credential: bool) -> dict[str, str]:
        entry, theirs = self.entry, caller.credentials.provider_headers
        is_clients = passes_credential and not entry.api_key
        key = (
            entry.api_key.get_secret_value()
            if entry.api_key
            else caller.credentials.provider_key
            if is_clients
            else None
        )
        if self._host in _KEY_VARIABLES and not entry.headers:
            self._check_key(key, is_clients)
        headers = {VIA_HEADER: f"{theirs.get(VIA_HEADER, '')} {self._instance}".lstrip()}
        if api == "messages":
            headers["anthropic-version"] = _ANTHROPIC_VERSION
        # A client's organisation, project or workspace goes only with its own key.
        vendor = "anthropic-" if api == "messages" else "openai-"
        wanted = vendor if is_clients else (f"{vendor}beta", f"{vendor}version")
        headers |= {name: value for name, value in theirs.items() if name.startswith(wanted)}
        if key:
            is_as_it_came = is_clients and "anthropic-version" in theirs
            name = self._header_for(key, api, is_bearer=is_as_it_came and caller.credentials.is_bearer)
            headers[name] = f"Bearer {key}" if name == _BEARER else key
        return headers | self._configured_headers

    def _header_for(self, key: str, api: str, *, is_bearer: bool) -> str:
        """A key goes in one header. Given two, Anthropic may take the key for a token and refuse it."""
        if is_bearer or key.startswith(_TOKENS):
            return _BEARER
        if api == "messages":
            return _BEARER if self._key_header == _BEARER else "x-api-key"
        return self._key_header or _BEARER

    def _pick_api(self, model: str, door: str) -> str:
        facts = {"host": self._host, "model": model, "door": door}
        return self.entry.api or str(settings_for(like=self.entry.like, **facts).get("api", "chat"))

    def _check_key(self, key: str | None, is_clients: bool) -> None:
        vendor = _KEY_VARIABLES[self._host]
        if not key:
            message = f"There is no provider key. Set {vendor}_API_KEY or {vendor}_BASE_URL, and restart."
            raise BridgeError(message, status=401, code="missing_api_key")
        maker = next((host for start, host in _KEY_MAKERS.items() if key.startswith(start)), self._host)
        if is_clients and maker != self._host:
            message = (
                f"This key is for {maker} and the upstream is {self._host}, so it was not passed on. "
                f"Set {_KEY_VARIABLES[maker]}_API_KEY or add an upstream, and restart."
            )
            raise BridgeError(message, status=401, code="invalid_api_key")
