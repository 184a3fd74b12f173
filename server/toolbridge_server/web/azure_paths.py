"""Lets a client that was written for Azure OpenAI use the routes under `/v1`."""

import re
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

_PREFIX = re.compile(rb"/openai(?:/v1|/deployments/([^/]+))?(?=/)")


class AzurePaths:
    """Rewrites Azure's paths before anything reads them. A deployment's name is left in `scope["deployment"]`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (found := _PREFIX.match(scope["raw_path"])):
            path = b"/v1" + scope["raw_path"][found.end() :]
            # An upstream at Azure has its own version in its base URL.
            query = [
                pair for pair in scope["query_string"].split(b"&") if not pair.startswith(b"api-version=")
            ]
            scope = {**scope, "raw_path": path, "path": unquote(path), "query_string": b"&".join(query)}
            if found[1]:
                scope["deployment"] = unquote(found[1])
        await self._app(scope, receive, send)
