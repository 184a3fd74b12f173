"""Logins to remote servers, on the SDK's OAuth client. It keeps the tokens in a private file and refreshes them."""

import shlex
from pathlib import Path

from mcp.client.oauth import (
    AuthorizationRequiredError,
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthStore,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
    client_credentials,
)

from toolbridge.config import ServerEntry
from toolbridge.config.documents import user_state_folder
from toolbridge.config.model import OAuthSettings
from toolbridge.servers.protocol import LoginRequired, NotDelivered


async def stored_login(entry: ServerEntry) -> UserAuth | None:
    """What signs a server's requests, if the user has logged in to it or the bridge has credentials of its own."""
    if entry.has_client_credentials:
        return _auth(entry)
    if not entry.can_log_in or entry.per_user or not _folder().exists():
        return None
    tokens = await _auth(entry).get_tokens()
    return _auth(entry, tokens.authorization_server.issuer) if tokens else None


async def log_in(entry: ServerEntry) -> None:
    """Take the user through the login in their browser. Raises `OAuthError`."""
    issuer = None
    if needs_issuer(entry):
        issuer = (await _auth(entry).discover()).authorization_server.issuer
    await authorize_in_browser(_auth(entry, issuer))


async def log_out(entry: ServerEntry) -> bool:
    """Revoke and delete the tokens, and say whether there were any."""
    if auth := await stored_login(entry):
        await auth.delete_tokens()
    return auth is not None


def needs_login(server: str) -> str:
    return f"it needs a login; run `toolbridge login {shlex.quote(server)}`"


def refusal(server: str, error: OAuthError) -> NotDelivered:
    """The bridge's own error for a request that got no token, or whose token was refused."""
    if not isinstance(error, AuthorizationRequiredError):
        return NotDelivered(f"its login could not be used: {error}")
    message, challenge = needs_login(server), error.challenge
    if challenge and challenge.insufficient_scope:
        message += f', with the scopes {" ".join(challenge.scopes)!r} added to "oauth.scopes" in its entry'
    return LoginRequired(message, challenge.params if challenge else None)


def explain_failure(error: OAuthError, registration: str) -> str:
    """Why a login failed. `registration` says what to put where for a client that is registered by hand."""
    if isinstance(error, PreRegistrationRequiredError):
        return f"{error.issuer} does not let clients register themselves. Register one there, and put {registration}"
    return ": ".join(filter(None, (str(error), error.description)))


def needs_issuer(entry: ServerEntry) -> bool:
    """A client that was registered by hand belongs to one issuer: the entry's, or else the one found at login."""
    return bool(_settings(entry).client_id and not _settings(entry).issuer)


def app_for(
    entry: ServerEntry, store: OAuthStore, found_issuer: str | None = None, callback: str | None = None
) -> OAuthApp:
    """The SDK's client for one server. `callback` is the bridge's own redirect URI, if it has one."""
    wanted = _settings(entry)
    issuer, redirect_uri = wanted.issuer or found_issuer, callback or wanted.redirect_uri
    client = None
    if wanted.client_id and issuer:
        secret = wanted.client_secret.get_secret_value() if wanted.client_secret else None
        client = RegisteredClient(issuer=issuer, client_id=wanted.client_id, client_secret=secret)
    try:
        settings = ServerSettings(
            client=client,
            issuer=wanted.issuer,
            grant=client_credentials if entry.has_client_credentials else None,
            scopes=(wanted.scopes or ()) if entry.has_client_credentials else wanted.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=redirect_uri is not None and "{issuer_hash}" not in redirect_uri,
        )
        return OAuthApp(
            "toolbridge",
            store=store,
            client_metadata_url=wanted.client_metadata_url,
            server_settings={entry.url or "": settings},
        )
    except ValueError as error:
        raise OAuthError(f'its "oauth" settings are not usable: {error}') from None


def _folder() -> Path:
    return user_state_folder() / "logins"


def _settings(entry: ServerEntry) -> OAuthSettings:
    return entry.oauth or OAuthSettings()


def _auth(entry: ServerEntry, found_issuer: str | None = None) -> UserAuth:
    # The client's own credentials get new tokens at any time, so those are not kept.
    store = (
        InMemoryOAuthStore()
        if entry.has_client_credentials
        else FileOAuthStore(_folder(), encryption_key=None)
    )
    return app_for(entry, store, found_issuer).auth(entry.url or "", user_id="local")
