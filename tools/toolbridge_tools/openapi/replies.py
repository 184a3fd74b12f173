"""Turns an API's response into a tool's result."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from mcp_types import CallToolResult
from pydantic_core import from_json

from toolbridge_tools.media import UNKNOWN_TYPE, bytes_content
from toolbridge_tools.openapi.client import Response
from toolbridge_tools.openapi.media_types import is_json
from toolbridge_tools.serving import failure, text_content

_MAX_ERROR_CHARS = 4000
_is_text_type = re.compile(r"text/|.*[/+-](json|ndjson|xml|yaml|toml|javascript|urlencoded)$").match
# Without these a model would take a list's first page for all of it, or not know what it has made.
_TELLING_HEADERS = ("link", "x-total-count", "x-total", "x-next-page", "location", "retry-after")
_SECRET_HEADERS = re.compile("cookie|auth|key|token|secret")


def result_of(response: Response) -> CallToolResult:
    status = f"{response.status} {response.reason}".strip()
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    text, notes = _text_of(response, media_type), _telling_headers(response)
    if response.status >= 300:
        words = (text or response.content.decode(errors="replace")).strip()[:_MAX_ERROR_CHARS]
        return failure("\n".join(filter(None, (f"The API answered {status}.", words, *notes))))
    if not response.content.strip():
        return CallToolResult(content=[text_content("\n".join((status, *notes)))])
    if text is None:
        # The rest of the address may hold a signature or a password.
        name = urlsplit(response.request.url).path.rpartition("/")[2]
        return CallToolResult(content=[bytes_content(response.content, media_type or UNKNOWN_TYPE, name)])
    if is_json(media_type):
        with suppress(ValueError):
            value = from_json(text, allow_inf_nan=False)
            # Before MCP's 2026 revision, structured content has to be an object.
            structured = value if isinstance(value, dict) else {"result": value}
            return CallToolResult(
                content=[text_content(text), *map(text_content, notes)], structured_content=structured
            )
    return CallToolResult(content=[text_content(text), *map(text_content, notes)])


def _text_of(response: Response, media_type: str) -> str | None:
    """None if the body is not labelled as text."""
    from w3lib.encoding import html_to_unicode

    if _is_text_type(media_type):
        # Markup may name its own character set, but JSON that only quotes a <meta> tag does not.
        default = "" if media_type.endswith(("html", "xml")) else "; charset=utf-8"
        return html_to_unicode(response.headers["content-type"] + default, response.content)[1]
    return None


def _telling_headers(response: Response) -> list[str]:
    """The headers are all that a HEAD or an OPTIONS request asks for."""
    is_about_headers = response.request.method in ("HEAD", "OPTIONS")
    return [
        f"{name}: {value[:1000]}"
        for name, value in response.headers.items()
        if name in _TELLING_HEADERS or (is_about_headers and not _SECRET_HEADERS.search(name))
    ]
