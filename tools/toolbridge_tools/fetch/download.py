"""Downloads one text document, up to a size limit, from an address that the user permits."""

import re
from dataclasses import dataclass
from importlib.metadata import version

import aiohttp
from w3lib.encoding import html_to_unicode

from toolbridge_tools import ToolError
from toolbridge_tools.addresses import MAX_HEADER_BYTES, AddressGuard, read_limited

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 10
_MAX_HEADERS = 1000
_HEADERS = {
    "User-Agent": f"toolbridge-fetch/{version('toolbridge')}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
}
_TEXT_TYPE = re.compile(r"text/.*|application/(.*[-+])?(json|ndjson|xml|yaml|toml|javascript|sh|sql|tex)")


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
            aiohttp.ClientSession(
                connector=connector,
                headers=_HEADERS,
                max_field_size=MAX_HEADER_BYTES,
                max_line_size=MAX_HEADER_BYTES,
                max_headers=_MAX_HEADERS,
            ) as session,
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
    body = await read_limited(response, MAX_BYTES, "The page")
    is_html = response.content_type in ("text/html", "application/xhtml+xml")
    # Markup may name its own character set. A <meta> tag that JSON or a README merely quotes does not.
    is_markup = is_html or response.content_type.endswith("xml")
    charset = response.charset or ("" if is_markup else "utf-8")
    return Page(str(response.url), body, f"{response.content_type}; charset={charset}", is_html)
