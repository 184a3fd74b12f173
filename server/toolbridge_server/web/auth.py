"""Decides who gets in: Host, Origin, key, and how many at once."""

import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge.config import Config
from toolbridge.core.caller import Caller, Credentials, Identity, RequestOptions
from toolbridge.core.errors import BridgeError, RequestError
from toolbridge.core.patterns import matcher
from toolbridge.engine import Engine
from toolbridge.profiles import clients
from toolbridge.upstreams import VIA_HEADER
from toolbridge_server.web.responses import dialect_of, error_response

_PROBES = ("/healthz", "/readyz")
_PROVIDER_HEADERS = (
    "anthropic-version",
    "anthropic-beta",
    "anthropic-workspace-id",
    "anthropic-user-profile-id",
    "openai-beta",
    "openai-organization",
    "openai-project",
    VIA_HEADER,
)
# Their values outlive the request, as the keys of caches and in the console.
_OWN_HEADERS = ("x-toolbridge-tools", "x-toolbridge-user", "x-toolbridge-conversation")
_LONGEST_HEADER = 16_384
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class Guard:
    """Middleware that refuses a request, or identifies its sender and leaves a `Caller` in `scope["caller"]`."""

    def __init__(self, app: ASGIApp, engine: Engine, instance: str, *, is_exposed: bool) -> None:
        self._app = app
        self._engine = engine
        self._instance = instance
        self._is_exposed = is_exposed
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await self._app(scope, receive, send)
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        if "anthropic-beta" in headers:
            # It may come once for each beta.
            headers["anthropic-beta"] = ",".join(Headers(scope=scope).getlist("anthropic-beta"))

        async def admit(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                self._check_source(headers)
                scope["caller"] = self._identify(headers, scope["path"])
            except BridgeError as error:
                await error_response(error, dialect_of(scope))(scope, receive, send)
                return
            self._in_flight += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._in_flight -= 1

        origin = headers.get("origin")
        if origin is None or not matcher(self._engine.config.http.allowed_origins)(origin):
            await admit(scope, receive, send)
            return
        anything = ["*"]
        cors = CORSMiddleware(admit, [origin], anything, anything, expose_headers=anything)
        await cors(scope, receive, send)

    def _check_source(self, headers: Mapping[str, str]) -> None:
        settings = self._engine.config.http
        host, origin = headers.get("host", ""), headers.get("origin")
        # The Host check stops a web page that has rebound its name to loopback. Beyond loopback the key does that.
        if settings.allowed_hosts or not self._is_exposed:
            name, allows = _hostname(f"//{host}"), matcher(settings.allowed_hosts)
            if not (is_loopback(name) or allows(name) or allows(host)):
                message = f"The Host {host[:200]!r} is not allowed; add it to http.allowed_hosts."
                raise BridgeError(message, status=421, code="host_not_allowed")
        if origin is not None and not (
            is_loopback(_hostname(origin))
            or origin.partition("://")[2] == host
            or matcher(settings.allowed_origins)(origin)
        ):
            message = f"The Origin {origin[:200]!r} is not allowed; add it to http.allowed_origins."
            raise BridgeError(message, status=403, code="origin_not_allowed")
        for name in _OWN_HEADERS:
            if len(headers.get(name, "")) > _LONGEST_HEADER:
                raise BridgeError(f"The header {name} has over {_LONGEST_HEADER:,} characters.", status=431)
        if self._instance in headers.get(VIA_HEADER, ""):
            raise RequestError(
                None, "The bridge's upstream is the bridge itself. Point it at a model provider."
            )
        if self._in_flight >= settings.max_requests:
            message = (
                f"The bridge is serving its limit of {settings.max_requests} requests (http.max_requests)."
            )
            raise BridgeError(message, status=429, code="too_many_requests", headers={"retry-after": "1"})

    def _identify(self, headers: Mapping[str, str], path: str) -> Caller:
        config = self._engine.config
        presented = [_token(headers[name]) for name in _KEY_HEADERS if name in headers]
        key = next(filter(None, (_key_named(token, config) for token in presented)), None)
        # The console's files are public, and its data asks for an admin key or the printed token by itself.
        is_console = bool(config.keys) and (path == "/" or path.startswith("/console/"))
        if self._engine.needs_key and key is None and not is_console:
            message = "A valid bridge key is needed. Send it as `Authorization: Bearer KEY`."
            raise BridgeError(
                message, status=401, code="invalid_api_key", headers={"www-authenticate": "Bearer"}
            )
        wanted = self._engine.forwarded_headers & headers.keys()
        forwarded = {name: headers[name] for name in wanted if not _key_named(_token(headers[name]), config)}
        if not all(value.isascii() for value in (*presented, *forwarded.values())):
            raise RequestError(None, "A credential header must be ASCII text.")
        is_background = clients.has_background_header(headers)
        conversation = headers.get("x-toolbridge-conversation") or clients.conversation_in(headers)
        retries = headers.get("x-stainless-retry-count", "")
        credentials = Credentials(
            provider_key=None if config.keys else next(filter(None, presented), None),
            is_bearer="x-api-key" not in headers,
            provider_headers=_provider_headers(headers),
            forwarded=forwarded,
        )
        options = RequestOptions(
            conversation=None if is_background else conversation,
            tools="none" if is_background else headers.get("x-toolbridge-tools") or None,
            idempotency_key=headers.get("idempotency-key") or None,
            retry_count=int(retries[:6]) if retries.isdecimal() else None,
        )
        user = headers.get("x-toolbridge-user") or clients.user_in(headers)
        return Caller(Identity(key, user), credentials, options)


async def wait_until_revoked(engine: Engine, caller: Caller) -> None:
    """Returns once a reload has removed or replaced the key that let `caller` in, or has begun to ask for one."""

    def admission() -> object:
        entry = engine.config.keys.get(caller.identity.key or "")
        return entry.key if entry else not engine.needs_key

    admitted = admission()
    while admitted and admission() == admitted:
        await engine.toolbox(caller).next_change()


def _provider_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _PROVIDER_HEADERS if name in headers and headers[name].isascii()}


def _token(value: str) -> str:
    scheme, _, token = value.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else value.strip()


def _key_named(token: str, config: Config) -> str | None:
    for name, entry in config.keys.items():
        if hmac.compare_digest(token.encode(), entry.key.get_secret_value().encode()):
            return name
    return None


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
