"""One HTTP exchange, on aiohttp."""

from collections.abc import Mapping
from importlib.metadata import version
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from toolbridge_tools import ToolError
from toolbridge_tools.addresses import MAX_HEADER_BYTES, AddressGuard, read_limited
from toolbridge_tools.openapi.client import Request, Response
from toolbridge_tools.openapi.media_types import FORM

# Shorter than servers keep an idle connection, so that no write is sent down one that has just been closed.
_KEEP_ALIVE_S = 1.5
_MAYBE_DONE = " The request may or may not have taken effect. Check before you repeat it."


class Connections:
    """Keeps no cookies, so that nothing passes from one caller to the next."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        guard = AddressGuard((), remedy="unless it is in --base-url")
        self._anywhere = self._session(aiohttp.TCPConnector(keepalive_timeout=_KEEP_ALIVE_S))
        self._public = self._session(
            aiohttp.TCPConnector(keepalive_timeout=_KEEP_ALIVE_S, socket_factory=guard.open_socket)
        )

    async def send(
        self, request: Request, secrets: Mapping[str, str], limit: int, *, is_trusted: bool
    ) -> Response:
        headers = {name.lower(): value for name, value in request.headers.items()}
        if "cookie" in headers and "cookie" in secrets:
            secrets = {**secrets, "cookie": f"{secrets['cookie']}; {headers['cookie']}"}
        if headers.get("content-type", "").startswith((FORM, "multipart/")):
            # Users copy `Content-Type: application/json` from an API's examples, under which no form could be read.
            secrets = {**secrets, "content-type": headers["content-type"]}
        uncertain = "" if request.only_reads else _MAYBE_DONE
        try:
            async with (self._anywhere if is_trusted else self._public).request(
                request.method,
                # yarl would decode and resolve a path's escapes, and so change which resource is meant.
                URL(quote(request.url, "%/:?@!$&'()*+,;=[]~#"), encoded=True),
                headers={**headers, **secrets},
                data=request.content,
                allow_redirects=False,
                skip_auto_headers=("Content-Type",),
                # A proxy would connect on our behalf, past the guard.
                proxy=_proxy_for(request.url) if is_trusted else None,
                middlewares=() if request.only_reads else (_once_only,),
            ) as answer:
                content = await read_limited(answer, limit, f"The reply ({answer.status} {answer.reason})")
                lower = {name.lower(): value for name, value in answer.headers.items()}
                return Response(request, answer.status, answer.reason or "", lower, content)
        except aiohttp.ClientConnectorError as error:
            raise ToolError(
                f"Cannot connect to {error.host}: {error.os_error.strerror or error.os_error}."
            ) from None
        except TimeoutError:
            raise ToolError(f"The API did not answer within {self._timeout_s:g} s.{uncertain}") from None
        except (aiohttp.ClientError, ValueError) as error:
            # The error's own text may quote the request.
            raise ToolError(f"The request failed ({type(error).__name__}).{uncertain}") from None

    async def close(self) -> None:
        await self._anywhere.close()
        await self._public.close()

    def _session(self, connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=self._timeout_s),
            headers={"User-Agent": f"toolbridge-openapi/{version('toolbridge')}"},
            max_field_size=MAX_HEADER_BYTES,
            max_line_size=MAX_HEADER_BYTES,
        )


async def _once_only(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would send a PUT or a DELETE again when the connection drops."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise ToolError(f"The connection dropped before the API answered.{_MAYBE_DONE}") from None


def _proxy_for(url: str) -> str | None:
    """aiohttp's `trust_env` would also send the passwords in `.netrc`."""
    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
