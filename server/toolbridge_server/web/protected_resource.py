"""Tells a client that has no token where to get one (RFC 9728), so that IDEs sign their users in by themselves."""

from urllib.parse import quote

from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Scope

from toolbridge.config import Config
from toolbridge.core.errors import BridgeError
from toolbridge.engine import Engine
from toolbridge_server.web.responses import json_response

_METADATA = "/.well-known/oauth-protected-resource"
METADATA_PATHS = (f"{_METADATA}/mcp", _METADATA)
_SAFE_IN_QUOTES = " !#$%&'()*+,/:;=?@[]"


def metadata_routes(engine: Engine) -> list[Route]:
    async def metadata(request: Request) -> Response:
        auth = engine.config.auth
        if auth is None:
            raise HTTPException(404)
        document = {
            "resource": public_url(request.scope, engine.config)
            + request.scope["path"].removeprefix(_METADATA),
            "resource_name": "toolbridge",
            "authorization_servers": [auth.issuer],
            "bearer_methods_supported": ["header"],
        }
        return json_response(document | ({"scopes_supported": auth.scopes} if auth.scopes else {}))

    return [Route(path, metadata) for path in METADATA_PATHS]


def challenge(error: BridgeError, scope: Scope, config: Config) -> str:
    """The `WWW-Authenticate` header of a 401."""
    if config.auth is None:
        return "Bearer"
    is_invalid = error.code == "invalid_token"
    path = METADATA_PATHS[0] if scope["path"].startswith("/mcp") else _METADATA
    parameters = {
        "error": is_invalid and "invalid_token",
        "error_description": is_invalid and error.message,
        "resource_metadata": public_url(scope, config) + path,
        "scope": " ".join(config.auth.scopes),
    }
    return "Bearer " + ", ".join(
        f'{name}="{quote(value, safe=_SAFE_IN_QUOTES)}"' for name, value in parameters.items() if value
    )


def public_url(scope: Scope, config: Config) -> str:
    """The address at which the sender of a request reaches the bridge."""
    return config.http.public_url or str(URL(scope=scope).replace(path="", query=""))
