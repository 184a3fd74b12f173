"""The configured upstreams: which one serves a model, and with whose credential."""

import asyncio
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from toolbridge.caller import Caller
from toolbridge.config import Config, UpstreamEntry
from toolbridge.errors import BridgeError, UpstreamError
from toolbridge.policy import matcher
from toolbridge.transports.direct import DirectTransport, open_session
from toolbridge.upstream import Upstream
from toolbridge.wire import Json

VIA_HEADER = "x-toolbridge-via"


class Upstreams:
    def __init__(self) -> None:
        self.instance = secrets.token_hex(8)
        """Sent with each request, so that a door can tell when the bridge is its own upstream."""
        self._session = open_session()
        self._transports: dict[str, tuple[UpstreamEntry, DirectTransport]] = {}

    def for_model(self, model: str, config: Config, caller: Caller) -> Upstream:
        for name, entry in config.upstreams.items():
            if matcher(entry.models)(model):
                return self._upstream(name, config, caller)
        message = f"No upstream serves the model {model[:200]!r}; add it to `models` of one in the config."
        raise BridgeError(message, status=404, code="model_not_found", param="model")

    async def models(self, config: Config, caller: Caller) -> Json:
        """Each upstream's list, cut to the models that are routed to it. One that is down is left out."""

        async def ask(name: str) -> Json | BridgeError:
            try:
                return await self._upstream(name, config, caller).get("/models")
            except BridgeError as error:
                return error

        answers = dict(zip(config.upstreams, await asyncio.gather(*map(ask, config.upstreams)), strict=True))
        lists = {name: answer for name, answer in answers.items() if isinstance(answer, dict)}
        if not lists:
            raise next(answer for answer in answers.values() if isinstance(answer, BridgeError))
        models = [
            model for name, listed in lists.items() for model in _routed_to(name, listed, config.upstreams)
        ]
        return (next(iter(lists.values())) if len(answers) == 1 else {}) | {"object": "list", "data": models}

    async def aclose(self) -> None:
        await self._session.close()

    def _upstream(self, name: str, config: Config, caller: Caller) -> Upstream:
        entry = config.upstreams[name]
        headers = {VIA_HEADER: self.instance}
        key = entry.api_key.get_secret_value() if entry.api_key else None
        if not key and len(config.upstreams) == 1 and not config.keys:
            key = caller.credential
        is_openai = urlsplit(entry.base_url).hostname == "api.openai.com"
        if not key and is_openai and not entry.headers:
            message = "There is no provider key. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a local model, and restart."
            raise BridgeError(message, status=401, code="missing_api_key")
        if key:
            headers["authorization"] = f"Bearer {key}"
        headers |= {header.lower(): value for header, value in entry.headers.items()}
        return Upstream(self._transport(name, entry), entry.base_url.rstrip("/"), headers=headers)

    def _transport(self, name: str, entry: UpstreamEntry) -> DirectTransport:
        if name not in self._transports or self._transports[name][0] is not entry:
            transport = DirectTransport(
                self._session, entry.base_url, max_retries=entry.max_retries, timeout_s=entry.timeout_s
            )
            self._transports[name] = entry, transport
        return self._transports[name][1]


def _routed_to(name: str, listed: Json, entries: Mapping[str, UpstreamEntry]) -> list[Json]:
    models = listed.get("data")
    if not isinstance(models, list):
        raise UpstreamError("The upstream's list of models holds no `data`.")

    def route(model: Json) -> str | None:
        return next(
            (other for other, entry in entries.items() if matcher(entry.models)(str(model.get("id")))), None
        )

    return [model for model in models if isinstance(model, dict) and route(model) == name]
