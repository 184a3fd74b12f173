"""The endpoint over Streamable HTTP. A reply is plain JSON unless something has to be sent ahead of it."""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from mcp.shared import inbound
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, dumps, object_at
from toolbridge.engine import Engine
from toolbridge.servers.protocol import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    OLD_REVISIONS,
    PARSE_ERROR,
    RpcError,
)
from toolbridge_server.mcp.backlog import has_room
from toolbridge_server.mcp.endpoint import Endpoint
from toolbridge_server.mcp.large_results import LargeResults
from toolbridge_server.mcp.request import ClientRequest, has_envelope
from toolbridge_server.mcp.session import Session, drop, error_reply, is_request
from toolbridge_server.web.identities import wait_until_revoked
from toolbridge_server.web.middleware import cancel_on_disconnect
from toolbridge_server.web.responses import KEEP_ALIVE, EventStream, NotJson, json_response, read_json

_SESSION_HEADER = "mcp-session-id"
_MAX_SESSIONS = 10_000
_KEEP_ALIVE_S = 25
_STATUS_OF_ERROR = {METHOD_NOT_FOUND: 404, MISSING_CAPABILITY: 400}
_STREAM_HEADERS = {"cache-control": "no-cache, no-transform"}


class _Refused(Exception):
    def __init__(self, status: int, error: RpcError) -> None:
        self.status = status
        self.error = error


class _OwnedSession(NamedTuple):
    session: Session
    account: object


