"""Signs a person in to the console at the issuer of `auth`, by the authorization code flow with PKCE.

The page keeps what it needs between the steps, so each step may reach another replica.
"""

import base64
import hashlib
import secrets
from typing import TYPE_CHECKING
from urllib.parse import quote

import httpx2
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, loads, object_at
from toolbridge.engine import Engine
from toolbridge_server.web.identities import Identities
from toolbridge_server.web.protected_resource import public_url
from toolbridge_server.web.responses import json_response, read_fields

if TYPE_CHECKING:
    from toolbridge_server.web.issuer import Issuer

_MAX_BODY_MB = 0.1
_PRIVATE = {"cache-control": "no-store"}


class GrantBody(BaseModel):
    """The code that the issuer sent the page back with, or the refresh token of an earlier answer."""

    code: str = ""
    verifier: str = ""
    refresh_token: str = ""


class SignIn:
    """The two public routes of the flow. They give no rights: the token that comes of them is checked like any."""

    def __init__(self, engine: Engine, identities: Identities) -> None:
        self._engine = engine
        self._identities = identities

    async def begin(self, request: Request) -> Response:
        """Where to send the browser, and the secrets that the page keeps until it is back."""
        issuer = self._issuer()
        state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": issuer.settings.client_id,
            "redirect_uri": self._redirect_uri(request),
            "scope": " ".join(dict.fromkeys(("openid", *issuer.settings.scopes))),
            "state": state,
            "nonce": secrets.token_urlsafe(24),
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        url = httpx2.URL(await issuer.endpoint("authorization_endpoint")).copy_merge_params(query)
        return json_response({"url": str(url), "state": state, "verifier": verifier}, headers=_PRIVATE)

    async def redeem(self, request: Request) -> Response:
        """Trade a grant for a token. The page could not: it may not talk to other origins, or know the secret."""
        issuer, grant = self._issuer(), await read_fields(request, GrantBody, _MAX_BODY_MB)
        form = {"grant_type": "refresh_token", "refresh_token": grant.refresh_token}
        if not grant.refresh_token:
            form = {
                "grant_type": "authorization_code",
                "code": grant.code,
                "code_verifier": grant.verifier,
                "redirect_uri": self._redirect_uri(request),
            }
        answer = await _ask_for_tokens(issuer, form)
        # At some issuers an access token is opaque or for their own API, and only the ID token is for the bridge.
        tokens = [str(answer.get(kind, "")) for kind in ("access_token", "id_token")]
        token = next(filter(issuer.is_for_us, tokens), tokens[0])
        await issuer.verify(token)
        return json_response({"token": token, "refresh_token": answer.get("refresh_token")}, headers=_PRIVATE)

    def _issuer(self) -> "Issuer":
        issuer = self._identities.issuer
        if issuer is None or issuer.settings.client_id is None:
            raise HTTPException(404)
        return issuer

    def _redirect_uri(self, request: Request) -> str:
        return f"{public_url(request.scope, self._engine.config)}/"


async def _ask_for_tokens(issuer: "Issuer", form: Json) -> Json:
    client_id, secret = issuer.settings.client_id or "", issuer.settings.client_secret
    basic = (quote(client_id, safe=""), quote(secret.get_secret_value(), safe="")) if secret else None
    try:
        async with httpx2.AsyncClient(auth=basic) as http:
            url = await issuer.endpoint("token_endpoint")
            response = await http.post(url, data=form | {"client_id": client_id})
        answer = object_at(loads(response.content or b"{}"))
    except (httpx2.HTTPError, ValueError):
        raise BridgeError(
            "The issuer gave no usable answer.", status=502, code="issuer_unavailable"
        ) from None
    if "access_token" not in answer:
        cause = answer.get("error_description") or answer.get("error") or f"status {response.status_code}"
        raise BridgeError(
            f"The issuer refused the sign-in: {str(cause)[:200]}", status=400, code="sign_in_refused"
        )
    return answer
