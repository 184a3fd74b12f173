"""One request of a client, and the way back to that client while it runs."""

import asyncio
import itertools
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import anyio

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_LOG_LEVEL,
    META_REVISION,
    NEW_REVISION,
    RESERVED_META,
    RpcError,
    object_at,
)
from toolbridge_server.mcp.revisions import question_for_old_client, relayed_capabilities
from toolbridge_server.mcp.session import Send, Session, drop, notification

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
ROUND_PARAMS = ("inputResponses", "requestState")
ANSWER_WITHIN_S = 600
# A client gives its roots without asking its user.
ROOTS_WITHIN_S = 5

_question_numbers = itertools.count(1)


def has_envelope(message: Json) -> bool:
    """Whether a request is of the new revision."""
    return META_REVISION in object_at(message.get("params"), "_meta")


class ClientRequest(RequestContext):
    def __init__(self, session: Session, caller: Caller, request: Json, send: Send) -> None:
        self.session = self.client = session
        self.caller = caller
        self.send = send
        self.id = request["id"]
        self.method: str = request["method"]
        self.params = object_at(request, "params")
        self.questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        """What the client has yet to answer."""
        self.asked = asyncio.Event()
        self.is_new = self.runs_rounds = has_envelope(request)
        self.has_session = not self.is_new
        meta = object_at(self.params, "_meta")
        self.progress_token = meta.get("progressToken")
        self.wants_progress = self.progress_token is not None
        own_meta = {
            key: value
            for key, value in meta.items()
            if key != "progressToken" and not key.startswith(RESERVED_META)
        }
        self.extra_params = {"_meta": own_meta} if own_meta else {}
        if self.is_new:
            self.revision = NEW_REVISION
            self.capabilities = relayed_capabilities(object_at(meta, META_CAPABILITIES))
            self.log_level = meta.get(META_LOG_LEVEL) if meta.get(META_LOG_LEVEL) in LOG_LEVELS else None
            self.extra_params |= {key: self.params[key] for key in ROUND_PARAMS if key in self.params}
        else:
            self.revision = session.revision
            self.capabilities = session.capabilities
            self.log_level = session.log_level

    def text(self, name: str, within: Json | None = None) -> str:
        """A parameter that must be a string."""
        value: Any = (self.params if within is None else within).get(name)
        if not isinstance(value, str):
            raise RpcError(INVALID_PARAMS, f'Invalid params: "{name}" must be a string.')
        return value

    def arguments(self) -> Json:
        if not isinstance(self.params.get("arguments"), dict | None):
            raise RpcError(INVALID_PARAMS, 'Invalid params: "arguments" must be an object.')
        return object_at(self.params, "arguments")

    def withhold_roots(self) -> None:
        """A server that asks for this client's roots is told that it has none."""
        self.capabilities = {name: each for name, each in self.capabilities.items() if name != "roots"}
        self.session.roots = None
        if answers := object_at(self.extra_params, "inputResponses"):
            emptied: Json = {key: {"roots": []} for key in answers if "roots" in object_at(answers, key)}
            self.extra_params = {**self.extra_params, "inputResponses": answers | emptied}

    def notify(self, method: str, params: Json) -> None:
        if method == "notifications/progress":
            if self.progress_token is not None:
                self.send(notification(method, params | {"progressToken": self.progress_token}))
        elif method != "notifications/message" or self._wants_log(params.get("level")):
            self.send(notification(method, params))

    async def ask(self, method: str, params: Json) -> Json:
        key, question = f"toolbridge-{next(_question_numbers)}", {"method": method, "params": params}
        answer = asyncio.get_running_loop().create_future()
        self.questions[key] = question, answer
        try:
            async with asyncio.timeout(ANSWER_WITHIN_S):
                if not self.is_new:
                    return await self.session.ask(self.send, question_for_old_client(question, key), answer)
                # The client may need several rounds from here on, and only the bridge knows which were its own.
                self.runs_rounds = False
                self.asked.set()
                result: Json = await answer
                return result
        except TimeoutError:
            raise RpcError(INTERNAL_ERROR, "the client gave no answer") from None
        finally:
            self.questions.pop(key, None)

    async def roots(self) -> list[Json]:
        if self.is_new:
            # This revision has no way to say that they have changed, so each call asks.
            return await _roots_in(self.ask("roots/list", {}))
        session = self.session
        if session.roots is None:
            # Asked on the session's own stream, they leave the reply plain JSON, which may be of any size.
            send = self.send if session.announce is drop else session.announce
            question, answer = {"method": "roots/list"}, asyncio.get_running_loop().create_future()
            with anyio.move_on_after(ROOTS_WITHIN_S):
                session.roots = await _roots_in(session.ask(send, question, answer))
        return session.roots or []

    def abandon_questions(self) -> None:
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(TimeoutError())

    def _wants_log(self, level: object) -> bool:
        return self.log_level is not None and level in LOG_LEVELS[LOG_LEVELS.index(self.log_level) :]


async def _roots_in(reply: Awaitable[Json]) -> list[Json]:
    with suppress(RpcError):
        if isinstance(roots := (await reply).get("roots"), list):
            return roots
    return []
