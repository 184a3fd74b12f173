"""Closes connections whose client has stalled, in sending a request or in reading its reply.

uvicorn only times out between requests, so such clients would hold their sockets, and their places among
`http.max_requests`, for good.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from toolbridge.core.errors import BridgeError
from toolbridge_server.web.responses import dialect_of, error_response

_SLOWEST_BYTES_PER_S = 1024
_MAX_HEAD_BYTES = 2**20


def impatient_protocol(timeout_s: Callable[[], float]) -> type[asyncio.Protocol]:
    """The class for uvicorn's `http` setting. `timeout_s` is asked each time, so that a reload applies."""
    return type("Protocol", (_ImpatientProtocol,), {"_timeout_s": staticmethod(timeout_s)})


class _ImpatientProtocol(HttpToolsProtocol):
    """uvicorn's HTTP/1.1 connection with two timers. Neither runs while it is the client that waits."""

    _timeout_s: Callable[[], float]
    _reading: asyncio.TimerHandle | None = None
    _read_by = 0.0
    _writing: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._reading, self._writing)):
            timer.cancel()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._head_bytes = 0
        self._stop_awaiting()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is None or self.cycle.scope is not self.scope:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self._refuse(BridgeError("The request's headers are larger than 1 MB.", status=431))
        if self._reading is None:
            if self._is_clients_turn:
                self._await_request()
        elif self._is_in_body:
            # A long upload earns time as it goes. A trickle earns too little.
            earned = self._read_by + len(data) / _SLOWEST_BYTES_PER_S
            self._read_by = min(earned, self.loop.time() + self._timeout_s())

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._stop_awaiting()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing:
            self._writing.cancel()

    @property
    def _is_in_body(self) -> bool:
        return self.cycle is not None and self.cycle.more_body and not self.cycle.response_complete

    @property
    def _is_clients_turn(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body

    def _await_request(self) -> None:
        self._read_by = self.loop.time() + self._timeout_s()
        self._reading = self.loop.call_later(self._timeout_s(), self._check_sender)

    def _stop_awaiting(self) -> None:
        if self._reading:
            self._reading.cancel()
            self._reading = None

    def _check_sender(self) -> None:
        if self.pipeline:
            # The bridge has stopped reading until it has answered an earlier request.
            self._await_request()
        elif (left := self._read_by - self.loop.time()) > 0:
            self._reading = self.loop.call_later(left, self._check_sender)
        elif self._is_in_body:
            message = "The request's body stalled or came too slowly (http.client_timeout_s)."
            self._refuse(BridgeError(message, status=408, code="request_timeout"))
        else:
            self.transport.close()

    def _check_reader(self, unsent_before: int | None) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent_before is None or unsent < unsent_before:
            self._writing = self.loop.call_later(self._timeout_s(), self._check_reader, unsent)
        else:
            self.transport.abort()

    def _refuse(self, error: BridgeError) -> None:
        """Close the connection, with `error` as the reply unless another has begun. The app sees a hang-up."""
        is_answering = self.cycle and self.cycle.response_started and not self.cycle.response_complete
        if not is_answering and not self.transport.is_closing():
            reply = error_response(error, dialect_of({"path": "", "headers": [], **(self.scope or {})}))
            headers = b"".join(b"%b: %b\r\n" % each for each in reply.raw_headers)
            self.transport.write(
                b"%b%bconnection: close\r\n\r\n%b" % (STATUS_LINE[error.status], headers, bytes(reply.body))
            )
        self.transport.close()
