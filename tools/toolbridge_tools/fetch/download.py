"""Downloads one text document, up to a size limit, from an address that the user permits."""

import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import aiohttp
from aiohttp import AddrInfoType
from w3lib.encoding import html_to_unicode

from toolbridge_tools import SetupError, ToolError

_NAT64 = ip_network("64:ff9b::/96")
# Python counts these as global: protocol assignments (before 3.11.10), and Azure's platform address.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))
MAX_BYTES = 5_000_000
MAX_REDIRECTS = 10
_HEADERS = {
    "User-Agent": f"toolbridge-fetch/{version('toolbridge')}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
}
_TEXT_TYPE = re.compile(r"text/.*|application/(.*[-+])?(json|ndjson|xml|yaml|toml|javascript|sh|sql|tex)")


class AddressGuard:
    """Permits connections to public addresses and to the networks given with `--allow`, and to no others."""

    def __init__(self, allowed_networks: Sequence[str]) -> None:
        try:
            self._allowed = [ip_network(network, strict=False) for network in allowed_networks]
        except ValueError as error:
            raise SetupError(f"--allow: {error}. Write it like 10.1.2.3 or 10.1.0.0/16.") from None

    def permits(self, written: str) -> bool:
        address = _unwrapped(ip_address(written))
        return _is_public(address) or any(address in network for network in self._allowed)

    def open_socket(self, target: AddrInfoType) -> socket.socket:
        """Every connection starts here, with the address in its final form.

        So no redirect, second DNS answer or odd spelling of a number can come between the check and its use.
        """
        family, kind, protocol, _, address = target
        if not self.permits(str(address[0])):
            raise PermissionError(f"{address[0]} is a private or loopback address, refused without --allow")
        return socket.socket(family, kind, protocol)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    is_internal = is_site_local or any(address in network for network in _INTERNAL)
    return address.is_global and not (address.is_multicast or address.is_reserved or is_internal)


@dataclass(frozen=True)
class Page:
    """A downloaded document."""

    url: str
    body: bytes
    content_type: str
    is_html: bool

    def text(self) -> str:
        """Decoded as a browser would. Sites rely on that: many a page marked gb2312 is not strictly so."""
        return html_to_unicode(self.content_type, self.body)[1]


async def download(url: str, guard: AddressGuard) -> Page:
    url = url.strip()
    if not re.match(r"[a-zA-Z][a-zA-Z+-]*:(?!\d)", url):
        url = f"https://{url}"
    connector = aiohttp.TCPConnector(socket_factory=guard.open_socket)
    try:
        # A session for each page, so that no cookie passes from one caller to the next.
        async with (
            aiohttp.ClientSession(connector=connector, headers=_HEADERS) as session,
            session.get(url, max_redirects=MAX_REDIRECTS + 1) as response,
        ):
            return await _read(response)
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError) as error:
        raise ToolError(f"Not a valid http or https address: {error}.") from None
    except aiohttp.TooManyRedirects:
        raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times.") from None
    except aiohttp.ClientConnectorError as error:
        raise ToolError(
            f"Cannot connect to {error.host}: {error.os_error.strerror or error.os_error}."
        ) from None
    except aiohttp.ClientError as error:
        raise ToolError(f"The download failed: {error}") from None


async def _read(response: aiohttp.ClientResponse) -> Page:
    if not response.ok:
        raise ToolError(f"{response.url} answered {response.status} {response.reason}.")
    if "Content-Type" in response.headers and not _TEXT_TYPE.fullmatch(response.content_type):
        raise ToolError(
            f"The address gives {response.content_type}. Only HTML, text, JSON and XML can be read."
        )
    too_large = ToolError(f"The page is larger than {MAX_BYTES // 10**6} MB, the limit.")
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    # Counted after decompression, whatever length the server declared.
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    is_html = response.content_type in ("text/html", "application/xhtml+xml")
    # Markup may name its own character set. A <meta> tag that JSON or a README merely quotes does not.
    is_markup = is_html or response.content_type.endswith("xml")
    charset = response.charset or ("" if is_markup else "utf-8")
    return Page(str(response.url), bytes(body), f"{response.content_type}; charset={charset}", is_html)
