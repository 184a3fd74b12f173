"""A program's own `AsyncOpenAI`, with its key, proxies and limits, but without its typed layer."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import httpx2
import openai

from toolbridge.upstreams.transports import Answer, connection_failed, timed_out


@dataclass(frozen=True)
class SdkTransport:
    client: openai.AsyncOpenAI

    @property
    def max_retries(self) -> int:
        return self.client.max_retries

    @asynccontextmanager
    async def request(
        self, method: str, path: str, content: bytes | None, headers: Mapping[str, str]
    ) -> AsyncIterator[Answer]:
        try:
            response = await self._send(method, path, content, headers)
            try:
                yield Answer(
                    response.status_code, dict(response.headers), response.aread, response.aiter_bytes
                )
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise timed_out() from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            raise connection_failed(error.__cause__ or error) from None

    async def _send(
        self, method: str, path: str, content: bytes | None, headers: Mapping[str, str]
    ) -> httpx2.Response:
        options: openai.RequestOptions = {"headers": headers, "max_retries": 0}
        try:
            if method == "GET":
                return await self.client.get(path, cast_to=httpx2.Response, options=options)
            return await self.client.post(
                path, cast_to=httpx2.Response, content=content, stream=True, options=options
            )
        except openai.APIStatusError as refusal:
            return refusal.response
