"""Requests on aiohttp itself. Going through `openai` would add about a third to a plain chat's CPU and to start-up."""

import re
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache, lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from toolbridge.config.secret_sources import NamedSecret
from toolbridge.upstreams.transports import Answer, connection_failed, timed_out

_CONNECT_S = 10
# A model may think in silence for minutes, and Azure and AWS drop a connection that is idle for four to six.
_KEEP_ALIVE_S = 60
_DEPLOYMENT = re.compile(r"(?<=/openai)/deployments/[^/]+$")

# It trusts the system's certificates on every platform, and honours SSL_CERT_FILE.
_tls = cache(httpx2.create_ssl_context)


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Every open stream holds a connection, and the door already bounds their number.
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_kept_alive),
        # Callers share the session, and must not share cookies.
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"content-type": "application/json", "user-agent": "toolbridge"},
    )


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # macOS has its own name for the first.
    for option in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, option):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEP_ALIVE_S)
    return opened


class DirectTransport:
    """Sends requests to a configured upstream, on a session that all upstreams share."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        base_url: str,
        *,
        max_retries: int,
        timeout_s: float,
        secrets: Sequence[NamedSecret] = (),
    ) -> None:
        self._secrets = secrets
        self._session = session
        self._base = URL(base_url)
        self.max_retries = max_retries
        self._timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=timeout_s)
        self._proxy = _proxy_for(self._base)

    @asynccontextmanager
    async def request(
        self, method: str, path: str, content: bytes | None, headers: Mapping[str, str]
    ) -> AsyncIterator[Answer]:
        try:
            async with self._session.request(
                method,
                _url(self._base, path),
                data=content,
                headers=headers,
                timeout=self._timeout,
                proxy=self._proxy,
                ssl=_tls() if self._base.scheme == "https" else True,
                # A redirect could carry a key to another host.
                allow_redirects=False,
            ) as response:
                if response.status in (401, 403):
                    for secret in self._secrets:
                        await secret.renew()
                answered = {name.lower(): value for name, value in response.headers.items()}
                yield Answer(response.status, answered, response.read, response.content.iter_any)
        except aiohttp.SocketTimeoutError:
            raise timed_out() from None
        except aiohttp.ClientResponseError as error:
            # Its own text would quote the URL, which may hold a key.
            raise connection_failed(ValueError(error.message)) from None
        except aiohttp.ClientError as error:
            raise connection_failed(error) from None


@lru_cache(maxsize=64)
def _url(base: URL, path: str) -> URL:
    path, _, query = path.partition("?")
    start = base.raw_path.rstrip("/")
    if path.startswith("/responses"):
        # Azure has this API above its deployments.
        start = _DEPLOYMENT.sub("", start)
    url = base.with_path(start + path, encoded=True)
    query = "&".join(filter(None, (base.raw_query_string, query)))
    return URL(f"{url}?{query}", encoded=True) if query else url


def _proxy_for(url: URL) -> str | None:
    # Looked up once, because aiohttp's `trust_env` would do it on a thread for every request.
    proxies = {} if proxy_bypass(url.host_port_subcomponent or "") else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
