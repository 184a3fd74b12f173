"""What the endpoint keeps about one client. On the new revision over HTTP, that lasts for one request."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import Any

from toolbridge.core.json import Json
from toolbridge.servers.protocol import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    OLD_REVISIONS,
    ROOTS_CHANGED,
    Feature,
    RpcError,
    object_at,
)

Send = Callable[[Json], None]
RequestId = str | int


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def error_reply(request_id: object, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": request_id if _is_id(request_id) else None, "error": error.to_json()}


def drop(message: Json) -> None:
    """A `Send` for a client that is not listening."""


def is_request(message: Any) -> bool:
    """Whether a message wants a reply. Raises `RpcError` if it is not JSON-RPC."""
    match message:
        case {"method": str(), "params": params} if not isinstance(params, dict | None):
            problem = '"params" must be an object'
        case {"jsonrpc": "2.0", "method": str()}:
            if "id" not in message or _is_id(message["id"]):
                return "id" in message
            problem = '"id" must be a string or an integer'
        case {"jsonrpc": "2.0", "result": _} | {"jsonrpc": "2.0", "error": _}:
            return False
        case list():
            problem = "batches are not supported; send each message by itself"
        case _:
            problem = 'a message is an object with "jsonrpc": "2.0" and a "method"'
    raise RpcError(INVALID_REQUEST, f"Invalid request: {problem}.")


class Session:
    def __init__(self, announce: Send = drop) -> None:
        self.announce = announce
        """Sends what belongs to no request."""
        self.revision: str = OLD_REVISIONS[-1]
        self.capabilities: Json = {}
        self.log_level = "info"
        self.roots: list[Json] | None = None
        """As the client last gave them, until it says that they have changed."""
        self.servers_to_come: list[str] = []
        """Those that cannot start before the handshake is over, for its instructions to name."""
        self.last_listed: dict[Feature, object] = {}
        """A fingerprint of each list as the client knows it."""
        self.subscriptions: dict[str, Callable[[], None]] = {}
        """What ends the subscription to each URI."""
        self.running: dict[asyncio.Task[None], RequestId] = {}
        self._question_ids = itertools.count(1)
        self._questions: dict[RequestId, asyncio.Future[Json]] = {}

    def start(self, request_id: RequestId, answering: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run the work for a request where the client can cancel it."""
        task = asyncio.create_task(answering)
        self.running[task] = request_id
        task.add_done_callback(self.running.pop)
        return task

    def hear(self, message: Json) -> None:
        """Take a notification, or the reply to a question."""
        if message.get("method") == "notifications/cancelled":
            cancelled = object_at(message, "params").get("requestId")
            for task, request_id in self.running.items():
                if request_id == cancelled:
                    task.cancel()
        elif message.get("method") == ROOTS_CHANGED:
            self.roots = None
        elif "method" not in message and _is_id(message.get("id")):
            answer = self._questions.get(message["id"])
            if answer and not answer.done():
                _settle(answer, message)

    async def ask(self, send: Send, question: Json, answer: asyncio.Future[Json]) -> Json:
        """Put a request to a client of the old revisions."""
        question_id = next(self._question_ids)
        self._questions[question_id] = answer
        send({"jsonrpc": "2.0", "id": question_id, **question})
        try:
            return await answer
        except (asyncio.CancelledError, TimeoutError):
            self.announce(notification("notifications/cancelled", {"requestId": question_id}))
            raise
        finally:
            del self._questions[question_id]

    def close(self) -> None:
        for task in self.running:
            task.cancel()
        while self.subscriptions:
            self.subscriptions.popitem()[1]()


def _is_id(value: object) -> bool:
    return type(value) in (str, int)


def _settle(answer: asyncio.Future[Json], reply: Json) -> None:
    match reply:
        case {"result": dict(result)}:
            answer.set_result(result)
        case {"error": {"code": int(code), "message": str(message)}}:
            answer.set_exception(RpcError(code, message, reply["error"].get("data")))
        case _:
            answer.set_exception(RpcError(INTERNAL_ERROR, "the client's reply was not valid MCP"))
