"""What the endpoint keeps about one client. On the new revision over HTTP, that lasts for one request."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio

from toolbridge.core.json import Json, object_at
from toolbridge.servers.protocol import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    OLD_REVISIONS,
    ROOTS_CHANGED,
    Feature,
    RpcError,
)
from toolbridge_server.mcp.revisions import relayed_capabilities

Send = Callable[[Json], None]
RequestId = str | int

# A client gives its roots without asking its user.
ROOTS_WITHIN_S = 5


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
    """One client's negotiated settings, running requests, open questions and subscriptions."""

    def __init__(self, announce: Send = drop) -> None:
        self.announce = announce
        """Sends what belongs to no request."""
        self.revision: str = OLD_REVISIONS[-1]
        self.capabilities: Json = {}
        self.client_info: Json = {}
        self.log_level = "info"
        self.roots: list[Json] | None = None
        """As the client last gave them, until it says that they have changed."""
        self.servers_to_come: list[str] = []
        """Servers that cannot start until the handshake is over. The handshake's instructions name them."""
        self.last_listed: dict[Feature, object] = {}
        """A fingerprint of each list as the client knows it."""
        self.introduced: frozenset[str] = frozenset()
        """The servers whose instructions the client has been given."""
        self.latest_search: tuple[str, Collection[str]] = ("", ())
        """Its query, and the tools that it found."""
        self._subscriptions: dict[str, Callable[[], None]] = {}
        """What ends the subscription to each URI."""
        self._running: dict[asyncio.Task[None], RequestId] = {}
        self._question_ids = itertools.count(1)
        self._questions: dict[RequestId, asyncio.Future[Json]] = {}

    @property
    def is_idle(self) -> bool:
        return not self._running

    @property
    def subscription_count(self) -> int:
        return len(self._subscriptions)

    def negotiate(self, revision: str, capabilities: Json, client_info: Json) -> None:
        self.client_info = client_info
        self.revision = revision if revision in OLD_REVISIONS else OLD_REVISIONS[-1]
        self.capabilities = relayed_capabilities(capabilities)

    def set_log_level(self, level: str) -> None:
        self.log_level = level

    def expect_servers(self, names: list[str]) -> None:
        self.servers_to_come = names

    def note_introduced(self, servers: Iterable[str]) -> None:
        self.introduced = self.introduced.union(servers)

    def note_search(self, query: str, found: Collection[str]) -> None:
        self.latest_search = (query, found)

    def note_listed(self, feature: Feature, fingerprint: object) -> None:
        self.last_listed[feature] = fingerprint

    def subscribe(self, uri: str, end: Callable[[], None]) -> None:
        self.unsubscribe(uri)
        self._subscriptions[uri] = end

    def unsubscribe(self, uri: str) -> None:
        if end := self._subscriptions.pop(uri, None):
            end()

    @contextmanager
    def announcing_to(self, send: Send) -> Iterator[None]:
        self.announce = send
        try:
            yield
        finally:
            # A newer stream may have taken over.
            if self.announce == send:
                self.announce = drop

    def cancel(self, request_id: object) -> None:
        for task, each in self._running.items():
            if each == request_id:
                task.cancel()

    def start(self, request_id: RequestId, answering: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run the work for a request where the client can cancel it."""
        task = asyncio.create_task(answering)
        self._running[task] = request_id
        task.add_done_callback(self._running.pop)
        return task

    def receive(self, message: Json) -> None:
        """Take a notification, or the reply to a question."""
        if message.get("method") == "notifications/cancelled":
            self.cancel(object_at(message, "params").get("requestId"))
        elif message.get("method") == ROOTS_CHANGED:
            self.forget_roots()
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

    async def ask_roots(self, send: Send) -> list[Json]:
        """The client's roots. `send` carries the question only if the session has no stream of its own."""
        if self.roots is None:
            # A question on the request's stream would make its reply an event, whose size clients limit.
            send = send if self.announce is drop else self.announce
            question, answer = {"method": "roots/list"}, asyncio.get_running_loop().create_future()
            with anyio.move_on_after(ROOTS_WITHIN_S):
                self.roots = await roots_in(self.ask(send, question, answer))
        return self.roots or []

    def forget_roots(self) -> None:
        self.roots = None

    def close(self) -> None:
        for task in self._running:
            task.cancel()
        while self._subscriptions:
            self._subscriptions.popitem()[1]()


async def roots_in(reply: Awaitable[Json]) -> list[Json]:
    with suppress(RpcError):
        if isinstance(roots := (await reply).get("roots"), list):
            return roots
    return []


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
