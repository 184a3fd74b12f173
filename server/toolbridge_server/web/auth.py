"""Decides who gets in: Host, Origin, key or token, door, and how many at once."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge.config.model import Door, is_loopback
from toolbridge.core.artifacts import ROUTE as ARTIFACTS
from toolbridge.core.caller import Caller, Credentials, Identity, RequestOptions, read_show
from toolbridge.core.errors import BridgeError, RequestError
from toolbridge.core.patterns import matcher
from toolbridge.engine import Engine
from toolbridge.policy.rights import rights_of
from toolbridge.profiles import clients
from toolbridge.telemetry.spans import current_request
from toolbridge.upstreams import VIA_HEADER
from toolbridge_server.web.identities import Identities
from toolbridge_server.web.protected_resource import METADATA_PATHS, challenge
from toolbridge_server.web.responses import dialect_of, refuse

_PROBES = ("/healthz", "/readyz")
_ARTIFACT_PATH = re.compile(rf"{ARTIFACTS}[^/]+").fullmatch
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
# Other routes count a request themselves, once its body has said who the user is and whether it is refused.
_is_counted_here = re.compile(
    r"(GET|HEAD) /v1/(tools|models(/.*)?|responses/resp_[^/]+(/input_items)?)|DELETE /v1/responses/resp_[^/]+"
).fullmatch


class Guard:
    """Middleware that refuses a request, or identifies its sender and leaves a `Caller` in `scope["caller"]`."""

    def __init__(self, app: ASGIApp, engine: Engine, identities: Identities, *, is_exposed: bool) -> None:
        self._app = app
        self._engine = engine
        self._identities = identities
        self._instance = engine.upstreams.instance
        self._is_exposed = is_exposed
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES or _is_artifact(scope):
            await self._app(scope, receive, send)
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        if "anthropic-beta" in headers:
            # It may come once for each beta.
            headers["anthropic-beta"] = ",".join(Headers(scope=scope).getlist("anthropic-beta"))

        async def admit(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                self._check_source(headers)
            except BridgeError as error:
                await self._refusal(error, scope)(scope, receive, send)
                return
            self._in_flight += 1
            try:
                app = self._app
                try:
                    scope["caller"] = await self._identify(headers, scope["path"], scope["scheme"])
                    if request := current_request():
                        request.made_by(scope["caller"])
                    await self._authorise(scope["caller"], scope["method"], scope["path"])
                except BridgeError as error:
                    app = self._refusal(error, scope)
                await app(scope, receive, send)
            finally:
                self._in_flight -= 1

        origin = headers.get("origin")
        if origin is None or not matcher(self._engine.config.http.allowed_origins)(origin):
            await admit(scope, receive, send)
            return
        anything = ["*"]
        cors = CORSMiddleware(admit, [origin], anything, anything, expose_headers=anything)
        await cors(scope, receive, send)

    def _refusal(self, error: BridgeError, scope: Scope) -> ASGIApp:
        # Where an issuer vouches for names, a stranger must not be able to file anything under one.
        if "caller" not in scope and not self._engine.config.auth and (request := current_request()):
            request.claims_to_be(_as_typed(_user_header(Headers(scope=scope))))
        if error.status == 401:
            error.headers["www-authenticate"] = challenge(error, scope, self._engine.config)
        return refuse(error, dialect_of(scope))

    def _check_source(self, headers: Mapping[str, str]) -> None:
        settings = self._engine.config.http
        host, origin = headers.get("host", ""), headers.get("origin")
        # The Host check stops a web page that has rebound its name to loopback. Beyond loopback the key does that.
        if settings.allowed_hosts or not self._is_exposed:
            name, allows = _hostname(f"//{host}"), matcher(settings.allowed_hosts)
            is_public = settings.public_url and name == _hostname(settings.public_url)
            if not (is_loopback(name) or is_public or allows(name) or allows(host)):
                message = f"The Host {host[:200]!r} is not allowed; add it to http.allowed_hosts."
                raise BridgeError(message, status=421, code="host_not_allowed")
        if origin is not None and not (
            is_loopback(_hostname(origin))
            or origin.partition("://")[2] == host
            or f"{settings.public_url or ''}/".startswith(f"{origin}/")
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

    async def _identify(self, headers: Mapping[str, str], path: str, scheme: str) -> Caller:
        identities, needs_key = self._identities, self._engine.needs_key
        presented = [token for name in _KEY_HEADERS if (token := _token(headers.get(name, "")))]
        user = _as_typed(user_header := _user_header(headers))
        is_public = self._is_public(path)
        # The console's printed token is not for the issuer to judge.
        secrets = [*filter(identities.opens_bridge, presented)] if is_public else presented
        identity = await identities.identify(secrets, user)
        if needs_key and identity is None and not is_public:
            what = "A token of the issuer" if identities.issuer else "A valid bridge key"
            message = f"{what} is needed. Send it as `Authorization: Bearer {'TOKEN' if identities.issuer else 'KEY'}`."
            raise BridgeError(message, status=401, code="invalid_api_key")
        wanted = self._engine.forwarded_headers & headers.keys()
        forwarded = {name: headers[name] for name in wanted if not identities.is_in(_token(headers[name]))}
        if not all(value.isascii() for value in (*presented, *forwarded.values())):
            raise RequestError(None, "A credential header must be ASCII text.")
        credentials = Credentials(
            provider_key=None if needs_key else next(iter(presented), None),
            is_bearer="x-api-key" not in headers,
            provider_headers=_provider_headers(headers),
            forwarded=forwarded,
        )
        identity = identity or Identity(user=None if needs_key else user)
        return Caller(identity, credentials, _read_options(headers, scheme), user_header=user_header)

    def _is_public(self, path: str) -> bool:
        """The console's files are, and its data asks for an admin or the printed token by itself."""
        config = self._engine.config
        if path.startswith("/oauth/"):
            # A browser brings no key to a sign-in, whose link says who it is.
            return True
        is_console = path == "/" or path.startswith("/console/")
        return (config.needs_key and is_console) or (config.auth is not None and path in METADATA_PATHS)

    async def _authorise(self, caller: Caller, method: str, path: str) -> None:
        rights = rights_of(caller.identity, self._engine.config)
        if not rights:
            message = "The token's user is in none of the bridge's `groups`. Ask its operator for access."
            raise BridgeError(message, status=403, code="no_group")
        if door := _door_of(path):
            rights.require_door(door)
            if _is_counted_here(f"{method} {path}"):
                await self._engine.toolbox(caller).allowance.take_request()


