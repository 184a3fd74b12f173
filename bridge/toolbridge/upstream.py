"""Requests to a model provider, as raw JSON."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio

from toolbridge import wire
from toolbridge.approval import without_codes
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.interface import Dialect, Reply
from toolbridge.dialects.sse import EventReader
from toolbridge.errors import UpstreamError
from toolbridge.transports import Answer, Transport
from toolbridge.wire import Json

# What a client's SDK uses to pace itself, and what a provider's support asks for.
_PASSED_BACK = (
    "retry-after",
    "x-should-retry",
    "x-ratelimit-",
    "x-request-id",
    "request-id",
    "openai-processing-ms",
)
_END = b"[DONE]"
_OVERFLOW = re.compile(
    r"context.{0,3}(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (prompt length|number of tokens)|reduce the length",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Upstream:
    transport: Transport
    identity: str
    """Tells one provider from another, so that reasoning goes back only to the one that made it."""
    dialect: Dialect = CHAT
    headers: Mapping[str, str] = field(default_factory=dict)

    async def ask(
        self,
        body: Json,
        on_headers: Callable[[dict[str, str]], None],
        on_events: Callable[[list[Json]], Awaitable[None]],
    ) -> tuple[Reply, bool]:
        """Get one reply, and say whether it came as a stream, whose events went to `on_events`."""
        content = without_codes(wire.dumps(body))
        async with self.transport.request("POST", self.dialect.path, content, self.headers) as answer:
            await _raise_refusal(answer)
            on_headers(_headers_to_pass(answer))
            if answer.headers.get("content-type", "").startswith("text/event-stream"):
                return await self._assemble(answer.chunks(), on_events), True
            whole = await answer.read()
            if whole.lstrip().startswith((b"data:", b"event:", b":")):
                return await self._assemble(_only(whole), on_events), True
            return self.dialect.read_reply(_parse(whole)), False

    async def get(self, path: str) -> Json:
        async with self.transport.request("GET", path, None, self.headers) as answer:
            await _raise_refusal(answer)
            return _parse(await answer.read())

    async def _assemble(
        self, chunks: AsyncIterator[bytes], on_events: Callable[[list[Json]], Awaitable[None]]
    ) -> Reply:
        assembler, ended, has_shown = self.dialect.assembler(), False, False
        async for batch in _event_batches(chunks):
            shown = []
            try:
                for data in batch:
                    ended = ended or data == _END
                    if not ended and (event := assembler.feed(_parse(data))):
                        shown.append(event)
                        has_shown = True
            except UpstreamError as error:
                error.is_mid_reply = has_shown
                raise
            finally:
                # Text that came in the same read as an error is still the client's.
                if shown:
                    await on_events(shown)
        return assembler.finish(ended=ended)


def is_overflow(error: UpstreamError) -> bool:
    described = f"{error.detail.get('code')} {error.detail.get('type')} {error.message[:2000]}"
    return error.status == 413 or (error.status != 429 and bool(_OVERFLOW.search(described)))


async def _event_batches(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    reader = EventReader()
    async for chunk in chunks:
        batch = reader.feed(chunk)
        yield batch
        if _END in batch:
            # Reading to the end lets the connection be used again, but some servers never close the stream.
            with anyio.move_on_after(0.05), suppress(Exception):
                await anext(chunks, None)
            return
    yield reader.finish()


async def _only(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk


def _parse(data: bytes) -> Json:
    try:
        body = wire.loads(data)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise UpstreamError(f"The upstream sent something other than a JSON object: {data[:200]!r}")
    if body.get("error"):
        # Routers report errors under status 200, and every provider does once a stream has begun.
        detail = _detail(body)
        code = detail.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
        raise UpstreamError(str(detail["message"]), status=status, detail=detail)
    return body


async def _raise_refusal(answer: Answer) -> None:
    if answer.status < 300:
        return
    if answer.status < 400:
        raise UpstreamError(
            f"The upstream redirects to {answer.headers.get('location', '')[:200]!r}; correct its base URL."
        )
    body = await answer.read()
    try:
        detail = _detail(wire.loads(body))
    except ValueError:
        detail = {
            "message": body[:2000].decode(errors="replace") or f"The upstream answered HTTP {answer.status}."
        }
    raise UpstreamError(
        str(detail["message"]), status=answer.status, detail=detail, headers=_headers_to_pass(answer)
    )


def _detail(body: Any) -> Json:
    """A provider's error object, whichever way it was wrapped."""
    match body:
        case [dict(only)] | {"error": dict(only)}:
            return _detail(only)
        case {"message": str()}:
            return dict(body)
        case {"error": str(message)} | {"detail": str(message)}:
            return {"message": message}
    return {"message": wire.to_text(body)[:2000]}


def _headers_to_pass(answer: Answer) -> dict[str, str]:
    return {name: value for name, value in answer.headers.items() if name.startswith(_PASSED_BACK)}
