"""The configured upstreams: which one serves a model, and with whose credential."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING
from urllib.parse import quote

import anyio

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.core.patterns import matcher
from toolbridge.dialects.common import objects_in
from toolbridge.policy.rights import rights_of
from toolbridge.profiles.providers import settings_for
from toolbridge.upstreams.capabilities import host_of
from toolbridge.upstreams.errors import without_keys
from toolbridge.upstreams.models import ProviderModels, bare_id
from toolbridge.upstreams.provider import Provider
from toolbridge.upstreams.transports import Answer, timed_out
from toolbridge.upstreams.upstream import Upstream, fetch

if TYPE_CHECKING:
    import aiohttp
    import openai

# Chat UIs give up on a list of models after ten seconds, and one silent upstream must not cost them all the others.
_LIST_WAIT_S = 5


class Router:
    """Finds the `Upstream` for a model. It opens no session, and imports no HTTP library, until it needs one."""

    def __init__(self) -> None:
        self.instance = secrets.token_hex(8)
        self._session: aiohttp.ClientSession | None = None
        self._providers: dict[str, Provider] = {}
        self._clients_models: dict[str, ProviderModels] = {}
        """For programs' own clients, by base URL."""

    async def for_model(self, model: str, config: Config, caller: Caller, door: str = "chat") -> Upstream:
        provider = self._provider(_serving(model, config), config)
        return await provider.upstream(model, door, caller, passes_credential=_passes_credential(config))

    async def for_client(
        self, client: "openai.AsyncOpenAI", model: str, headers: Mapping[str, str]
    ) -> Upstream:
        """`model` as a program's own client reaches it, whatever the config's `upstreams` say."""
        from toolbridge.upstreams.transports.sdk import SdkTransport

        base_url = str(client.base_url)
        if base_url not in self._clients_models:
            self._clients_models[base_url] = ProviderModels(base_url)
        api = _api_for_client(base_url, model)
        transport_for = partial(SdkTransport.for_model, client, model)
        models = self._clients_models[base_url]
        return await models.upstream(
            model, api, transport_for, headers, listed=not SdkTransport(client).is_azure
        )

    async def models(self, config: Config, caller: Caller) -> Json:
        """Each upstream's list, cut to the caller's models that are routed to it. One that is down is left out."""
        rights = rights_of(caller.identity, config)

        async def ask(name: str) -> Json | BridgeError:
            provider = self._provider(name, config)
            try:
                with anyio.move_on_after(_LIST_WAIT_S if len(config.upstreams) > 1 else None):
                    return await provider.listing.fetch(
                        provider.transport, _headers(provider, config, caller)
                    )
            except BridgeError as error:
                return error
            return timed_out()

        answers = dict(zip(config.upstreams, await asyncio.gather(*map(ask, config.upstreams)), strict=True))
        lists = {name: answer for name, answer in answers.items() if isinstance(answer, dict)}
        if not lists:
            raise next(answer for answer in answers.values() if isinstance(answer, BridgeError))
        models = [
            model | {"id": routed}
            for name, listed in lists.items()
            for model in objects_in(listed["data"])
            if (routed := _id_that_reaches(name, str(model.get("id")), config)) and rights.has_model(routed)
        ]
        # The rest of a provider's answer may name its first and last models.
        is_whole = len(answers) == 1 and rights.has_every_model
        return (next(iter(lists.values())) if is_whole else {}) | {"object": "list", "data": models}

    async def model(self, model: str, config: Config, caller: Caller) -> Json:
        """Its entry in the list. An alias is not listed, but its provider may know what it stands for."""
        rights_of(caller.identity, config).require_model(model)
        for listed in (await self.models(config, caller))["data"]:
            if listed.get("id") == model:
                return dict(listed)
        provider = self._provider(_serving(model, config), config)
        with suppress(BridgeError):
            path = f"/models/{quote(model, safe='')}"
            if "id" in (found := await fetch(provider.transport, path, _headers(provider, config, caller))):
                return found
        raise BridgeError(f"No upstream lists the model {model[:200]!r}.", status=404, code="model_not_found")

    @asynccontextmanager
    async def relay(
        self,
        method: str,
        path: str,
        content: bytes,
        headers: dict[str, str],
        *,
        model: str | None,
        config: Config,
        caller: Caller,
    ) -> AsyncIterator[Answer]:
        """Send a request as it is: to the upstream of its model, or else to the first of its client's kind."""
        is_anthropic = "anthropic-version" in caller.credentials.provider_headers
        alike = (n for n in config.upstreams if (self._provider(n, config).api == "messages") == is_anthropic)
        name = (model and route(model, config)) or next(alike, next(iter(config.upstreams)))
        provider = self._provider(name, config)
        own = _headers(provider, config, caller)
        async with provider.transport.request(method, path, content or None, headers | own) as answer:

            async def masked() -> AsyncIterator[bytes]:
                yield without_keys(await answer.read(), own)

            yield answer if answer.status < 400 else answer._replace(chunks=masked)

    async def aclose(self) -> None:
        for provider in self._providers.values():
            provider.listing.close()
        for models in self._clients_models.values():
            models.listing.close()
        if self._session:
            await self._session.close()

    def _provider(self, name: str, config: Config) -> Provider:
        entry, provider = config.upstreams[name], self._providers.get(name)
        if provider is None or provider.entry is not entry:
            from toolbridge.upstreams.transports.direct import DirectTransport, open_session

            self._session = self._session or open_session()
            transport = DirectTransport(
                self._session,
                entry.base_url,
                max_retries=entry.max_retries,
                timeout_s=entry.timeout_s,
                secrets=entry.secrets,
            )
            provider = self._providers[name] = Provider(name, entry, transport, self.instance)
        return provider


@lru_cache(maxsize=256)
def _api_for_client(base_url: str, model: str) -> str:
    # An `openai` client stays with OpenAI's two APIs, which Anthropic's own URL imitates too.
    wanted = settings_for(host=host_of(base_url), model=model).get("api")
    return "responses" if wanted == "responses" else "chat"


def _passes_credential(config: Config) -> bool:
    return len(config.upstreams) == 1 and not config.needs_key


def _headers(provider: Provider, config: Config, caller: Caller) -> dict[str, str]:
    """For the routes that are in no particular API."""
    return provider.headers(caller, provider.api, passes_credential=_passes_credential(config))


def route(model: str, config: Config) -> str | None:
    """The name of the upstream that serves `model`."""
    return next((name for name, entry in config.upstreams.items() if matcher(entry.models)(model)), None)


def _id_that_reaches(upstream: str, listed: str, config: Config) -> str | None:
    return next((model for model in (listed, bare_id(listed)) if route(model, config) == upstream), None)


def _serving(model: str, config: Config) -> str:
    if (name := route(model, config)) is None:
        message = f"No upstream serves the model {model[:200]!r}; add it to `models` of one in the config."
        raise BridgeError(message, status=404, code="model_not_found", param="model")
    return name
