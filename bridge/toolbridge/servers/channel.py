"""The two streams between a transport and the SDK's dispatcher, watched for what the dispatcher does not keep."""

from contextvars import Context
from typing import Any

from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.jsonrpc_dispatcher import cancelled_request_id_from_params
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse, RequestId

from toolbridge.servers.pending import PendingRequests

_CANCELLED = "notifications/cancelled"
_MAX_OPEN_QUESTIONS = 256


class Channel:
    """Notes which requests each side has yet to answer.

    That shows whose an error without an id is, and bounds the tasks that a server can start by asking.
    """

    def __init__(self, read: Any, write: Any, pending: PendingRequests) -> None:
        self.streams: tuple[Any, Any] = _Incoming(read, self), _Outgoing(write, self)
        self.replies = 0
        """How many the server has sent."""
        self._pending = pending
        self._awaited: dict[RequestId, int] = {}
        """For each of our requests, how many notifications went before it."""
        self._notifications_sent = 0
        self._notifications_read = 0
        self._questions: set[RequestId] = set()

    def note_sending(self, message: object) -> None:
        if isinstance(message, JSONRPCRequest):
            if message.method == "initialize":
                # The probe for the new revision has been given up.
                self._awaited.clear()
            if message.method != "subscriptions/listen":
                self._awaited[message.id] = self._notifications_sent
        elif isinstance(message, JSONRPCNotification):
            self._notifications_sent += 1
        if (cancelled := _cancelled_by(message)) is not None and cancelled in self._awaited:
            del self._awaited[cancelled]
            self._pending.note_abandoned(cancelled)

    def note_sent(self, message: object) -> None:
        if isinstance(message, JSONRPCResponse | JSONRPCError) and message.id is not None:
            self._questions.discard(message.id)

    def admit(self, message: object) -> bool:
        """Take note of a server's message, and say whether to handle it. An error may be given its id."""
        if isinstance(message, JSONRPCRequest):
            if len(self._questions) >= _MAX_OPEN_QUESTIONS or message.id in self._questions:
                return False
            self._questions.add(message.id)
        elif isinstance(message, JSONRPCResponse | JSONRPCError):
            if message.id is None:
                message.id = self._only_possible_cause()
            if message.id is not None:
                self._note_reply(coerce_request_id(message.id))
        elif (cancelled := _cancelled_by(message)) is not None:
            self._questions.discard(cancelled)
        return True

    def _note_reply(self, request_id: RequestId) -> None:
        self.replies += 1
        self._notifications_read = max(self._notifications_read, self._awaited.pop(request_id, 0))
        self._pending.note_answered(request_id)

    def _only_possible_cause(self) -> RequestId | None:
        # Some servers answer a notification with such an error, so each must be known to have been read.
        is_clear = (
            self._notifications_read == self._notifications_sent
            and not self._pending.has_abandoned_strangers()
        )
        return next(iter(self._awaited)) if is_clear and len(self._awaited) == 1 else None


def _cancelled_by(message: object) -> RequestId | None:
    is_cancellation = isinstance(message, JSONRPCNotification) and message.method == _CANCELLED
    return cancelled_request_id_from_params(getattr(message, "params", None)) if is_cancellation else None


class _Incoming(ObjectReceiveStream[SessionMessage | Exception]):
    def __init__(self, stream: Any, channel: Channel) -> None:
        self._stream = stream
        self._channel = channel

    @property
    def last_context(self) -> Context | None:
        """Over Streamable HTTP, the context of the request whose response brought the latest message."""
        return getattr(self._stream, "last_context", None)

    async def receive(self) -> SessionMessage | Exception:
        while True:
            item: SessionMessage | Exception = await self._stream.receive()
            if isinstance(item, Exception) or self._channel.admit(item.message):
                return item

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Outgoing(ObjectSendStream[SessionMessage]):
    def __init__(self, stream: Any, channel: Channel) -> None:
        self._stream = stream
        self._channel = channel

    async def send(self, item: SessionMessage) -> None:
        self._channel.note_sending(item.message)
        await self._stream.send(item)
        self._channel.note_sent(item.message)

    async def aclose(self) -> None:
        await self._stream.aclose()
