"""Requests on aiohttp itself. Going through `openai` would add about a third to a plain chat's CPU and to start-up."""

import asyncio
import email.utils
import random
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from toolbridge.transports import Answer, connection_failed, timed_out

_CONNECT_S = 10
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 8
# If the provider asks for a longer wait, the client gets its answer and decides.
_LONGEST_ASKED_PAUSE_S = 60

# It trusts the system's certificates on every platform, and honours SSL_CERT_FILE.
_tls = cache(httpx2.create_ssl_context)


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Every open stream holds a connection, and the door already bounds their number.
        connector=aiohttp.TCPConnector(limit=0),
        # Callers share the session, and must not share cookies.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"content-type": "application/json", "user-agent": "toolbridge"},
    )


class DirectTransport:
    def __init__(
        self, session: aiohttp.ClientSession, base_url: str, *, max_retries: int, timeout_s: float
    ) -> None:
        self._session = session
        self._base = URL(base_url)
        self._max_retries = max_retries
        self._timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=timeout_s)
        self._proxy = _proxy_for(self._base)

    @asynccontextmanager
    async def request(
        self, method: str, path: str, content: bytes | None, headers: Mapping[str, str]
    ) -> AsyncIterator[Answer]:
        try:
            async with await self._send(method, self._url(path), content, headers) as response:
                answered = {name.lower(): value for name, value in response.headers.items()}
                yield Answer(response.status, answered, response.read, response.content.iter_any)
        except aiohttp.ServerTimeoutError:
            raise timed_out() from None
        except aiohttp.ClientResponseError as error:
            # Its own text would quote the URL, which may hold a key.
            raise connection_failed(ValueError(error.message)) from None
        except aiohttp.ClientError as error:
            raise connection_failed(error) from None

    def _url(self, path: str) -> URL:
        path, _, query = path.partition("?")
        url = self._base.with_path(self._base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
        return url.extend_query(query) if query else url

    async def _send(
        self, method: str, url: URL, content: bytes | None, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        attempt = 0
        while True:
            is_last, asked = attempt == self._max_retries, 0.0
            try:
                response = await self._session.request(
                    method,
                    url,
                    data=content,
                    headers=headers,
                    timeout=self._timeout,
                    proxy=self._proxy,
                    ssl=_tls() if url.scheme == "https" else True,
                    # A redirect could carry a key to another host.
                    allow_redirects=False,
                )
            except aiohttp.ClientConnectionError as error:
                # A provider that is only slow is still at work on the request, and will bill for it.
                if is_last or isinstance(error, aiohttp.SocketTimeoutError):
                    raise
            else:
                if is_last or not _may_pass(response):
                    return response
                if (asked := _asked_pause(response.headers)) > _LONGEST_ASKED_PAUSE_S:
                    return response
                response.release()
            await asyncio.sleep(
                asked or min(_FIRST_PAUSE_S * 2**attempt, _LONGEST_PAUSE_S) * random.uniform(0.75, 1)
            )
            attempt += 1


def _may_pass(response: aiohttp.ClientResponse) -> bool:
    if response.status < 400 or response.headers.get("x-should-retry") == "false":
        return False
    is_passing = response.status in (408, 409, 429) or response.status >= 500
    return is_passing or response.headers.get("x-should-retry") == "true"


def _asked_pause(headers: Mapping[str, str]) -> float:
    after = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0, float(headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0, float(after))
    with suppress(ValueError):
        return max(0, email.utils.parsedate_to_datetime(after).timestamp() - time.time())
    return 0


def _proxy_for(url: URL) -> str | None:
    # Looked up once, because aiohttp's `trust_env` would do it on a thread for every request.
    proxies = {} if proxy_bypass(url.host_port_subcomponent or "") else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
