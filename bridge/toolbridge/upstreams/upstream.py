"""The requests that the bridge makes of a provider: for a reply, for a count of tokens, and for plain JSON."""

import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from toolbridge.core.codes import without_codes
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import BYTES_PER_TOKEN, Json, dumps, loads
from toolbridge.dialects.base import Dialect, Reply
from toolbridge.dialects.common import picked
from toolbridge.upstreams.capabilities import ResolvedProfile
from toolbridge.upstreams.errors import headers_to_pass, read_error, without_keys
from toolbridge.upstreams.sse import EventReader
from toolbridge.upstreams.transports import Transport

_BETA = "anthropic-beta"
_END = b"[DONE]"
_STREAM_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
# Providers scale an image down to about this, whatever its size in bytes.
_IMAGE_TOKENS = 1600
_NO_SUCH_MODEL = re.compile(r"model_not_found|model: ")
_IMAGE_DATA = re.compile(rb'(?:;base64,|"data":")[A-Za-z0-9+/=]{100,}')


@dataclass(frozen=True)
class Upstream:
    """One model at one provider, as one caller reaches it."""

    transport: Transport
    dialect: Dialect
    capabilities: ResolvedProfile
    headers: Mapping[str, str] = field(default_factory=dict)
    in_other_api: "Callable[[], Upstream] | None" = None
    """Gives the same model through the other of OpenAI's two APIs, which the provider may have too."""
    changes: Json = field(default_factory=dict)
    """Changes to the profile, for one turn."""
    is_last_resort: bool = False
    """The other API has been tried, and is not there."""

    def with_betas(self, betas: Sequence[str]) -> "Upstream":
        """The same, with these of Anthropic's betas beside any that the client or the config asks for."""
        if not betas:
            return self
        others = {name: value for name, value in self.headers.items() if name.lower() != _BETA}
        asked = ",".join(value for name, value in self.headers.items() if name not in others)
        wanted = dict.fromkeys([*asked.replace(",", " ").split(), *betas])
        return replace(self, headers=others | {_BETA: ",".join(wanted)})

    async def ask(
        self,
        body: Json,
        on_headers: Callable[[dict[str, str]], None],
        on_events: Callable[[list[Json]], Awaitable[None]],
    ) -> tuple[Reply, bool]:
        """Get one reply, and say whether it came as a stream, whose events went to `on_events`."""
        content = _encoded(body)
        async with self.transport.request("POST", self.dialect.path, content, self.headers) as answer:
            if answer.status >= 300:
                raise await read_error(answer, self.headers)
            on_headers(headers_to_pass(answer))
            try:
                # Gateways label streams as JSON and JSON as a stream, so only the bytes can tell.
                chunks = answer.chunks()
                start = await _first_bytes(chunks)
                if not start or start.startswith(_STREAM_STARTS):
                    return await self._assemble(start, chunks, on_events)
                whole = b"".join([start, *[chunk async for chunk in chunks]])
                whole = whole.rstrip().removesuffix(b"data: " + _END)
                return self.dialect.read_reply(_parse(whole, self.headers)), False
            except UpstreamError as error:
                # Each API has its own places for an error within a reply.
                if not error.detail:
                    raise
                detail = loads(without_keys(dumps(error.detail), self.headers))
                raise UpstreamError.reported(detail, error.status) from None

    async def _assemble(
        self, start: bytes, chunks: AsyncIterator[bytes], on_events: Callable[[list[Json]], Awaitable[None]]
    ) -> tuple[Reply, bool]:
        assembler, reader, ended = self.dialect.assembler(), EventReader(), False
        chunk: bytes | None = start
        is_first = True
        while True:
            shown = []
            try:
                for data in reader.finish() if chunk is None else reader.feed(chunk):
                    ended = ended or data == _END
                    if ended:
                        break
                    event = _parse(data, self.headers)
                    if is_first and _is_whole_reply(event):
                        return self.dialect.read_reply(event), False
                    is_first = False
                    if visible := assembler.feed(event):
                        shown.append(visible)
            finally:
                # Text that came in the same read as an error is still the client's.
                if shown:
                    await on_events(shown)
            if chunk is None or ended or assembler.is_complete:
                break
            chunk = await anext(chunks, None)
        # Reading to the end lets the connection be used again, but some servers never close the stream.
        with anyio.move_on_after(0.05), suppress(Exception):
            await anext(chunks, None)
        return assembler.finish(ended=ended), True


async def count_input(upstream: Upstream, body: Json) -> Json:
    """The provider's own count if it has a route for that, or else an estimate."""
    if counting := upstream.dialect.counting:
        try:
            counted = await fetch(
                upstream.transport, counting.path, upstream.headers, picked(body, *counting.fields)
            )
            return {name: value for name, value in counted.items() if name != "object"}
        except UpstreamError as error:
            if error.status not in (404, 405, 501) or _NO_SUCH_MODEL.search(error.wording):
                raise
    return {"input_tokens": estimate_input(body)}


def estimate_input(body: Json) -> int:
    prompt = dumps(picked(body, "system", "instructions", "tools", "messages", "input"))
    text, images = _IMAGE_DATA.subn(b"", prompt)
    return len(text) // BYTES_PER_TOKEN + images * _IMAGE_TOKENS


async def fetch(
    transport: Transport, path: str, headers: Mapping[str, str], body: Json | None = None
) -> Json:
    """A GET, or with a `body` a POST, that is answered with one JSON object."""
    content = body and _encoded(body)
    async with transport.request("POST" if content else "GET", path, content or None, headers) as answer:
        if answer.status >= 300:
            raise await read_error(answer, headers)
        return _parse(await answer.read(), headers)


async def _first_bytes(chunks: AsyncIterator[bytes]) -> bytes:
    """Enough of a body to tell a stream from JSON, without the blank lines that keep a connection open."""
    start = b""
    while len(start) < len(b"event:") and (chunk := await anext(chunks, None)) is not None:
        start = (start + chunk).removeprefix(BOM_UTF8).lstrip()
    return start


def _is_whole_reply(event: Json) -> bool:
    """A server that cannot stream may send its reply as the only event."""
    match event:
        case {"choices": [{"message": dict(), "finish_reason": str()} as choice, *_]}:
            return not choice.get("delta")
        case {"type": "message", "content": list()} | {"object": "response", "output": list()}:
            return True
    return False


def _parse(data: bytes, sent: Mapping[str, str]) -> Json:
    try:
        body = loads(data)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise UpstreamError(
            f"The upstream sent something other than a JSON object: {without_keys(data, sent)[:200]!r}"
        )
    if body.get("error"):
        # Routers report errors under status 200, and every provider does once a stream has begun.
        raise UpstreamError.reported(loads(without_keys(data, sent)))
    return body


def _encoded(body: Json) -> bytes:
    """Without the secrets that are for the user alone."""
    return without_codes(dumps(body))
