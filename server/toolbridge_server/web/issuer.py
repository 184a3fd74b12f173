"""The OpenID Connect provider of `auth`: what it publishes, and the check of its tokens against that."""

import asyncio
import logging
import math
import time
from collections import deque
from contextlib import suppress
from typing import Any

import httpx2
import jwt
from cachetools import LRUCache

from toolbridge.config.model import AuthSettings, check_secure_url
from toolbridge.core.caller import Identity
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, dig, loads

log = logging.getLogger(__name__)

# None with a shared secret: a published key taken for one would let anybody sign.
_ALGORITHMS = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA")
# An issuer's clock may be ahead, and a new token must work at once. A token's end gets no such grace.
_CLOCK_AHEAD_S = 60
_LONGEST_TOKEN = 32_768
_REMEMBERED_TOKENS = 4096

_TIMEOUT_S = 5
# After this the keys are fetched again, so that one that was withdrawn stops working.
_KEYS_FRESH_S = 300
# How long a token that the old keys accept waits for the new ones.
_STALE_WAIT_S = 1
# Anybody can send a token with an unknown key, and so cause a fetch.
_MOST_FETCHES, _FETCH_WINDOW_S = 5, 15


class InvalidToken(BridgeError):
    """A token is not accepted. The message never quotes it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The token {cause}.", status=401, code="invalid_token")


class Issuer:
    """Verifies one provider's tokens. It keeps the provider's keys, and goes on with them while it is down."""

    def __init__(self, settings: AuthSettings) -> None:
        self.settings = settings
        self._metadata: Json = {}
        self._published: object = None
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = -math.inf
        self._fetch: asyncio.Task[None] | None = None
        self._fetches = deque([-math.inf], _MOST_FETCHES)
        """When the latest ones began."""
        self._problem: str | None = None
        """Why the latest one failed."""
        self._verified: LRUCache[str, Identity] = LRUCache(_REMEMBERED_TOKENS)

    def is_for_us(self, token: str) -> bool:
        """Whether `token` says that it is this issuer's, for the bridge. That proves nothing."""
        if token in self._verified:
            return True
        with suppress(InvalidToken):
            self._check_addressing(_unverified(token)["payload"])
            return True
        return False

    async def verify(self, token: str) -> Identity:
        """Whose token this is. Raises `InvalidToken`, or a 503 if no key is known to check it with."""
        if self._keys and time.monotonic() - self._fetched_at > _KEYS_FRESH_S:
            await self._refresh(wait_s=0 if self._problem else _STALE_WAIT_S)
        identity = self._verified.get(token)
        if identity is None:
            identity = self._verified[token] = self._identity_in(await self._signed_claims(token))
        if (identity.expires or 0) <= time.time():
            raise InvalidToken("has expired")
        return identity

    async def check(self) -> None:
        """Raises `BridgeError` if there is no key to check tokens with."""
        await self._refresh()
        self._require_keys()

    async def endpoint(self, name: str) -> str:
        """A URL of the discovery document, such as `token_endpoint`."""
        if not self._metadata:
            await self._refresh()
        try:
            return check_secure_url(str(self._metadata.get(name)))
        except ValueError:
            raise self._unavailable(f"it publishes no secure {name}") from None

    async def _signed_claims(self, token: str) -> Json:
        unverified = _unverified(token)
        header = unverified["header"]
        if str(header.get("alg")).lower() == "none":
            raise InvalidToken("is unsigned")
        if header.get("alg") not in _ALGORITHMS:
            raise InvalidToken(f"has a signature algorithm other than {', '.join(_ALGORITHMS)}")
        self._check_addressing(unverified["payload"])
        if (claims := self._decode(token, header)) is None:
            # The issuer may have a new key.
            await self._refresh()
            claims = self._decode(token, header)
        if claims is not None:
            return claims
        self._require_keys()
        if self._keys_for(header):
            raise InvalidToken("has a signature that does not match the issuer's key")
        raise InvalidToken("has a signature by a key that the issuer is not known to publish")

    def _check_addressing(self, claims: Json) -> None:
        if claims.get("iss") != self.settings.issuer:
            raise InvalidToken(f"is from another issuer than {self.settings.issuer}")
        audience = claims.get("aud")
        if not any(each in self.settings.audience for each in _as_list(audience)):
            raise InvalidToken(f"is for another audience than {' or '.join(self.settings.audience)}")

    def _keys_for(self, header: Json) -> list[jwt.PyJWK]:
        return [key for key in self._keys if header.get("kid") in (None, key.key_id)]

    def _decode(self, token: str, header: Json) -> Json | None:
        """The claims, if a known key has signed them. Each key is bound to the algorithms of its own kind."""
        for key in self._keys_for(header):
            try:
                return jwt.decode(
                    token,
                    key,
                    _ALGORITHMS,
                    options={"require": ["exp"]},
                    audience=self.settings.audience,
                    issuer=self.settings.issuer,
                    leeway=_CLOCK_AHEAD_S,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
            except jwt.ExpiredSignatureError:
                raise InvalidToken("has expired") from None
            except jwt.ImmatureSignatureError:
                raise InvalidToken("is not valid yet") from None
            except jwt.MissingRequiredClaimError:
                raise InvalidToken("has no expiry (exp)") from None
            except jwt.PyJWTError:
                raise InvalidToken("has a malformed claim") from None
        return None

    def _identity_in(self, claims: Json) -> Identity:
        settings = self.settings
        user = _claim(claims, settings.user_claim)
        if type(user) not in (str, int) or not str(user).strip() or not str(user).isprintable():
            raise InvalidToken(f"names no user in its claim {settings.user_claim} (auth.user_claim)")
        if settings.user_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise InvalidToken("has an email address that the issuer has not verified")
        groups = _claim(claims, settings.groups_claim)
        if isinstance(groups, str) and settings.groups_claim in ("scope", "scp"):
            groups = groups.split()
        names = frozenset(group for group in _as_list(groups) if isinstance(group, str))
        return Identity(user=str(user), issuer=settings.issuer, groups=names, expires=float(claims["exp"]))

    async def _refresh(self, wait_s: float | None = None) -> None:
        """Fetch the keys, unless that has just been done too often. Requests that come together share one fetch."""
        if self._fetch is None or self._fetch.done():
            now = time.monotonic()
            if len(self._fetches) == _MOST_FETCHES and now - self._fetches[0] < _FETCH_WINDOW_S:
                return
            self._fetches.append(now)
            self._fetch = asyncio.create_task(self._fetch_keys())
        await asyncio.wait([self._fetch], timeout=wait_s)

    async def _fetch_keys(self) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_S), httpx2.AsyncClient() as http:
                metadata = await _get(
                    http, f"{self.settings.issuer.rstrip('/')}/.well-known/openid-configuration"
                )
                if (named := metadata.get("issuer")) != self.settings.issuer:
                    raise ValueError(f"it calls itself {str(named)[:200]!r}, which auth.issuer must match")
                published = (await _get(http, check_secure_url(str(metadata.get("jwks_uri"))))).get("keys")
                if not isinstance(published, list):
                    raise ValueError("its jwks_uri gives no list of keys")
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError) as error:
            problem = str(error) or type(error).__name__
            if problem != self._problem:
                log.warning("the keys of %s cannot be fetched: %s", self.settings.issuer, problem)
            self._problem = problem
            return
        self._metadata, self._problem, self._fetched_at = metadata, None, time.monotonic()
        if published != self._published:
            self._published, self._keys = published, [*filter(None, map(_signing_key, published))]
            self._verified.clear()

    def _require_keys(self) -> None:
        if not self._keys:
            raise self._unavailable("it publishes no key")

    def _unavailable(self, otherwise: str) -> BridgeError:
        message = f"The issuer {self.settings.issuer} cannot be used: {self._problem or otherwise}."
        return BridgeError(message, status=503, code="issuer_unavailable", headers={"retry-after": "5"})


