"""The console at `/`: its routes, and who may use them.

The page is in `static`, and the handlers of `/console/api` are in `activity`, `tools`, `changes` and `monitoring`.
`sign_in` takes a person through the issuer's sign-in.
"""

import hmac
import secrets
from functools import cache, partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from toolbridge.core.caller import Caller, Identity
from toolbridge.core.errors import BridgeError
from toolbridge.engine import Engine
from toolbridge.policy.rights import rights_of
from toolbridge.store import StoreError
from toolbridge.telemetry.timeline import Timeline
from toolbridge_server.console import activity, changes, monitoring, tools
from toolbridge_server.console.sign_in import SignIn
from toolbridge_server.web.identities import Identities

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_HEADERS = {
    # Trusted Types with no policy: the browser refuses to make markup out of any string.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class Console:
    """The web console: its public files, and an API that needs an admin, or the token printed at start."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._token = secrets.token_urlsafe(24)
        self._saves = monitoring.ConfigSaves()
        self._timeline = Timeline()
        engine.telemetry.watch(self._timeline)

    def link(self, url: str) -> str:
        """The address that opens the console. The token is in the fragment, which browsers never send."""
        return f"{url}/" if self._has_admin else f"{url}/#token={self._token}"

    def config_saved(self, problem: str | None) -> None:
        self._saves.note(problem)

    def routes(self, identities: Identities) -> list[Route]:
        api = (
            ("GET", "activity", partial(activity.read_activity, self._timeline)),
            ("GET", "usage", activity.read_usage),
            ("GET", "servers", partial(monitoring.list_servers, self._saves)),
            ("POST", "servers/restart", monitoring.restart_server),
            ("GET", "tools", tools.search_tools),
            ("GET", "tool", tools.read_tool),
            ("POST", "call", tools.call_tool),
            ("GET", "changes", changes.list_changes),
            ("GET", "changes/count", changes.count_changes),
            ("POST", "changes/accept", changes.accept_changes),
            ("GET", "held", tools.list_held_calls),
            ("POST", "held/decide", tools.decide_held_call),
        )
        admins_only = [Middleware(self._for_admins)]
        sign_in = SignIn(self._engine, identities)
        return [
            Route("/", _static_file),
            Route("/console/sign-in", sign_in.begin, methods=["POST"]),
            Route("/console/sign-in/token", sign_in.redeem, methods=["POST"]),
            Route("/console/static/{name}", _static_file),
            *(
                Route(
                    f"/console/api/{path}",
                    partial(handler, self._engine),
                    methods=[method],
                    middleware=admins_only,
                )
                for method, path, handler in api
            ),
        ]

    @property
    def _has_admin(self) -> bool:
        config = self._engine.config
        return any(entry.admin for entry in (*config.keys.values(), *config.groups.values()))

    def _for_admins(self, app: ASGIApp) -> ASGIApp:
        """Stands before each route of the API, and also answers for all of them when the store is down."""

        async def admit(scope: Scope, receive: Receive, send: Send) -> None:
            # A new `Caller`, or the token could be taken for a credential to forward to a server.
            scope["caller"] = Caller(self._admin(Request(scope)))
            try:
                await app(scope, receive, send)
            except StoreError:
                raise BridgeError("The bridge's store is down.", status=503, code="store_down") from None

        return admit

    def _admin(self, request: Request) -> Identity:
        """The admin whose key or token the request has. The printed token is that of the bridge's own user."""
        identity: Identity = request.scope["caller"].identity
        is_known = identity.key is not None or identity.issuer is not None
        if is_known and rights_of(identity, self._engine.config).is_admin:
            return identity if identity.issuer else Identity(identity.key)
        presented = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not self._has_admin and hmac.compare_digest(presented.encode(), self._token.encode()):
            return Identity()
        if is_known:
            message = (
                f'{identity.user} is in no group with "admin": true, which the console needs.'
                if identity.issuer
                else f'The key {identity.key} does not open the console. Use one with "admin": true.'
            )
            raise BridgeError(message, status=403, code="not_admin")
        code, need = self._way_in()
        message = f"The console needs {need}."
        raise BridgeError(message, status=401, code=code, headers={"www-authenticate": "Bearer"})

    def _way_in(self) -> tuple[str, str]:
        """The code by which the page knows what to ask for, and the same in words."""
        config = self._engine.config
        if not self._has_admin:
            return "token_needed", "the token in the link that `toolbridge serve` printed"
        if config.auth is None or not any(group.admin for group in config.groups.values()):
            return "admin_key_needed", "an admin key"
        return "sign_in_needed" if config.auth.client_id else "admin_token_needed", "an admin's token or key"


async def _static_file(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in _static_files():
        raise HTTPException(404)
    return Response(_static_files()[name], headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[Path(name).suffix])


@cache
def _static_files() -> dict[str, bytes]:
    files = Path(__file__).with_name("static").iterdir()
    return {file.name: file.read_bytes() for file in files if file.suffix in _MEDIA_TYPES}
