"""Requests to a model provider, as raw JSON over the `openai` client's connections and retries."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx2
import openai

from toolbridge import wire
from toolbridge.approval import without_codes
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.interface import Dialect, Reply
from toolbridge.dialects.sse import EventReader
from toolbridge.errors import UpstreamError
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
    client: openai.AsyncOpenAI
    identity: str
    """Tells one provider from another, so that reasoning goes back only to the one that made it."""
    dialect: Dialect = CHAT
    headers: Mapping[str, str | openai.Omit] = field(default_factory=dict)

    async def ask(
        self,
        body: Json,
        on_headers: Callable[[dict[str, str]], None],
        on_events: Callable[[list[Json]], Awaitable[None]],
    ) -> tuple[Reply, bool]:
        """Get one reply, and say whether it came as a stream, whose events went to `on_events`."""
        content = without_codes(wire.dumps(body))
        sending = self.client.post(
            self.dialect.path,
            cast_to=httpx2.Response,
            content=content,
            stream=True,
            options={"headers": self.headers},
        )
        async with _response(sending) as response:
            on_headers(_headers_to_pass(response))
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                whole = await response.aread()
                if not whole.lstrip().startswith((b"data:", b"event:", b":")):
                    return self.dialect.read_reply(_parse(whole)), False
            return await self._assemble(response, on_events), True

    async def get(self, path: str) -> Json:
        sending = self.client.get(path, cast_to=httpx2.Response, options={"headers": self.headers})
        async with _response(sending) as response:
            return _parse(response.content)

    async def _assemble(
        self, response: httpx2.Response, on_events: Callable[[list[Json]], Awaitable[None]]
    ) -> Reply:
        assembler, ended, has_shown = self.dialect.assembler(), False, False
        async for batch in _event_batches(response):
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


async def _event_batches(response: httpx2.Response) -> AsyncIterator[list[bytes]]:
    reader, chunks = EventReader(), response.aiter_bytes()
    async for chunk in chunks:
        batch = reader.feed(chunk)
        yield batch
        if _END in batch:
            # Reading to the end lets the connection be used again, but some servers never close the stream.
            with anyio.move_on_after(0.05), suppress(httpx2.HTTPError):
                await anext(chunks, None)
            return
    yield reader.finish()


@asynccontextmanager
async def _response(sending: Awaitable[httpx2.Response]) -> AsyncIterator[httpx2.Response]:
    try:
        response = await sending
        try:
            yield response
        finally:
            if not response.is_closed:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
    except openai.APIStatusError as error:
        raise _refusal(error.response) from None
    except (openai.APITimeoutError, httpx2.TimeoutException):
        raise UpstreamError("The upstream did not answer in time.", status=504) from None
    except (openai.APIConnectionError, httpx2.HTTPError) as error:
        raise UpstreamError(f"The connection to the upstream failed: {error.__cause__ or error}") from None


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


def _refusal(response: httpx2.Response) -> UpstreamError:
    try:
        detail = _detail(wire.loads(response.content))
    except ValueError:
        detail = {"message": response.text[:2000] or f"The upstream answered HTTP {response.status_code}."}
    status = response.status_code if response.status_code >= 400 else 502
    return UpstreamError(
        str(detail["message"]), status=status, detail=detail, headers=_headers_to_pass(response)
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


def _headers_to_pass(response: httpx2.Response) -> dict[str, str]:
    return {name: value for name, value in response.headers.items() if name.startswith(_PASSED_BACK)}
