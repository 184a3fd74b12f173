"""One request of a client, and the way back to that client while it runs.

A server may have a question for the client in the middle of a request. A client of the old revisions is sent it.
One of the new revision cannot be: it gets `input_required`, and repeats its request with the answers. Meanwhile
the first request is suspended.
"""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest, object_at
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    META_CAPABILITIES,
    META_CLIENT,
    META_LOG_LEVEL,
    META_REVISION,
    NEW_REVISION,
    RESERVED_META,
    RpcError,
)
from toolbridge_server.mcp.revisions import question_for_old_client, relayed_capabilities
from toolbridge_server.mcp.session import Send, Session, drop, notification, roots_in

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
ROUND_PARAMS = ("inputResponses", "requestState")
MAY_ASK = ("tools/call", "prompts/get", "resources/read")
"""The methods that may be answered with `input_required`."""
ANSWER_WITHIN_S = 600

_question_numbers = itertools.count(1)
_OUR_STATE = "toolbridge:"
_MAX_SUSPENDED = 1024


def has_envelope(message: Json) -> bool:
    """Whether a request is of the new revision."""
    return META_REVISION in object_at(message.get("params"), "_meta")


class ClientRequest(RequestContext):
    """A client's request. Servers send their progress, logs and questions to the client through it."""

    def __init__(self, session: Session, caller: Caller, message: Json, send: Send) -> None:
        self.session = self.client = session
        self.caller = caller
        self.owner = caller.scope
        self.send = send
        self.id = message["id"]
        self.method: str = message["method"]
        self.params = object_at(message, "params")
        self._questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        """What the client has yet to answer."""
        self._asked = asyncio.Event()
        self.is_new = self.handles_input_required = has_envelope(message)
        self.has_session = not self.is_new
        meta = object_at(self.params, "_meta")
        self._progress_token = meta.get("progressToken")
        self.wants_progress = self._progress_token is not None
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

    @property
    def client_name(self) -> str | None:
        info = object_at(self.params, "_meta", META_CLIENT) if self.is_new else self.session.client_info
        return name if isinstance(name := info.get("name"), str) else None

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
        self.session.forget_roots()
        if answers := object_at(self.extra_params, "inputResponses"):
            emptied: Json = {key: {"roots": []} for key in answers if "roots" in object_at(answers, key)}
            self.extra_params = {**self.extra_params, "inputResponses": answers | emptied}

    def notify(self, method: str, params: Json) -> None:
        if method == "notifications/progress":
            if self._progress_token is not None:
                self.send(notification(method, params | {"progressToken": self._progress_token}))
        elif method != "notifications/message" or self._wants_log(params.get("level")):
            self.send(notification(method, params))

    async def ask(self, method: str, params: Json) -> Json:
        key, question = f"toolbridge-{next(_question_numbers)}", {"method": method, "params": params}
        answer = asyncio.get_running_loop().create_future()
        self._questions[key] = question, answer
        try:
            async with asyncio.timeout(ANSWER_WITHIN_S):
                if not self.is_new:
                    return await self.session.ask(self.send, question_for_old_client(question, key), answer)
                # From here on the client answers the bridge's `input_required`, so a server's cannot be passed to it.
                self.keep_as_one_call()
                self._asked.set()
                result: Json = await answer
                return result
        except TimeoutError:
            raise RpcError(INTERNAL_ERROR, "the client gave no answer") from None
        finally:
            self._questions.pop(key, None)

    async def roots(self) -> list[Json]:
        if self.is_new:
            # This revision has no way to say that they have changed, so each call asks.
            return await roots_in(self.ask("roots/list", {}))
        return await self.session.ask_roots(self.send)

    def keep_as_one_call(self) -> None:
        """A server's questions suspend this request. Passed on as they are, they would end it and start another."""
        self.handles_input_required = False

    def keep_for_many_calls(self) -> None:
        """For a script. Each of its calls would count its progress from the start, and progress may only grow."""
        self.keep_as_one_call()
        self.wants_progress = False

    def withhold_capabilities(self) -> None:
        """For a client that cannot be sent questions."""
        self.capabilities = {}

    async def wait_for_questions(self, work: asyncio.Task[Json]) -> Json:
        """The open questions by key, as soon as there are any. Empty if `work` ends without one."""
        work.add_done_callback(lambda _: self._asked.set())
        while not self._questions and not work.done():
            self._asked.clear()
            await self._asked.wait()
        return {key: question for key, (question, _) in self._questions.items()}

    def suspend(self) -> None:
        self.send = drop

    def resume(self, repeat: "ClientRequest") -> None:
        """Take the answers in the client's repeat of this request, and report to the repeat from now on."""
        self.send, self._progress_token = repeat.send, repeat._progress_token
        answers = object_at(repeat.params, "inputResponses")
        for key in answers.keys() & self._questions.keys():
            if isinstance(answers[key], dict) and not (answer := self._questions.pop(key)[1]).done():
                answer.set_result(answers[key])

    def abandon_questions(self) -> None:
        for _, answer in self._questions.values():
            if not answer.done():
                answer.set_exception(TimeoutError())

    def _wants_log(self, level: object) -> bool:
        return self.log_level is not None and level in LOG_LEVELS[LOG_LEVELS.index(self.log_level) :]


@dataclass
class _Suspended:
    request: ClientRequest
    work: asyncio.Task[Json]
    expiry: asyncio.TimerHandle


class SuspendedRequests:
    """Keeps requests running while their clients, on the new revision, go away to answer a question."""

    def __init__(self) -> None:
        self._suspended: dict[str, _Suspended] = {}

    async def run(
        self, request: ClientRequest, handle: Callable[[ClientRequest], Coroutine[Any, Any, Json]]
    ) -> Json:
        """Handle a request, or go on with the one that it answers."""
        state = request.params.get("requestState")
        if not isinstance(state, str) or not state.startswith(_OUR_STATE):
            return await self._run_until_question(request, asyncio.create_task(handle(request)))
        suspended = self._suspended.get(state)
        if suspended is None or identity_of(suspended.request) != identity_of(request):
            raise RpcError(
                INVALID_PARAMS, "The requestState has expired, was used, or belongs to another request."
            )
        self._suspended.pop(state).expiry.cancel()
        suspended.request.resume(request)
        return await self._run_until_question(suspended.request, suspended.work)

    async def _run_until_question(self, request: ClientRequest, work: asyncio.Task[Json]) -> Json:
        try:
            questions = await request.wait_for_questions(work)
        except asyncio.CancelledError:
            _discard(request, work)
            raise
        if not questions:
            return work.result()
        request.suspend()
        state = _OUR_STATE + secrets.token_urlsafe(24)
        expiry = asyncio.get_running_loop().call_later(ANSWER_WITHIN_S, self._expire, state)
        self._suspended[state] = _Suspended(request, work, expiry)
        if len(self._suspended) > _MAX_SUSPENDED:
            self._expire(next(iter(self._suspended)))
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    def _expire(self, state: str) -> None:
        suspended = self._suspended.pop(state)
        suspended.expiry.cancel()
        _discard(suspended.request, suspended.work)


def _discard(request: ClientRequest, work: asyncio.Task[Json]) -> None:
    work.cancel()
    # Nobody will look at how it ended, which asyncio would report as a fault.
    work.add_done_callback(lambda _: work.cancelled() or work.exception())
    request.abandon_questions()


def identity_of(request: ClientRequest) -> str:
    """Is the same for a request and for its repeats."""
    asked_for = [request.params.get(key) or None for key in ("name", "uri", "arguments")]
    return digest(request.caller.scope, request.method, asked_for)
