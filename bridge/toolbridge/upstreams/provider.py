"""One entry of `upstreams` at work: the API for each model, and the headers and key for each caller."""

import os
from functools import lru_cache

from toolbridge.config import UpstreamEntry
from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.profiles.providers import settings_for
from toolbridge.upstreams.capabilities import host_of
from toolbridge.upstreams.models import ProviderModels
from toolbridge.upstreams.transports import Transport
from toolbridge.upstreams.upstream import Upstream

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
