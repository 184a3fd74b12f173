"""What a client is shown of the tools: all of them, or the pinned ones and a way to the rest."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from toolbridge.core.json import Json, digest
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL, SEARCH_TOOLS, Catalogue
from toolbridge.execution.toolbox import Toolbox
from toolbridge.selection import Selector, call_tool_definition
from toolbridge.servers.cycles import THIS_BRIDGE
from toolbridge.servers.server import Server
from toolbridge_server.mcp.revisions import fit_tool

_MAX_SERVERS_NAMED = 60
_MAX_OUTAGES_NAMED = 10
_MAX_OWN_INSTRUCTIONS = 2000
_HOW_TO_SEARCH = (
    f"To use one, describe what you need to {SEARCH_TOOLS}. Then run it with {CALL_READ_TOOL} if the search says "
    f"that it only reads, and otherwise with {CALL_TOOL}."
)


class ToolList(NamedTuple):
    tools: list[Json]
    fingerprint: str


def list_tools(toolbox: Toolbox, *, is_new: bool) -> ToolList:
    more_to_come = any(server.is_awaited for server in _unlisted(toolbox))
    return _listing(toolbox.selector, toolbox.tools, is_new, more_to_come)


def bridges(toolbox: Toolbox) -> list[str]:
    """This bridge, and those that are behind it."""
    servers = toolbox.pool.listing_for(toolbox.caller)
    return sorted({THIS_BRIDGE}.union(*(server.bridges for server in servers)))


def outages(toolbox: Toolbox) -> list[str]:
    """What a model is looking for may be in a server that never came up, and its user can mend that."""
    down = [server for server in _unlisted(toolbox) if server.problem][:_MAX_OUTAGES_NAMED]
    return [f"The server {server.name} is unavailable: {server.problem}." for server in down]


def instructions(toolbox: Toolbox, to_come: Sequence[str] = ()) -> str:
    """Which servers are behind the bridge. It is needed at the handshake, when some may not have started."""
    tools = toolbox.tools
    with_tools = {tool.server for tool in tools.values()}
    servers = toolbox.pool.listing_for(toolbox.caller)
    unlisted = [*to_come, *(server.name for server in _unlisted(toolbox))]
    names = sorted({*with_tools, *unlisted})
    if not names:
        return "toolbridge has no servers for this client."
    more = f" and {len(names) - _MAX_SERVERS_NAMED} more" if len(names) > _MAX_SERVERS_NAMED else ""
    lines = [
        f"toolbridge gives you the tools of these servers: {', '.join(names[:_MAX_SERVERS_NAMED])}{more}."
    ]
    lines += outages(toolbox)
    if not toolbox.selector.fits(tools):
        return "\n".join([*lines, f"Most of the {len(tools)} tools are not listed. {_HOW_TO_SEARCH}"])
    if unlisted:
        lines.append(f"If {SEARCH_TOOLS} is listed, most of the tools are not. {_HOW_TO_SEARCH}")
    # Their tools are listed as if they were connected directly, so they keep their say.
    lines += [
        f"\n## {server.name}\n{server.inventory.instructions[:_MAX_OWN_INSTRUCTIONS].strip()}"
        for server in servers
        if server.name in with_tools and server.inventory.instructions
    ]
    return "\n".join(lines)


def _unlisted(toolbox: Toolbox) -> list[Server]:
    """The servers with no list yet that the caller may know of."""
    servers = toolbox.pool.listing_for(toolbox.caller)
    return [each for each in servers if each.tools is None and toolbox.access.permits(f"{each.name}__*")]


@lru_cache(maxsize=32)
def _listing(selector: Selector, tools: Catalogue, is_new: bool, more_to_come: bool) -> ToolList:
    fits = selector.fits(tools)
    listed = [fit_tool(tools[name], is_new=is_new) for name in (tools if fits else selector.pinned(tools))]
    # Some clients list only once, and a search is then their only way to a server that comes up late.
    if more_to_come or not fits:
        listed += _own_tools(selector.search_definition(tools)["function"])
    return ToolList(listed, digest(listed))


def _own_tools(search: Json) -> list[Json]:
    """An IDE decides by the annotations whether to ask its user, so reads have a way in of their own."""
    call_schema = call_tool_definition()["function"]["parameters"]
    return [
        {
            "name": SEARCH_TOOLS,
            "description": search["description"],
            "inputSchema": search["parameters"],
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        },
        {
            "name": CALL_READ_TOOL,
            "description": f"Call a tool that {SEARCH_TOOLS} found and that only reads. It refuses any other.",
            "inputSchema": call_schema,
            "annotations": {"readOnlyHint": True},
        },
        {
            "name": CALL_TOOL,
            "description": f"Call a tool that {SEARCH_TOOLS} found and that may change something.",
            "inputSchema": call_schema,
            "annotations": {"readOnlyHint": False, "destructiveHint": True},
        },
    ]
