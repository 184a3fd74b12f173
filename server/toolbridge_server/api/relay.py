"""Passes any other `/v1` route, such as embeddings or audio, to an upstream and back."""

import logging
import re
from contextlib import suppress
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from toolbridge.core.errors import BridgeError, UpstreamError
from toolbridge.core.json import dumps, loads
from toolbridge.engine import Engine
from toolbridge_server.web.middleware import cancel_on_disconnect
from toolbridge_server.web.responses import read_body

log = logging.getLogger(__name__)

# Other headers may hold credentials that are meant for the bridge or for an MCP server.
_SENT = ("content-type", "accept", "range", "idempotency-key", "user-agent")
_NOT_RETURNED = (
    *("connection", "keep-alive", "transfer-encoding", "content-encoding", "content-length"),
    *("date", "server", "set-cookie", "access-control-", "content-security-policy"),
)
# A stored file may be a web page, and this origin is the console's.
_INERT = {"content-security-policy": "sandbox", "x-content-type-options": "nosniff"}
# The bridge's own routes. With a wrong method or a stray slash, they must not reach the model without tools.
_OURS = re.compile(
    r"/(tools(/.*)?|(chat/completions|messages(/count_tokens)?|responses(/input_tokens)?|models)/*)"
)
# These keep nothing at the provider. They are matched as sent, so another spelling counts as an unknown route.
_STATELESS = re.compile(
    r"/(embeddings|moderations|audio/(speech|transcriptions|translations)|images/(generations|edits|variations))"
    r"/?(\?.*)?"
)
_FILE_IN_FORM = re.compile(rb"name=[^\r\n]{0,100}file_id", re.IGNORECASE)
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,200})\r\n')


class Relay:
    """The ASGI app for the `/v1` routes that the bridge has no part in."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, target = Request(scope, receive), _target(scope)
        if request.method != "POST" or not _STATELESS.fullmatch(target):
            self._require_relay(scope)
        body = await read_body(request, self._engine.config.http.max_body_mb)
        if target.startswith("/images/") and _names_stored_file(body):
            self._require_relay(scope)
        headers = {
            name: value for name in _SENT if (value := request.headers.get(name, "")) and value.isascii()
        }
        relaying = self._engine.upstreams.relay(
            request.method,
            target,
            body,
            headers,
            model=_model_in(body),
            config=self._engine.config,
            caller=scope["caller"],
        )
        has_begun = False
        try:
            with cancel_on_disconnect(receive):
                async with relaying as answer:
                    returned = {
                        n: v
                        for n, v in answer.headers.items()
                        if not n.startswith(_NOT_RETURNED) and v.isascii()
                    }
                    start = {"status": answer.status, "headers": Headers(returned | _INERT).raw}
                    await send({"type": "http.response.start"} | start)
                    has_begun = True
                    async for chunk in answer.chunks():
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        except (UpstreamError, ClientDisconnect) as error:
            if not has_begun:
                raise
            # The response is left unfinished, so that the client does not take it for whole.
            log.info("a relayed response broke off: %s", str(error) or "the client left")

    def _require_relay(self, scope: Scope) -> None:
        """All keys share the provider's account, where one could read or delete what another has stored."""
        key = scope["caller"].identity.key
        entry = self._engine.config.keys.get(key)
        if self._engine.needs_key and not (entry and (entry.relay or entry.admin)):
            message = (
                "This request could reach what other keys have stored at the provider. "
                f'To allow that, set "relay": true on the key {key}.'
            )
            raise BridgeError(message, status=403, code="relay_not_allowed")


def _target(scope: Scope) -> str:
    """The part of the URL after `/v1`, which may not lead out of the upstream's base URL."""
    path = scope["raw_path"].removeprefix(b"/v1")
    steps = re.split(r"[/\\]", unquote(scope["path"]))
    if _OURS.fullmatch(scope["path"].removeprefix("/v1")):
        raise HTTPException(404 if scope["path"].endswith("/") or "/tools/" in scope["path"] else 405)
    if path == scope["raw_path"] or {".", "..", ""} & set(steps[1:-1]) or steps[-1] in (".", ".."):
        raise HTTPException(404)
    return b"?".join(filter(None, (path, scope["query_string"]))).decode("latin-1")


def _names_stored_file(body: bytes) -> bool:
    """An image to edit may be given as the id of an upload."""
    try:
        # Written anew, so that no escape hides the name.
        return b'"file_id":' in dumps(loads(body))
    except ValueError:
        return bool(_FILE_IN_FORM.search(body)) or not body.lstrip().startswith(b"--")


def _model_in(body: bytes) -> str | None:
    if found := body.startswith(b"--") and _MODEL_IN_FORM.search(body):
        return found[1].decode(errors="replace")
    with suppress(ValueError):
        match loads(body):
            case {"model": str(model)}:
                return model
    return None