async def _get(http: httpx2.AsyncClient, url: str) -> Json:
    response = await http.get(url)
    if response.status_code != 200:
        raise ValueError(f"{url} answers with status {response.status_code}")
    with suppress(ValueError):
        if isinstance(document := loads(response.content), dict):
            return document
    raise ValueError(f"{url} gives no JSON object")


def _signing_key(published: object) -> jwt.PyJWK | None:
    """Issuers also publish keys for encryption, and kinds that the library does not know."""
    if isinstance(published, dict) and published.get("use", "sig") == "sig":
        with suppress(jwt.PyJWTError, TypeError, AttributeError):
            key = jwt.PyJWK(published)
            return key if key.algorithm_name in _ALGORITHMS else None
    return None


def _unverified(token: str) -> Json:
    if len(token) > _LONGEST_TOKEN:
        raise InvalidToken(f"has over {_LONGEST_TOKEN:,} characters")
    try:
        return jwt.decode_complete(token, options={"verify_signature": False})
    except jwt.PyJWTError:
        raise InvalidToken("is malformed: it is neither a JWT nor a key of the bridge") from None


def _claim(claims: Json, name: str) -> Any:
    # Some issuers name their claims with URLs, which have dots of their own.
    return claims[name] if name in claims else dig(claims, *name.split("."))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
