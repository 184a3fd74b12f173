"""Logins to remote servers, on the SDK's OAuth client. It keeps the tokens in a private file and refreshes them."""

import shlex
from pathlib import Path

import platformdirs
from mcp.client.oauth import (
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from toolbridge.config import ServerEntry
from toolbridge.config.model import OAuthSettings


async def stored_login(entry: ServerEntry) -> UserAuth | None:
    """What signs a server's requests, if the user has logged in to it."""
    if not entry.can_log_in or not _folder().exists():
        return None
    tokens = await _auth(entry).get_tokens()
    return _auth(entry, tokens.authorization_server.issuer) if tokens else None


async def log_in(entry: ServerEntry) -> None:
    """Take the user through the login in their browser. Raises `OAuthError`."""
    issuer = None
    if _settings(entry).client_id:
        issuer = (await _auth(entry).discover()).authorization_server.issuer
    await authorize_in_browser(_auth(entry, issuer))


async def log_out(entry: ServerEntry) -> bool:
    """Revoke and delete the tokens, and say whether there were any."""
    if auth := await stored_login(entry):
        await auth.delete_tokens()
    return auth is not None


def needs_login(server: str) -> str:
    return f"it needs a login; run `toolbridge login {shlex.quote(server)}`"


def explain_refusal(server: str, error: OAuthError) -> str:
    if not isinstance(error, AuthorizationRequiredError):
        return f"its login could not be used: {error}"
    if error.challenge and error.challenge.insufficient_scope:
        scopes = " ".join(error.challenge.scopes)
        return f'{needs_login(server)}, with the scopes {scopes!r} added to "oauth.scopes" in its entry'
    return needs_login(server)


def _folder() -> Path:
    return platformdirs.user_state_path("toolbridge", appauthor=False) / "logins"


def _settings(entry: ServerEntry) -> OAuthSettings:
    return entry.oauth or OAuthSettings()


def _auth(entry: ServerEntry, found_issuer: str | None = None) -> UserAuth:
    """A client that was registered by hand belongs to one issuer: the entry's, or else the one found at login."""
    url, wanted = entry.url or "", _settings(entry)
    issuer = wanted.issuer or found_issuer
    client = None
    if wanted.client_id and issuer:
        secret = wanted.client_secret.get_secret_value() if wanted.client_secret else None
        client = RegisteredClient(issuer=issuer, client_id=wanted.client_id, client_secret=secret)
    try:
        settings = ServerSettings(
            client=client,
            issuer=wanted.issuer,
            scopes=wanted.scopes,
            redirect_uri=wanted.redirect_uri,
            allow_fixed_redirect_uri=wanted.redirect_uri is not None,
        )
    except ValueError as error:
        raise OAuthError(f'its "oauth" settings are not usable: {error}') from None
    store = FileOAuthStore(_folder(), encryption_key=None)
    return OAuthApp("toolbridge", store=store, server_settings={url: settings}).auth(url, user_id="local")
