"""Prepares a remote server's responses for the SDK, which reads a body of any size and refuses half an emoji."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from urllib.parse import urljoin, urlsplit

import httpx2

from toolbridge.core.json import dumps, mended
from toolbridge.servers.framing import TOO_LARGE, Line, LineSplitter, error_in_place_of, error_reply
from toolbridge.servers.protocol import MAX_MESSAGE_BYTES
from toolbridge.servers.transport import ConnectionState

_Chunks = AsyncGenerator[bytes, None]
_DEFAULT_PORTS = {"http": 80, "https": 443}


def guard_body(response: httpx2.Response, state: ConnectionState, sse_url: str | None) -> None:
    """Replace the body with one that is bounded and mended. `sse_url` is given on the old SSE transport."""
    original = httpx2.Response(
        response.status_code, headers=response.headers, stream=response.stream, request=response.request
    )
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        chunks = _whole(original)
    elif sse_url and response.request.method == "GET":
        chunks = _from_endpoint(_event_lines(original), sse_url, state)
    else:
        chunks = _event_lines(original)
    response.headers.pop("content-encoding", None)
    response.stream = _Body(original, chunks)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, original: httpx2.Response, chunks: _Chunks) -> None:
        self._original = original
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._original.aclose()


async def _whole(response: httpx2.Response) -> _Chunks:
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                yield dumps(error_reply(None, TOO_LARGE))
                return
    yield mended(body)


async def _event_lines(response: httpx2.Response) -> _Chunks:
    splitter, after_return = LineSplitter(), False
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            # A line ends in CR, LF or both, and a chunk may end between the two.
            rest = chunk.removeprefix(b"\n") if after_return else chunk
            after_return = chunk.endswith(b"\r")
            for line in splitter.feed(rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")):
                yield _usable(line) + b"\n"


def _usable(line: Line) -> bytes:
    if not line.is_too_large:
        return mended(line.text)
    error = error_in_place_of(line)
    return b"data: " + dumps(error) if error else b":"


async def _from_endpoint(lines: _Chunks, url: str, state: ConnectionState) -> _Chunks:
    """The stream from its `endpoint` event on. The SDK hangs on whatever goes wrong before it has a good one."""
    async with aclosing(lines):
        state.report("it opened an event stream, but named no endpoint for messages")
        if (named := await _named_endpoint(lines)) is None:
            return
        own, endpoint = urlsplit(url), urlsplit(urljoin(url, named))
        if _origin(endpoint.geturl()) != _origin(url):
            state.report_conclusive(
                f"it asks for messages at another origin, {_origin(endpoint.geturl())}, which is not sent its "
                'credentials. If that is the same server, use that origin in "url", or correct its public address'
            )
            return
        state.report(None)
        yield f"event: endpoint\ndata: {endpoint._replace(netloc=own.netloc).geturl()}\n\n".encode()
        async for line in lines:
            yield line


async def _named_endpoint(lines: _Chunks) -> str | None:
    event, data = b"", b""
    with suppress(httpx2.RequestError):
        async for line in lines:
            match line.partition(b":"):
                case b"event", _, value:
                    event = value.strip()
                case b"data", _, value:
                    data = value.strip()
                case b"\n", _, _:
                    if event == b"endpoint":
                        return data.decode()
                    event, data = b"", b""
    return None


def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS.get(parts.scheme)}")
    return f"{parts.scheme}://{host}"[:200]
