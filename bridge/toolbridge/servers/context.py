"""The client that a request is made for: where its progress goes, and who answers the server's questions.

A server may ask for user input (elicitation), a model's reply (sampling) or the client's folders (roots). On the old
revisions it sends a request of its own. On the new one it returns `input_required`, and the request is made again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import anyio

from toolbridge.core.json import Json, object_at
from toolbridge.servers.protocol import INTERNAL_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError

_CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}

_MAX_ROUNDS = 32
_MAX_QUESTIONS_IN_A_ROUND = 256
_INPUT_POLL_S = 0.25

# MCP has no word for "I have taken up the roots", so a server gets this long after the answer.
_ROOTS_TAKE_UP_S = 0.25
# A server need not ask again when it is told of a change.
_ROOTS_WAIT_S = 2


class RequestContext:
    """The client behind a request.

    This base class is one that cannot be asked anything, such as a chat request. The MCP endpoint extends it.
    """

    client: object = None
    """The same object for the requests of one MCP client, and `None` for others."""
    owner: str | None = None
    """The scope of the caller behind an MCP client, and `None` for others."""
    has_session = False
    """Whether the client's later requests can be told from another's."""
    capabilities: Mapping[str, Any] = {}
    log_level: str | None = None
    wants_progress = False
    extra_params: Mapping[str, Any] = {}
    """What the client sent that is meant for the server: its `_meta`, and its answers from an earlier round."""
    handles_input_required = False
    """Whether an `input_required` result can be handed to the client as it is."""

    def notify(self, method: str, params: Json) -> None:
        """Pass on a progress or log notification."""

    async def ask(self, method: str, params: Json) -> Json:
        """The client's result for a request that it has the capability for."""
        raise NotImplementedError

    async def roots(self) -> list[Json]:
        """The roots of a client that has the capability, for a server that keeps them."""
        return []

    def can_answer(self, method: str, params: Json) -> bool:
        declared = self.capabilities.get(_CAPABILITY_FOR.get(method, ""))
        if declared is None or method != "elicitation/create":
            return declared is not None
        # A client that names no mode has the one that came first.
        return str(params.get("mode", "form")) in (declared or ("form",))

    async def answer(self, method: str, params: Json) -> Json:
        """The answer to a server's question. Raises `RpcError` if there can be none."""
        if self.can_answer(method, params):
            return await self.ask(method, params)
        if method == "roots/list":
            return {"roots": []}
        if method not in _CAPABILITY_FOR:
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        raise RpcError(
            INVALID_REQUEST, f"the server needs {_CAPABILITY_FOR[method]}, which this client does not support"
        )


NO_CLIENT = RequestContext()


async def resolve_input_required(
    send: Callable[[Json], Awaitable[Json]], params: Json, context: RequestContext
) -> Json:
    """Send a request again, with the answers, while it returns `input_required`, unless the client does that."""
    extra = dict(context.extra_params)
    for _ in range(_MAX_ROUNDS):
        result = await send(params | extra)
        if result.get("resultType") != "input_required" or context.handles_input_required:
            return result
        extra = {"_meta": object_at(extra, "_meta")}
        if "requestState" in result:
            extra["requestState"] = result["requestState"]
        if questions := object_at(result, "inputRequests"):
            extra["inputResponses"] = await _answer_all(questions, context)
        else:
            await asyncio.sleep(_INPUT_POLL_S)
    raise RpcError(INTERNAL_ERROR, f"the server still asked for input after {_MAX_ROUNDS} rounds")


async def _answer_all(questions: Json, context: RequestContext) -> Json:
    if len(questions) > _MAX_QUESTIONS_IN_A_ROUND:
        raise RpcError(INTERNAL_ERROR, f"the server asked over {_MAX_QUESTIONS_IN_A_ROUND} questions at once")
    asking = [
        asyncio.ensure_future(
            context.answer(str(object_at(questions, key).get("method")), object_at(question, "params"))
        )
        for key, question in questions.items()
    ]
    try:
        return dict(zip(questions, await asyncio.gather(*asking), strict=True))
    finally:
        for task in asking:
            task.cancel()


class CachedRoots:
    """The roots of a server that asks outside any call and caches the answer, as the filesystem server does."""

    def __init__(self, host: RequestContext | None, given: Sequence[Json] | None = None) -> None:
        self.given = given
        """What the server is told. With `None`, the host is asked each time."""
        self.are_wanted = False
        """Whether the server has asked for roots outside a call."""
        self._host = host or NO_CLIENT
        self._taken_up: asyncio.Event | None = None

    def give(self, roots: Sequence[Json]) -> bool:
        """Answer with `roots` from now on, and say whether they are new."""
        is_new, self.given = roots != self.given, roots
        return is_new

    def covers(self, *, in_call: bool) -> bool:
        """Whether a request for roots is answered here, and not by the client of a call that happens to be running."""
        is_hosts = self.are_wanted and self._host.can_answer("roots/list", {})
        return not in_call or is_hosts or self.given is not None

    async def answer(self) -> Json:
        self.are_wanted = True
        taken_up = self.expect_question()
        try:
            if self.given is None:
                return await self._host.answer("roots/list", {})
            return {"roots": self.given}
        finally:
            asyncio.get_running_loop().call_later(_ROOTS_TAKE_UP_S, taken_up.set)

    def expect_question(self) -> asyncio.Event:
        if self._taken_up is None or self._taken_up.is_set():
            self._taken_up = asyncio.Event()
        return self._taken_up

    async def wait_taken_up(self) -> None:
        """A call that went ahead of the roots would be judged by the folders that the server had before."""
        if (taken_up := self._taken_up) and not taken_up.is_set():
            with anyio.move_on_after(_ROOTS_WAIT_S):
                await taken_up.wait()
            taken_up.set()