def _user_header(headers: Mapping[str, str]) -> str | None:
    return headers.get("x-toolbridge-user") or clients.user_in(headers)


def _as_typed(header: str | None) -> str | None:
    """Headers are read as Latin-1, in which browsers and `requests` send "José". Most other clients send UTF-8."""
    try:
        return header and header.encode("latin-1").decode()
    except UnicodeDecodeError:
        return header


def _read_options(headers: Mapping[str, str], scheme: str) -> RequestOptions:
    is_background = clients.has_background_header(headers)
    conversation = headers.get("x-toolbridge-conversation") or clients.conversation_in(headers)
    retries = headers.get("x-stainless-retry-count", "")
    return RequestOptions(
        conversation=None if is_background else conversation,
        tools="none" if is_background else headers.get("x-toolbridge-tools") or None,
        idempotency_key=headers.get("idempotency-key") or None,
        retry_count=int(retries[:6]) if retries.isdecimal() else None,
        show=read_show(show) if (show := headers.get("x-toolbridge-show")) else None,
        is_chat_ui=clients.is_chat_ui(headers),
        address=f"{scheme}://{host}" if (host := headers.get("host")) else "",
    )


def _is_artifact(scope: Scope) -> bool:
    """A browser fetches one with no key. Its id is all that it needs, and nothing else is served at such a path."""
    return bool(_ARTIFACT_PATH(scope["path"])) and scope["method"] in ("GET", "HEAD")


def _door_of(path: str) -> Door | None:
    if path in ("/mcp", "/mcp/"):
        return "mcp"
    if path == "/v1/tools" or path.startswith("/v1/tools/"):
        return "tools"
    return "chat" if path.startswith("/v1/") else None


def _provider_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _PROVIDER_HEADERS if name in headers and headers[name].isascii()}


def _token(value: str) -> str:
    scheme, _, token = value.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else value.strip()


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