class _Outbox:
    """What is waiting to be written to one response."""

    def __init__(self, *, can_stream: bool) -> None:
        self.can_stream = can_stream
        self._messages = asyncio.Queue[tuple[Json | None, int]]()
        self._waiting_bytes = 0

    def put(self, message: Json) -> None:
        if "method" not in message:
            self._messages.put_nowait((message, 0))
        elif self.can_stream and has_room(message, self._waiting_bytes):
            size = len(dumps(message))
            self._waiting_bytes += size
            self._messages.put_nowait((message, size))

    def close(self, *_: object) -> None:
        self._messages.put_nowait((None, 0))

    async def next(self) -> Json | None:
        """The next message, an empty one after a long silence, or `None` at the end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_KEEP_ALIVE_S if self.can_stream else None):
                message, size = await self._messages.get()
                self._waiting_bytes -= size
                return message
        return {}

    async def stream(self, send: Send, message: Json | None, fit: Callable[[Json], Json] = dict) -> None:
        events = EventStream(send)
        while message is not None:
            event = b"event: message\ndata: %b\n\n" % dumps(fit(message)) if message else KEEP_ALIVE
            await events.write(event, _STREAM_HEADERS)
            message = await self.next()
        await events.write(b"", _STREAM_HEADERS, last=True)

    async def pad(self, send: Send, session: Session, request_id: object) -> None:
        """Keep a slow reply alive with the white space that JSON may start with.

        Clients on the Python SDK refuse an event of over 1 MB, and take JSON of any size.
        """
        body, headers = EventStream(send), _STREAM_HEADERS | {"content-type": "application/json"}
        message: Json | None = {}
        while message is not None and (not message or "method" in message):
            if message:
                session.announce(message)
            await body.write(b"\n", headers)
            message = await self.next()
        reply = message or error_reply(request_id, RpcError(INTERNAL_ERROR, "The request was cancelled."))
        await body.write(dumps(reply), headers, last=True)


def _needs_own_stream(rpc: ClientRequest) -> bool:
    """Whether the client expects messages ahead of the reply that could reach it in no other way."""
    if rpc.is_new:
        return rpc.wants_progress or rpc.log_level is not None or rpc.method == "subscriptions/listen"
    return rpc.session.announce is drop and (rpc.wants_progress or bool(rpc.capabilities))


class McpOverHttp:
    """The ASGI app for `/mcp`. It keeps the sessions of clients on the old revisions."""

    def __init__(self, engine: Engine, stopping: asyncio.Event) -> None:
        """`stopping` ends the streams that would otherwise keep the server from shutting down."""
        self._engine = engine
        self._endpoint = Endpoint(engine)
        self._stopping = stopping
        self._large_results = LargeResults()
        self._sessions: OrderedDict[str, _OwnedSession] = OrderedDict()
        """Least recently used first. An IDE may be idle for days, so only their number is limited."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, message = Request(scope, receive), {}
        try:
            if request.method == "POST":
                message = await self._read(request)
                await self._post(request, message, send)
            elif request.method not in ("GET", "DELETE") or _SESSION_HEADER not in request.headers:
                raise _Refused(
                    405, RpcError(INVALID_REQUEST, "This is an MCP endpoint: POST a request to it.")
                )
            elif request.method == "GET":
                await self._announce(request, send)
            else:
                self._session(request)
                self._sessions.pop(request.headers[_SESSION_HEADER]).session.close()
                await Response(status_code=204)(scope, receive, send)
        except _Refused as refusal:
            headers = {"allow": "POST"} if refusal.status == 405 else None
            reply = error_reply(message.get("id"), refusal.error)
            await json_response(reply, refusal.status, headers)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _read(self, request: Request) -> Json:
        try:
            return await read_json(request, self._engine.config.http.max_body_mb)
        except BridgeError as error:
            code = PARSE_ERROR if isinstance(error, NotJson) else INVALID_REQUEST
            raise _Refused(error.status, RpcError(code, error.message)) from None

    async def _post(self, request: Request, message: Json, send: Send) -> None:
        try:
            wants_reply = is_request(message)
        except RpcError as error:
            raise _Refused(400, error) from None
        revision = request.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, OLD_REVISIONS[-1])
        is_new = has_envelope(message) or revision not in OLD_REVISIONS
        if is_new and wants_reply:
            self._check_envelope(request, message)
        # A request that names no session is served alone, which lets a script skip the handshake.
        is_alone = is_new or message.get("method") == "initialize" or _SESSION_HEADER not in request.headers
        session = Session() if is_alone else self._session(request)
        if not wants_reply:
            session.receive(message)
            await Response(status_code=202)(request.scope, request.receive, send)
            return
        try:
            await self._engine.toolbox(request.scope["caller"]).allowance.take_request()
            await self._reply(request, session, message, send)
        finally:
            if is_alone:
                session.close()

    async def _reply(self, request: Request, session: Session, message: Json, send: Send) -> None:
        accepted = request.headers.get("accept", "*/*")
        outbox = _Outbox(can_stream="text/event-stream" in accepted or "*/*" in accepted)
        rpc = ClientRequest(session, request.scope["caller"], message, outbox.put)
        if collected := self._large_results.collect(rpc):
            await json_response(collected)(request.scope, request.receive, send)
            return
        is_endless = rpc.method == "subscriptions/listen"
        if not outbox.can_stream and is_endless:
            raise _Refused(406, RpcError(INVALID_REQUEST, "Accept must include text/event-stream."))
        if not outbox.can_stream and not rpc.is_new:
            rpc.withhold_capabilities()
        work = session.start(rpc.id, self._endpoint.answer(rpc))
        work.add_done_callback(outbox.close)
        if is_endless:
            self._end_with_access(work, rpc.caller)
        try:
            # No stream can be resumed, so the result of a client that has left could never be delivered.
            with cancel_on_disconnect(request.receive):
                first = await outbox.next()
                if first == {} and not _needs_own_stream(rpc):
                    await outbox.pad(send, session, rpc.id)
                    return
                if not first or "method" in first:
                    user_agent = request.headers.get("user-agent", "")
                    await outbox.stream(send, first, partial(self._large_results.as_event, rpc, user_agent))
                    return
        finally:
            work.cancel()
        status = _STATUS_OF_ERROR.get(first["error"]["code"], 200) if rpc.is_new and "error" in first else 200
        is_opening = rpc.method == "initialize" and "result" in first
        headers = {_SESSION_HEADER: self._register(session, rpc.caller)} if is_opening else None
        await json_response(first, status, headers)(request.scope, request.receive, send)

    async def _announce(self, request: Request, send: Send) -> None:
        session, outbox = self._session(request), _Outbox(can_stream=True)
        # A client that opens a second stream has given up on the first.
        session.cancel(_SESSION_HEADER)
        work = session.start(
            _SESSION_HEADER, self._endpoint.announce_changes(session, request.scope["caller"])
        )
        work.add_done_callback(outbox.close)
        self._end_with_access(work, request.scope["caller"])
        try:
            with session.announcing_to(outbox.put), cancel_on_disconnect(request.receive):
                await outbox.stream(send, {})
        finally:
            work.cancel()

    def _check_envelope(self, request: Request, message: Json) -> None:
        verdict: object = inbound.classify_inbound_request(message, headers=request.headers)
        if repeated := inbound.find_duplicated_routing_header(request.headers.items()):
            raise _Refused(400, RpcError(INVALID_REQUEST, f"The {repeated} header appears more than once."))
        if isinstance(verdict, inbound.InboundModernRoute) and message["method"] == "tools/call":
            params = message["params"]
            if tool := self._engine.toolbox(request.scope["caller"]).tools.get(str(params.get("name"))):
                arguments = object_at(params, "arguments")
                verdict = inbound.validate_mcp_param_headers(tool.input_schema, arguments, request.headers)
        if isinstance(verdict, inbound.InboundLadderRejection):
            raise _Refused(400, RpcError(verdict.code, verdict.message, verdict.data))

    def _session(self, request: Request) -> Session:
        session_id = request.headers[_SESSION_HEADER]
        owned = self._sessions.get(session_id)
        if owned is None or owned.account != request.scope["caller"].identity.account:
            raise _Refused(404, RpcError(INVALID_REQUEST, "Session not found; initialize a new one."))
        self._sessions.move_to_end(session_id)
        return owned.session

    def _register(self, session: Session, caller: Caller) -> str:
        if len(self._sessions) >= _MAX_SESSIONS:
            idle = (session_id for session_id, owned in self._sessions.items() if owned.session.is_idle)
            self._sessions.pop(next(idle, next(iter(self._sessions)))).session.close()
        session_id = secrets.token_urlsafe(24)
        self._sessions[session_id] = _OwnedSession(session, caller.identity.account)
        return session_id

    def _end_with_access(self, work: asyncio.Task[None], caller: Caller) -> None:
        """Cancel endless work when the bridge stops, or its caller's key is revoked or their token expires."""
        revoked = wait_until_revoked(self._engine, caller, "mcp")
        ends = [*map(asyncio.create_task, (self._stopping.wait(), revoked))]

        def cancel_all(_: object) -> None:
            for task in (work, *ends):
                task.cancel()

        for task in (work, *ends):
            task.add_done_callback(cancel_all)
