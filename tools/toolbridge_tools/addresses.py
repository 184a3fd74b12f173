"""What the servers that make HTTP requests share: which addresses they may reach, and how much they read."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from aiohttp import AddrInfoType, ClientResponse

from toolbridge_tools import SetupError, ToolError

_NAT64 = ip_network("64:ff9b::/96")
# Python counts these as global: protocol assignments (before 3.11.10), and Azure's platform address.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))
# aiohttp's own limit of 8 KB is less than some sites' security policies and cookies.
MAX_HEADER_BYTES = 2**17


class AddressGuard:
    """Permits connections to public addresses and to the networks given with `--allow`, and to no others."""

    def __init__(self, allowed_networks: Sequence[str], remedy: str = "without --allow") -> None:
        self._remedy = remedy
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
            raise PermissionError(f"{address[0]} is a private or loopback address, refused {self._remedy}")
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


async def read_limited(response: ClientResponse, limit: int, what: str) -> bytes:
    too_large = ToolError(f"{what} is larger than {limit // 10**6} MB, the limit.")
    if (response.content_length or 0) > limit and response.method != "HEAD":
        raise too_large
    body = bytearray()
    # Counted after decompression, whatever length the server declared.
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)
