"""`/v1/artifacts/ID`: a file that a tool made. A server chose its bytes, so no browser may run them."""

import re
from functools import partial
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from toolbridge.core.artifacts import ROUTE
from toolbridge.engine import Engine

_SHOWN_INLINE = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/avif", "image/bmp")
# A browser runs or applies these. SVG keeps its type, without which no <img> shows it, and runs nothing there.
_ACTIVE = re.compile(r"html|script|css|wasm|xsl|multipart/|/xml|(?<!image/svg)\+xml")
_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "private, no-store",
    # The id is the only credential, so a page that has it may read the file.
    "access-control-allow-origin": "*",
    "cross-origin-resource-policy": "cross-origin",
}


def artifact_route(engine: Engine) -> Route:
    return Route(f"{ROUTE}{{id}}", partial(_serve, engine))


async def _serve(engine: Engine, request: Request) -> Response:
    file, size, parts = await engine.artifacts.open(request.path_params["id"])
    disposition = "inline" if file.media_type in _SHOWN_INLINE else "attachment"
    headers = _HEADERS | {
        "content-type": "application/octet-stream" if _ACTIVE.search(file.media_type) else file.media_type,
        "content-length": str(size),
        "content-disposition": f"{disposition}; filename*=UTF-8''{quote(file.name, safe='')}",
    }
    return StreamingResponse(parts, headers=headers)
