"""Passes any other `/v1` route, such as embeddings or audio, to an upstream and back."""

import logging
import re
from contextlib import suppress
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from toolbridge.core.caller import user_named_in
from toolbridge.core.codes import without_codes
from toolbridge.core.errors import BridgeError, UpstreamError
from toolbridge.core.json import Json, dumps, loads
from toolbridge.engine import LONGEST_NAME, Engine
from toolbridge.policy.rights import Rights, other_models_in, rights_of
from toolbridge_server.api.relay_usage import Meter, is_metered, metered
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
# It looks ahead for the value, so that one match cannot hide the next.
_FIELD_IN_FORM = re.compile(
    rb'; ?name="?(model|user|prompt)"?(?=(?:;[^\r\n]{0,200})?\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,32000})\r\n)',
    re.IGNORECASE,
)


class Relay:
    """The ASGI app for the `/v1` routes that the bridge has no part in."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, target = Request(scope, receive), _target(scope)
        rights = rights_of(scope["caller"].identity, self._engine.config)
        is_stateless = request.method == "POST" and bool(_STATELESS.fullmatch(target))
        if not is_stateless:
            _require_relay(rights)
        body = await read_body(request, self._engine.config.http.max_body_mb)
        if is_stateless and "deployment" in scope:
            body = _with_model(body, scope["deployment"])
        if target.startswith("/images/") and _names_stored_file(body):
            _require_relay(rights)
        fields = _fields_of(body)
        models = _models_in(fields)
        if is_stateless and not models and not rights.has_every_model:
            message = f"The request must name one of the {rights.settings('models')}."
            raise BridgeError(message, status=403, code="model_not_allowed", param="model")
        for model in models:
            rights.require_model(model)
        user = user_named_in(fields)
        # The name is kept in the store, so a long one is cut.
        caller = scope["caller"].named(user and user[:LONGEST_NAME])
        allowance = self._engine.toolbox(caller).allowance
        runs_model = is_metered(request.method, target)
        if runs_model:
            await allowance.require_tokens()
        await allowance.take_request()
        headers = {
            name: value for name in _SENT if (value := request.headers.get(name, "")) and value.isascii()
        }
        relaying = self._engine.upstreams.relay(
            request.method,
            target,
            # A route such as `/responses/compact` gives a model a whole history. An upload stays as it is.
            without_codes(body) if body.lstrip().startswith(b"{") else body,
            headers,
            model=next(iter(models), None),
            config=self._engine.config,
            caller=caller,
        )
        if runs_model and allowance.counts_tokens:
            relaying = metered(relaying, allowance, Meter(target, fields))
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


def _require_relay(rights: Rights) -> None:
    """All callers share the provider's account, where one could read or delete what another has stored."""
    if not rights.may_relay:
        message = (
            "This request could reach what others have stored at the provider. "
            f'To allow that, set "relay": true ({rights.settings("relay")}).'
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


def _with_model(body: bytes, model: str) -> bytes:
    """Azure's clients name the model in the path. An upload stays as it is."""
    with suppress(ValueError):
        if isinstance(fields := loads(body), dict):
            return dumps(fields | {"model": model})
    return body


def _fields_of(body: bytes) -> Json:
    """Those of a JSON object, or the first line of those in a form that matter here."""
    if body.lstrip().startswith(b"--"):
        pairs = [(n.decode().lower(), v.decode(errors="replace")) for n, v in _FIELD_IN_FORM.findall(body)]
        # A form may repeat a field, and the provider may heed any of them.
        return dict(reversed(pairs)) | {"models": [value for name, value in pairs if name == "model"]}
    with suppress(ValueError):
        if isinstance(fields := loads(body), dict):
            return fields
    return {}


def _models_in(fields: Json) -> list[str]:
    """Every model that a body names. The first decides the upstream."""
    own = [fields["model"]] if isinstance(fields.get("model"), str) else []
    return [*own, *other_models_in(fields)]
