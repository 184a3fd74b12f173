"""Makes a server's answer into a result, and looks after what is in it beside text: images, files and links."""

from dataclasses import replace

from toolbridge.core.calls import Result, failure
from toolbridge.core.json import Json
from toolbridge.core.tools import Tool
from toolbridge.execution.artifacts import Artifacts
from toolbridge.execution.images import with_fitted_images
from toolbridge.execution.links import Links, Unreadable
from toolbridge.execution.results import render
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.context import RequestContext
from toolbridge.servers.server import Server
from toolbridge.store import Store


class Attachments:
    """Those of one caller's results."""

    def __init__(self, store: Store, toolbox: Toolbox, *, keeps_files: bool = True) -> None:
        """A client that gets the server's own answer has the files already."""
        self._artifacts = Artifacts(store) if keeps_files else None
        self._links = Links(store, toolbox)
        self._owner = toolbox.caller.identity.user

    async def result_of(self, raw: Json, tool: Tool, server: Server, *, is_shown: bool) -> Result:
        """`is_shown` says that a model of the bridge's reads the result, so that its images must fit."""
        result = await self._rendered(raw, tool.tool, is_shown=is_shown)
        return await self._links.note(raw, tool, result) if server.offers("resources") else result

    async def read_link(self, uri: str, context: RequestContext) -> Result:
        try:
            return await self._rendered(await self._links.read(uri, context), "resource", is_shown=True)
        except Unreadable as reason:
            return failure(str(reason))

    async def _rendered(self, raw: Json, name: str, *, is_shown: bool) -> Result:
        result = render(await with_fitted_images(raw) if is_shown else raw)
        files = await self._artifacts.keep(raw, name, self._owner) if self._artifacts else ()
        return replace(result, files=files) if files else result
