"""`/oauth/…`: the pages on which a user connects their own account to a `per_user` server.

They need no key. The link says whose account it is, and a cookie ties the rest to the browser that saw that.
"""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from html import escape
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from toolbridge.config import ServerEntry
from toolbridge.core.errors import BridgeError
from toolbridge.core.sign_in import SIGN_IN_PATH
from toolbridge.engine import Engine
from toolbridge.servers.protocol import NotDelivered
from toolbridge.store import StoreError
from toolbridge_server.web.responses import json_response

_COOKIE = "toolbridge_browser"
_CLIENT_DOCUMENT = "/oauth/client.json"
_HEADERS = {
    "cache-control": "no-store",
    # With `no-referrer`, the form would be posted with no origin.
    "referrer-policy": "same-origin",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }}
main {{ max-width: 32rem; margin: 15vh auto; padding: 0 1rem; overflow-wrap: anywhere }}
button {{ font: inherit; padding: .5rem 1.5rem }}
</style>
<main><h1>{title}</h1>{body}</main></html>
"""

_Step = Callable[[Engine, Request], Awaitable[Response]]


def sign_in_routes(engine: Engine) -> list[Route]:
    return [
        Route(SIGN_IN_PATH, partial(_as_page, _open_link, engine), methods=["GET", "POST"]),
        Route("/oauth/{issuer}/callback", partial(_as_page, _come_back, engine)),
        Route(_CLIENT_DOCUMENT, partial(_client_document, engine)),
    ]


async def _as_page(step: _Step, engine: Engine, request: Request) -> Response:
    try:
        if not any(entry.signs_users_in for entry in engine.config.servers.values()):
            raise BridgeError("No server of this bridge signs users in.", status=404)
        return await step(engine, request)
    except BridgeError as error:
        return _page("Not signed in", f"<p>{escape(error.message)}</p>", error.status)
    except StoreError:
        return _page("Not signed in", "<p>The bridge's store is down. Try again in a moment.</p>", 503)


async def _open_link(engine: Engine, request: Request) -> Response:
    code, browser = request.query_params.get("code", ""), request.cookies.get(_COOKIE)
    invitation = await engine.sign_ins.invitation(code)
    entry = _entry(engine, invitation.server)
    if request.method == "POST":
        # Another site's form would come without the cookie, and so cannot skip the page.
        if not browser:
            raise BridgeError("Signing in needs cookies. Allow them, and open the link again.", status=400)
        return RedirectResponse(await engine.sign_ins.begin(code, invitation, entry, browser), 303, _HEADERS)
    server, user = escape(invitation.server), f"<strong><bdi>{escape(invitation.user or '')}</bdi></strong>"
    known_to = invitation.issuer or invitation.key
    whose = f"{user} of {escape(known_to)}" if known_to else user
    page = _page(
        f"Connect your {invitation.server} account",
        f"<p>The account that you sign in with will be used for {whose}, who can then act as you in {server}.</p>"
        "<p>Go on only if that is you, and the link came from your own conversation.</p>"
        f'<form method="post"><button>Continue to {server}</button></form>',
    )
    base = urlsplit(invitation.base_url)
    value = browser or secrets.token_urlsafe(24)
    page.set_cookie(_COOKIE, value, path=f"{base.path}/oauth", secure=base.scheme == "https", httponly=True)
    return page


async def _come_back(engine: Engine, request: Request) -> Response:
    state, browser = request.query_params.get("state", ""), request.cookies.get(_COOKIE)
    flow = await engine.sign_ins.flow(state)
    if not browser:
        raise BridgeError("Finish the sign-in in the browser in which you began it.", status=400)
    server, user = flow.invitation.server, flow.invitation.user or ""
    address = f"{request.scope['raw_path'].decode('latin-1')}?{request.url.query}"
    await engine.sign_ins.finish(flow, _entry(engine, server), address, browser)
    # With the list stored now, the user's next request has the tools, on any replica.
    with suppress(NotDelivered):
        await engine.toolbox(flow.invitation.caller).connect_own(server)
    text = f"{server} is connected for {user}. Close this page, and go back to your conversation."
    return _page("Signed in", f"<p>{escape(text)}</p>")


async def _client_document(engine: Engine, request: Request) -> Response:
    """The bridge's Client ID Metadata Document."""
    if (base := engine.config.http.public_url) is None:
        raise BridgeError("The client metadata document needs `http.public_url`.", status=404)
    document = {
        "client_id": base + _CLIENT_DOCUMENT,
        "client_name": "toolbridge",
        "redirect_uris": [f"{base}/oauth/cimd/callback"],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }
    return json_response(document)


def _entry(engine: Engine, server: str) -> ServerEntry:
    entry = engine.config.servers.get(server)
    if entry is None or not entry.signs_users_in:
        raise BridgeError(f"The bridge no longer signs users in to {server}.", status=410)
    return entry


def _page(title: str, body: str, status: int = 200) -> Response:
    return HTMLResponse(_PAGE.format(title=escape(title), body=body), status, _HEADERS)
