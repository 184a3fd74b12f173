"""Finds out whose key or token a request has."""

import asyncio
import hmac
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

from toolbridge.config.model import Door
from toolbridge.core.caller import Caller, Identity
from toolbridge.engine import Engine

if TYPE_CHECKING:
    from toolbridge_server.web.issuer import Issuer

_JWT = re.compile(r"(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]+")


class Identities:
    """The bridge's keys and its issuer, as the config has them at the moment."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._issuer: Issuer | None = None

    @property
    def issuer(self) -> "Issuer | None":
        settings = self._engine.config.auth
        if settings is None:
            return None
        if self._issuer is None or self._issuer.settings != settings:
            from toolbridge_server.web.issuer import Issuer

            self._issuer = Issuer(settings)
        return self._issuer

    async def identify(self, secrets: Sequence[str], named_user: str | None) -> Identity | None:
        """Who holds these secrets, if anyone known. Raises `BridgeError` for a token that is not accepted."""
        issuer = self.issuer
        # With a key beside it, the token counts: the key would let the sender name any user.
        if issuer and (token := next(filter(issuer.is_for_us, secrets), None)):
            return await self._holder_of(token, issuer)
        if key := next(filter(None, map(self._key_named, secrets)), None):
            return Identity(key, named_user)
        if issuer and secrets:
            return await self._holder_of(secrets[0], issuer)
        return None

    def opens_bridge(self, secret: str) -> bool:
        """Whether `secret` is one of the bridge's keys, or a token that is meant for it."""
        issuer = self.issuer
        return self._key_named(secret) is not None or bool(issuer and issuer.is_for_us(secret))

    def is_in(self, header: str) -> bool:
        """Whether a header's value has something that opens the bridge. A proxy may put a token in a cookie."""
        return any(map(self.opens_bridge, (header, *_JWT.findall(unquote(header)))))

    async def _holder_of(self, token: str, issuer: "Issuer") -> Identity:
        identity = await issuer.verify(token)
        return replace(identity, known_groups=identity.groups.intersection(self._engine.config.groups))

    def _key_named(self, secret: str) -> str | None:
        for name, entry in self._engine.config.keys.items():
            if hmac.compare_digest(secret.encode(), entry.key.get_secret_value().encode()):
                return name
        return None


async def wait_until_revoked(engine: Engine, caller: Caller, door: Door) -> None:
    """Returns once the caller's token has expired, or a reload has taken away what let them in."""
    identity, toolbox = caller.identity, engine.toolbox(caller)

    def admission() -> object:
        if not toolbox.rights.has_door(door):
            return None
        if identity.issuer is not None:
            return engine.config.auth
        entry = engine.config.keys.get(identity.key or "")
        return entry.key if entry else not engine.needs_key

    admitted = admission()
    with suppress(TimeoutError):
        async with asyncio.timeout(identity.expires and identity.expires - time.time()):
            while admitted and admission() == admitted:
                await toolbox.next_change()
