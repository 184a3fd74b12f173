"""Reads request bodies and writes responses: JSON, server-sent events, and errors in the shape of the API called."""

import asyncio
from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope, Send

from toolbridge.core.errors import BridgeError, RequestError
from toolbridge.core.json import Json, dumps, loads
from toolbridge.dialects.base import Dialect
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.messages import MESSAGES
from toolbridge.telemetry.spans import current_request

Fields = TypeVar("Fields", bound=BaseModel)
KEEP_ALIVE = b": keep-alive\n\n"
_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class NotJson(RequestError):
    """A body that cannot be parsed at all, for which JSON-RPC has a code of its own."""


async def read_body(request: Request, max_mb: float) -> bytes:
    """The body, decompressed."""
    limit = int(max_mb * 2**20)
    chunks, size = [], 0
    headers = dict(request.scope["headers"])
    declared = headers.get(b"content-length", 0)
    if int(declared) <= limit:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                break
    body, size = b"".join(chunks), max(size, int(declared))
    encoding = headers.get(b"content-encoding", b"").decode("latin-1").lower()
    if 0 < size <= limit and encoding not in ("", "identity"):
        from toolbridge_server.web.compression import decompress

        body = await asyncio.to_thread(decompress, body, encoding, limit)
    if max(size, len(body)) > limit:
        message = f"The request is larger than {max_mb:g} MB (http.max_body_mb)."
        raise BridgeError(message, status=413, code="request_too_large")
    return body


async def read_json(request: Request, max_mb: float) -> Json:
    try:
        body = loads((await read_body(request, max_mb)).removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        if "recursion" in str(error):
            raise RequestError(None, "The request body is nested more than 200 deep.") from None
        raise NotJson(None, f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise RequestError(None, "The request body must be a JSON object.")
    return body


async def read_fields(request: Request, model: type[Fields], max_mb: float) -> Fields:
    """The body of a POST, or else the query, checked against `model`. An error names the field."""
    try:
        if request.method == "POST":
            return model.model_validate(await read_json(request, max_mb), strict=True)
        return model.model_validate(dict(request.query_params))
    except ValidationError as error:
        problem = error.errors()[0]
        fix = (
            "is required" if problem["type"] == "missing" else problem["msg"].replace("Input should", "must")
        )
        raise RequestError(".".join(map(str, problem["loc"])), fix) from None


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(body), status, headers, media_type="application/json")


def dialect_of(scope: Scope) -> Dialect:
    """The dialect in whose shape a request's errors go. The two of OpenAI share one."""
    is_anthropic = any(name == b"anthropic-version" for name, _ in scope["headers"])
    return MESSAGES if is_anthropic or scope["path"].startswith("/v1/messages") else CHAT


def refuse(error: BridgeError, dialect: Dialect) -> Response:
    """Note on the open request why it failed, and give the response that says so."""
    if request := current_request():
        request.failed(error)
    return error_response(error, dialect)


def error_response(error: BridgeError, dialect: Dialect = CHAT) -> Response:
    return json_response(dialect.error_body(error), error.status, error.headers)


class EventStream:
    """A streamed response. It begins with the first write, so an error until then can have its own status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = False

    async def write(self, data: bytes, headers: Mapping[str, str], *, last: bool = False) -> None:
        """Send events that are already encoded. Only the first write sends its `headers`."""
        if not self.has_begun:
            self.has_begun = True
            raw = [(name.encode(), value.encode()) for name, value in {**_HEADERS, **headers}.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
