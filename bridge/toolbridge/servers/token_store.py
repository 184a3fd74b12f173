"""Keeps a user's OAuth tokens in the bridge's store, encrypted under `TOOLBRIDGE_SECRET`."""

import logging
import math
import os
import secrets
import time
from functools import cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from mcp.client.oauth import OAuthError, StoreKey

from toolbridge.core.json import dumps, loads
from toolbridge.store import Entry, Store

log = logging.getLogger(__name__)

SECRET = "TOOLBRIDGE_SECRET"
NO_SECRET = (
    f"users cannot sign in while {SECRET} is not set. The bridge's operator must set it to a long random "
    "value, the same on every replica"
)
_OTHER_SECRET = (
    f"it was stored under another {SECRET}. Nothing is lost: the bridge's operator must set the earlier value "
    "again, on every replica"
)
_NONCE_BYTES = 12


def has_secret() -> bool:
    return bool(_secret())


class TokenStore:
    """The SDK's `OAuthStore`, for one user. The SDK's lock, which lets one replica refresh, rests on its swap."""

    def __init__(self, store: Store, owner: str | None) -> None:
        self._store = store
        self._owner = owner

    async def get(self, key: StoreKey, /) -> str | None:
        return _unseal(key, await self._read(key))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        stored = await self._read(key)
        if _unseal(key, stored) != expected:
            return False
        return await self._store.swap(
            Entry(_name(key), "", _seal(key, value, ttl), owner=self._owner), stored
        )

    async def _read(self, key: StoreKey) -> bytes | None:
        stored = (await self._store.read([_name(key)]))[0].get("")
        if stored and key.kind == "tokens" and _unseal(key, stored):
            # Tokens that are never refreshed would otherwise expire while they are in use.
            await self._store.renew([_name(key)])
        return stored


def _name(key: StoreKey) -> str:
    return f"oauth:{key}"


def _seal(key: StoreKey, value: str | None, ttl: int | None) -> bytes:
    nonce, plain = secrets.token_bytes(_NONCE_BYTES), dumps([value, ttl and time.time() + ttl])
    # Bound to its key, a value is of no use under another user's.
    return nonce + _cipher().encrypt(nonce, plain, _name(key).encode())


def _unseal(key: StoreKey, stored: bytes | None) -> str | None:
    """Raises `OAuthError` for what cannot be read, so that it is never taken for absent and overwritten."""
    if stored is None:
        return None
    try:
        plain = _cipher().decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], _name(key).encode())
    except InvalidTag:
        raise OAuthError(_OTHER_SECRET) from None
    value, expires = loads(plain)
    return value if time.time() < (expires or math.inf) else None


def _secret() -> str:
    # A secret that was mounted from a file often ends in a line break.
    return os.environ.get(SECRET, "").strip()


def _cipher() -> AESGCM:
    if not has_secret():
        raise OAuthError(NO_SECRET)
    return _derive(_secret())


@cache
def _derive(secret: str) -> AESGCM:
    if len(secret) < 32:
        log.warning("%s is short enough to be guessed; `openssl rand -hex 32` makes a good one", SECRET)
    return AESGCM(Scrypt(salt=b"toolbridge tokens", length=32, n=2**14, r=8, p=1).derive(os.fsencode(secret)))
