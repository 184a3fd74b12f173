"""A program's own `AsyncOpenAI`, with its key, proxies and limits, but without its typed layer."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import quote

import anyio
import httpx2
import openai

from toolbridge.upstreams.transports import Answer, connection_failed, timed_out


@dataclass(frozen=True)
class SdkTransport:
    """Sends requests through a program's own client."""

    client: openai.AsyncOpenAI

    @classmethod
    def for_model(cls, client: openai.AsyncOpenAI, model: str, api: str) -> "SdkTransport":
        if cls(client).is_azure and api == "chat" and "/deployments" not in client.base_url.path:
            # The SDK takes the deployment from a typed body, and the bridge sends bytes.
            client = client.with_options(base_url=f"{client.base_url}deployments/{quote(model, safe='')}")
        return cls(client)

    @property
    def is_azure(self) -> bool:
        """Azure's requests name deployments, and its list names models."""
        return isinstance(self.client, openai.AsyncAzureOpenAI)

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
        except openai.APIStatusError as error:
            return error.response
