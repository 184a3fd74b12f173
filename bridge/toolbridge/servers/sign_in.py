"""Each user's own OAuth sign-in to a `per_user` server.

    a call is refused    `invite` stores an `Invitation`, and gives the link to it
    the link is opened   `invitation` says whose account it connects, and spends nothing: chat apps fetch links
    the user goes on     `begin` spends the link, and gives the address of the authorisation server
    they come back       `finish` stores the tokens, if it is the browser that began

Every step reads the store, so each may reach another replica.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import anyio
from mcp.client.oauth import Challenge, OAuthApp, OAuthError, UserAuth
from pydantic import TypeAdapter

from toolbridge.config import ServerEntry
from toolbridge.core.caller import Caller, Identity
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import digest
from toolbridge.core.sign_in import SIGN_IN_PATH, SignInLink, new_sign_in_code
from toolbridge.servers import oauth
from toolbridge.servers.per_user import filled_in, user_id
from toolbridge.servers.protocol import LoginRequired, NotDelivered
from toolbridge.servers.token_store import NO_SECRET, TokenStore, has_secret
from toolbridge.store import Entry, Store, StoreError

_LINK_S = 600
_POLL_S = 0.25

_NO_ADDRESS = "its user has to sign in, and for the link the bridge's operator must set `http.public_url`"


@dataclass(frozen=True)
class Invitation:
    """What a sign-in link stands for. These fields are part of the store's format."""

    server: str
    key: str | None
    issuer: str | None
    user: str | None
    base_url: str
    challenge: dict[str, str] | None
    """What the server asked for when it refused the call."""
    expires: float

    @property
    def caller(self) -> Caller:
        return Caller(Identity(self.key, self.user, self.issuer))


@dataclass(frozen=True)
class Flow:
    """A sign-in whose user has gone on to the authorisation server. It too is stored."""

    invitation: Invitation
    link_key: str
    found_issuer: str | None


_INVITATION = TypeAdapter(Invitation)
_FLOW = TypeAdapter(Flow)


class SignIns:
    """Takes users through their sign-ins. What goes wrong in a browser is a `BridgeError` in words for that user."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def login(self, caller: Caller, entry: ServerEntry) -> UserAuth | None:
        """What signs this user's requests. `entry` has their id filled in."""
        if not has_secret():
            return None
        auth = self._auth(caller, entry)
        if oauth.needs_issuer(entry) and (tokens := await auth.get_tokens()):
            return self._auth(caller, entry, tokens.authorization_server.issuer)
        return auth

    async def invite(
        self, server: str, caller: Caller, public_url: str | None, refusal: LoginRequired
    ) -> SignInLink:
        """Raises `NotDelivered` if there can be no link."""
        if not has_secret():
            raise NotDelivered(NO_SECRET)
        if not (base_url := public_url or caller.options.address):
            raise NotDelivered(_NO_ADDRESS)
        who, code = caller.identity, new_sign_in_code()
        expires = time.time() + _LINK_S
        invitation = Invitation(server, who.key, who.issuer, who.user, base_url, refusal.challenge, expires)
        try:
            await self._store.add(
                [Entry(_key("link", code), "", _INVITATION.dump_json(invitation), owner=who.user)]
            )
        except StoreError:
            raise NotDelivered("its user has to sign in, and the bridge's store is down") from None
        return SignInLink(server, f"{base_url}{SIGN_IN_PATH}?code={code}", _LINK_S)

    async def invitation(self, code: str) -> Invitation:
        (fields,) = await self._store.read([_key("link", code)])
        invitation = _INVITATION.validate_json(fields[""]) if "" in fields else None
        if invitation is None or "spent" in fields or time.time() > invitation.expires:
            raise _gone()
        return invitation

    async def begin(self, code: str, invitation: Invitation, entry: ServerEntry, browser: str) -> str:
        """Where to send the browser."""
        caller = invitation.caller
        entry = filled_in(entry, user_id(caller.identity))
        challenge = None
        if invitation.challenge is not None:
            challenge = Challenge(server_url=entry.url or "", params=invitation.challenge)
        try:
            issuer = None
            if oauth.needs_issuer(entry):
                issuer = (await self._auth(caller, entry).discover()).authorization_server.issuer
            auth = self._auth(caller, entry, issuer, invitation)
            request = await auth.start_authorization(challenge, session_id=browser)
        except OAuthError as error:
            raise _failed(invitation, error, 502) from None
        if not all(await self._store.add([Entry(_key("link", code), "spent", b"", owner=invitation.user)])):
            raise _gone()
        flow = _FLOW.dump_json(Flow(invitation, _key("link", code), issuer))
        await self._store.add([Entry(_key("flow", request.state), "", flow, owner=invitation.user)])
        return request.url

    async def flow(self, state: str) -> Flow:
        (fields,) = await self._store.read([_key("flow", state)])
        if "" not in fields:
            raise _gone()
        return _FLOW.validate_json(fields[""])

    async def finish(self, flow: Flow, entry: ServerEntry, path_and_query: str, browser: str) -> None:
        invitation, issuer = flow.invitation, flow.found_issuer
        caller = invitation.caller
        app = self._app(caller, filled_in(entry, user_id(caller.identity)), issuer, invitation)
        try:
            await app.finish_authorization(
                invitation.base_url + path_and_query, user_id=caller.scope, session_id=browser
            )
        except OAuthError as error:
            raise _failed(invitation, error, 400) from None
        finally:
            await self._store.add([Entry(flow.link_key, "ended", b"", owner=invitation.user)])

    async def wait_ended(self, link: SignInLink, timeout_s: float) -> bool:
        """Whether the user has come back from the authorisation server in time, to whichever replica."""
        key = _key("link", link.url.rpartition("=")[2])
        with suppress(StoreError), anyio.move_on_after(timeout_s):
            while "ended" not in (await self._store.read([key]))[0]:
                await asyncio.sleep(_POLL_S)
            return True
        return False

    def _auth(
        self,
        caller: Caller,
        entry: ServerEntry,
        issuer: str | None = None,
        invitation: Invitation | None = None,
    ) -> UserAuth:
        return self._app(caller, entry, issuer, invitation).auth(entry.url or "", user_id=caller.scope)

    def _app(
        self, caller: Caller, entry: ServerEntry, issuer: str | None, invitation: Invitation | None
    ) -> OAuthApp:
        callback = _callback_url(invitation.base_url, invitation.server, entry) if invitation else None
        return oauth.app_for(entry, TokenStore(self._store, caller.identity.user), issuer, callback)


def _callback_url(base_url: str, server: str, entry: ServerEntry) -> str:
    """Each authorisation server gets an address of its own, so that none can pass its code off as another's."""
    is_registered_by_hand = entry.oauth and entry.oauth.client_id
    return f"{base_url}/oauth/{quote(server, safe='') if is_registered_by_hand else '{issuer_hash}'}/callback"


def _key(kind: str, secret: str) -> str:
    # Whoever reads the store must not learn a link from it.
    return f"sign-in-{kind}:{digest(secret)}"


def _gone() -> BridgeError:
    return BridgeError(
        "This link has expired or has been used. Ask again in your chat for a new one.", status=410
    )


def _failed(invitation: Invitation, error: OAuthError, status: int) -> BridgeError:
    callback = f"{invitation.base_url}/oauth/{quote(invitation.server, safe='')}/callback"
    reason = oauth.explain_failure(
        error, f'"oauth": {{"client_id": ...}} in the entry. Its redirect URI is {callback}'
    )
    return BridgeError(f"The sign-in to {invitation.server} failed: {reason}.", status=status)
