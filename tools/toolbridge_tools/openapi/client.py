"""Sends requests. It decides which addresses may be reached, and which of them get the user's credentials."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from toolbridge_tools import SetupError, ToolError

if TYPE_CHECKING:
    from toolbridge_tools.openapi.connections import Connections

HEADERS_VARIABLE = "TOOLBRIDGE_OPENAPI_HEADERS"
READING_METHODS = ("GET", "HEAD")

_MAX_REDIRECTS = 10
_MAX_REPLY_BYTES = 20_000_000
_MAX_DESCRIPTION_BYTES = 100_000_000
_TOKEN = r"[\w!#$%&'*+.^`|~-]+"
_HEADER = re.compile(rf"\s*({_TOKEN})\s*:\s*([ -~]*?)\s*", re.ASCII)
_FORWARDING = re.compile(rf"({_TOKEN})(?:=({_TOKEN}))?", re.ASCII)


@dataclass(frozen=True)
class Request:
    """An HTTP request, with its URL already escaped."""

    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None

    @property
    def only_reads(self) -> bool:
        return self.method in READING_METHODS


@dataclass(frozen=True)
class Response:
    """An HTTP response, read to its end."""

    request: Request
    status: int
    reason: str
    headers: Mapping[str, str]
    """By lower-case name."""
    content: bytes


class Credentials:
    """The headers that go to the API's own origin and nowhere else."""

    def __init__(self, headers: Iterable[str], forwarded: Iterable[str]) -> None:
        """Each of `headers` is `Name: value`. Each of `forwarded` is `Name`, or `Name=Name-At-The-API`."""
        self._given: dict[str, str] = {}
        self.forwarded: dict[str, str] = {}
        """The API's name for each header of the caller's that is passed on."""
        for line in headers:
            if not (header := _HEADER.fullmatch(line)):
                # The line itself may be a secret.
                raise SetupError("A header must be written as 'Name: value', in ASCII on one line.")
            self._given[header[1].lower()] = header[2]
        for line in forwarded:
            if not (names := _FORWARDING.fullmatch(line.strip().lower())):
                raise SetupError("--forward-header takes a header's name, or NAME=NAME-AT-THE-API.")
            self.forwarded[names[1]] = names[2] or names[1]

    def supply(self, place: str, name: str) -> bool:
        """Whether they hold the value of this parameter, which is then no argument."""
        if place == "cookie":
            pairs = self._given.get("cookie", "").split(";")
            return name in (pair.partition("=")[0].strip() for pair in pairs)
        return place == "header" and name.lower() in (*self._given, *self.forwarded.values())

    def for_caller(self, headers: Mapping[str, str]) -> dict[str, str]:
        return self._given | {
            theirs: headers[ours] for ours, theirs in self.forwarded.items() if ours in headers
        }


class Client:
    """Reaches the `trusted` addresses wherever they are, and any other only if it is public."""

    def __init__(
        self, trusted: Sequence[str | None], credentials: Credentials, home: str | None, timeout_s: float
    ) -> None:
        """`home` is the address whose origin gets the credentials."""
        self._trusted = set(map(origin_of, trusted))
        self._credentials = credentials
        self._home = origin_of(home)
        self._timeout_s = timeout_s
        self._connections: Connections | None = None

    async def call(self, request: Request, callers_headers: Mapping[str, str]) -> Response:
        """Raises `ToolError`."""
        self._connections = self._connections or self._connect()
        secrets = self._credentials.for_caller(callers_headers)
        response = await self._follow(self._connections, request, secrets, _MAX_REPLY_BYTES)
        if response.status < 300:
            return response
        # APIs quote the key that they refuse.
        content, headers = response.content, response.headers
        for secret in _parts_of(secrets):
            content = content.replace(secret.encode(), b"***")
            headers = {name: value.replace(secret, "***") for name, value in headers.items()}
        return replace(response, content=content, headers=headers)

    def download(self, url: str) -> tuple[str, bytes]:
        """The address that `url` led to, and the file there. For use before the server runs. Raises `ToolError`."""

        async def get() -> Response:
            connections, secrets = self._connect(), self._credentials.for_caller({})
            try:
                return await self._follow(connections, Request("GET", url), secrets, _MAX_DESCRIPTION_BYTES)
            finally:
                await connections.close()

        response = asyncio.run(get())
        if response.status >= 300:
            advice = " Headers go only to the origin of --base-url." if response.status in (401, 403) else ""
            raise ToolError(f"it answered {response.status} {response.reason}.{advice}")
        return response.request.url, response.content

    def _connect(self) -> "Connections":
        # Importing aiohttp takes as long as reading most descriptions, so it waits for the first request.
        from toolbridge_tools.openapi.connections import Connections

        return Connections(self._timeout_s)

    async def _follow(
        self, connections: "Connections", request: Request, secrets: Mapping[str, str], limit: int
    ) -> Response:
        """Redirects are followed here, since an HTTP library would take `X-Api-Key` along to another origin."""
        for _ in range(_MAX_REDIRECTS):
            if not (origin := origin_of(request.url)):
                raise ToolError(
                    "The operation has no http or https address. Start the server with --base-url."
                )
            own = secrets if origin == self._home else {}
            response = await connections.send(request, own, limit, is_trusted=origin in self._trusted)
            if not (following := _redirected(response)):
                break
            request = following
        return response


def _parts_of(secrets: Mapping[str, str]) -> list[str]:
    """Each value whole, without its scheme, and as cookies' values. Short ones would match ordinary words."""
    parts = [part for value in secrets.values() for part in (value, value.rpartition(" ")[2])]
    parts += (pair.partition("=")[2] for pair in secrets.get("cookie", "").split(";"))
    return [part for part in parts if len(part) >= 8]


def _redirected(response: Response) -> Request | None:
    request, location = response.request, response.headers.get("location", "")
    if response.status not in (301, 302, 303, 307, 308) or not location:
        return None
    try:
        url = urljoin(request.url, location)
    except ValueError:
        return None
    if origin_of(url) != origin_of(request.url):
        # Neither a body nor the arguments in headers are another origin's to see.
        return Request(request.method, url) if request.only_reads and origin_of(url) else None
    if request.only_reads or response.status in (307, 308):
        return replace(request, url=url)
    # After any other status the write may have been done, so it is not sent again.
    return Request("GET", url) if response.status == 303 else None


def origin_of(url: str | None) -> tuple[str, str, int] | None:
    """None unless it is an http or https address."""
    try:
        parts = urlsplit(url or "")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None
    return (
        (parts.scheme, parts.hostname, port) if parts.hostname and parts.scheme in ("http", "https") else None
    )
