"""The resources that tools' results link to, which are the only ones that `read_resource` reads."""

from contextlib import suppress
from dataclasses import replace

from toolbridge.core.calls import Result
from toolbridge.core.json import Json, digest, to_text
from toolbridge.core.tools import CALL_TOOL, READ_RESOURCE, READ_RESULT, Tool
from toolbridge.dialects.common import objects_in
from toolbridge.execution.limits import LimitReached
from toolbridge.execution.results import blocks_in
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import NotDelivered, OutcomeUnknown, RpcError
from toolbridge.store import Entry, Store, StoreError

_MAX_LINKS = 1000
"""Of one result."""
# A definition would cost tokens in every conversation, or void the cache if it were added later.
# Every block has one of the other two tools.
_HOW_TO_READ = (
    f'[To read a link, call {READ_RESOURCE} with {{"uri": …}}, through {CALL_TOOL} if it is not among your '
    f"functions. If you have neither, give {READ_RESULT} the URI as its id.]"
)


class Unreadable(Exception):
    """A resource cannot be read. The message tells the model why."""


class Links:
    """One caller's links. Each is stored with the tool that gave it, whose server is the one to ask."""

    def __init__(self, store: Store, toolbox: Toolbox) -> None:
        self._store = store
        self._toolbox = toolbox

    async def note(self, raw: Json, tool: Tool, result: Result) -> Result:
        """Make the links in `raw` readable, and give its `result` with word of how to read them."""
        keys = [*dict.fromkeys(map(self._key, _links_in(raw)[:_MAX_LINKS]))]
        if not keys:
            return result
        owner = self._toolbox.caller.identity.user
        with suppress(StoreError):
            found = zip(keys, await self._store.read(keys), strict=True)
            # Two servers may use one URI, and the model means the one that it saw last.
            if outdated := [key for key, fields in found if fields and tool.name not in fields]:
                await self._store.delete(outdated)
            await self._store.add([Entry(key, tool.name, b"", owner=owner) for key in keys])
            return replace(result, text=f"{result.text}\n{_HOW_TO_READ}")
        return result

    async def read(self, uri: str, context: RequestContext) -> Json:
        """The resource, in the form of a tool's result. Raises `Unreadable`."""
        try:
            (givers,) = await self._store.read([self._key(uri)])
        except StoreError:
            raise Unreadable("links cannot be read just now.") from None
        await self._toolbox.wait_for(givers)
        # Whoever may no longer use the tool may no longer follow its links.
        tool = next(filter(None, map(self._toolbox.tools.get, givers)), None)
        if tool is None:
            raise Unreadable(f"{to_text(uri[:200])} is not a link from a tool's result, or it has expired.")
        try:
            await self._toolbox.allowance.take_call()
            server = await self._toolbox.connect(tool, context)
            answer = await server.request("resources/read", {"uri": uri}, context)
        except LimitReached as limit:
            raise Unreadable(f"the link was not read. {limit.message}") from None
        except (NotDelivered, OutcomeUnknown) as reason:
            raise Unreadable(f"the link was not read: its server is unavailable ({reason}).") from None
        except RpcError as error:
            raise Unreadable(f"{error.message} (MCP error {error.code})") from None
        parts = objects_in(answer.get("contents"))
        # Text stays bare, since a script may parse it.
        return {"content": [part.get("text", {"type": "resource", "resource": part}) for part in parts]}

    def _key(self, uri: str) -> str:
        return f"link:{digest(self._toolbox.caller.scope, uri)}"


def _links_in(raw: Json) -> list[str]:
    links = (each for each in objects_in(blocks_in(raw)) if each.get("type") == "resource_link")
    return [link["uri"] for link in links if isinstance(link.get("uri"), str)]
