"""One entry of `upstreams` at work: its connections, its credentials and its list of models."""

import asyncio
import os
import time
from functools import lru_cache

import aiohttp
import anyio

from toolbridge.caller import Caller
from toolbridge.config import UpstreamEntry
from toolbridge.dialects.common import objects_in
from toolbridge.dialects.translation import DIALECTS
from toolbridge.errors import BridgeError, UpstreamError
from toolbridge.profiles.providers import settings_for
from toolbridge.transports.direct import DirectTransport
from toolbridge.upstreams.knowledge import Knowledge, host_of
from toolbridge.upstreams.upstream import Upstream, fetch
from toolbridge.wire import Json

VIA_HEADER = "x-toolbridge-via"
"""Lists the bridges that a request has passed, so that each can tell when it is its own upstream."""

_LISTING_LIFE_S = 300
# The first request waits this long for the list. A refusal of tools tells the same, only later.
_LISTING_WAIT_S = 3
_ANTHROPIC_VERSION = "2023-06-01"
_KEY_VARIABLES = {"api.openai.com": "OPENAI", "api.anthropic.com": "ANTHROPIC"}
_OPENAI_ACCOUNTS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
# How the keys of each of these start.
_KEY_MAKERS = {"sk-ant-": "api.anthropic.com", "sk-proj-": "api.openai.com"}


class Provider:
    def __init__(
        self, name: str, entry: UpstreamEntry, session: aiohttp.ClientSession, instance: str
    ) -> None:
        self.entry = entry
        self.transport = DirectTransport(
            session, entry.base_url, max_retries=entry.max_retries, timeout_s=entry.timeout_s
        )
        self._name = name
        self._host = host_of(entry.base_url)
        self._instance = instance
        self._configured_headers = {name.lower(): value for name, value in entry.headers.items()}
        if self._host == "api.openai.com" and entry.api_key:
            accounts = {
                header: os.environ[name] for header, name in _OPENAI_ACCOUNTS.items() if os.environ.get(name)
            }
            self._configured_headers = accounts | self._configured_headers
        self._api_for = lru_cache(maxsize=1024)(self._pick_api)
        self.api = self._api_for("", "")
        """The API of the routes that name no model."""
        self._knowledge = lru_cache(maxsize=1024)(self._first_knowledge)
        self._listed: dict[str, Json] = {}
        self._listing: asyncio.Task[bool] | None = None
        self._stale_at = 0.0

    async def upstream(self, model: str, door: str, caller: Caller, *, passes_credential: bool) -> Upstream:
        api = self._api_for(model, door)
        known = self._knowledge(model, api)
        headers = self.headers(caller, api, passes_credential=passes_credential)
        if known.profile.lists_capabilities:
            await self._look_up(model, known, headers)
        return Upstream(self.transport, DIALECTS[api], known, headers)

    def headers(self, caller: Caller, api: str, *, passes_credential: bool) -> dict[str, str]:
        entry, theirs = self.entry, caller.provider_headers
        is_clients = passes_credential and not entry.api_key
        key = entry.api_key.get_secret_value() if entry.api_key else caller.credential if is_clients else None
        if self._host in _KEY_VARIABLES and not entry.headers:
            self._check_key(key, is_clients)
        headers = {VIA_HEADER: f"{theirs.get(VIA_HEADER, '')} {self._instance}".lstrip()}
        if api == "messages":
            headers["anthropic-version"] = _ANTHROPIC_VERSION
        # A client's organisation, project or workspace goes only with its own key.
        vendor = "anthropic-" if api == "messages" else "openai-"
        wanted = vendor if is_clients else (f"{vendor}beta", f"{vendor}version")
        headers |= {name: value for name, value in theirs.items() if name.startswith(wanted)}
        # Anthropic reads a key in either header, and each server that imitates it in only one.
        is_as_it_came = api == "messages" and is_clients and "anthropic-version" in theirs
        if key and api == "messages" and not (is_as_it_came and caller.is_bearer):
            headers["x-api-key"] = key
        if key and not (is_as_it_came and not caller.is_bearer):
            headers["authorization"] = f"Bearer {key}"
        return headers | self._configured_headers

    async def models(self, headers: dict[str, str]) -> Json:
        # Anthropic gives twenty a page unless asked for more.
        listing = await fetch(
            self.transport, "/models?limit=1000" if self.api == "messages" else "/models", headers
        )
        if not isinstance(listing.get("data"), list):
            raise UpstreamError("The upstream's list of models holds no `data`.")
        self._listed = {str(model.get("id")): model for model in objects_in(listing["data"])}
        return listing

    def close(self) -> None:
        if self._listing:
            self._listing.cancel()

    async def _look_up(self, model: str, known: Knowledge, headers: dict[str, str]) -> None:
        """A model's first requests wait for the list. Later ones go by the old list while a new one is fetched."""
        is_missing = not known.was_looked_up and model not in self._listed
        if (is_missing or time.monotonic() > self._stale_at) and (not self._listing or self._listing.done()):
            self._stale_at = time.monotonic() + _LISTING_LIFE_S
            self._listing = asyncio.create_task(self._refresh(headers))
        if is_missing and self._listing:
            await asyncio.wait([self._listing])
            known.was_looked_up = self._listing.cancelled() or self._listing.result()
        known.take_listing(self._listed.get(model, {}))

    async def _refresh(self, headers: dict[str, str]) -> bool:
        """Says whether that settles the matter. A server that is still starting has to be asked again."""
        try:
            with anyio.move_on_after(_LISTING_WAIT_S):
                await self.models(headers)
        except UpstreamError as error:
            return not (error.is_transient or error.status == 503)
        return True

    def _first_knowledge(self, model: str, api: str) -> Knowledge:
        entry = self.entry
        return Knowledge(
            entry.base_url, model, api, name=self._name, like=entry.like, overrides=entry.profile
        )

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
