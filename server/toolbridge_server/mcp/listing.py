"""What a client is shown of the tools: all of them, or the pinned ones and a way to the rest."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from toolbridge.core.json import Json, digest
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL, SEARCH_TOOLS, Catalogue
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS
from toolbridge.execution.toolbox import Toolbox
from toolbridge.selection import Selector
from toolbridge.servers.cycles import THIS_BRIDGE
from toolbridge_server.mcp.revisions import fit_tool

_MAX_SERVERS_NAMED = 60
_MAX_OWN_INSTRUCTIONS = 2000
_HOW_TO_SEARCH = (
    f"To use one, describe what you need to {SEARCH_TOOLS}. Then run it with {CALL_READ_TOOL} if the search says "
    f"that it only reads, and otherwise with {CALL_TOOL}."
)


class ToolList(NamedTuple):
    """An answer to `tools/list`, with a fingerprint that tells when it has changed."""

    tools: list[Json]
    fingerprint: str


def list_tools(toolbox: Toolbox, selector: Selector, *, is_new: bool) -> ToolList:
    more_to_come = any(server.is_awaited for server in toolbox.unlisted_servers)
    return _listing(selector, toolbox.tools, is_new, more_to_come)


def bridges(toolbox: Toolbox) -> list[str]:
    """This bridge, and those that are behind it."""
    servers = toolbox.servers
    return sorted({THIS_BRIDGE}.union(*(server.bridges for server in servers)))


def instructions(toolbox: Toolbox, selector: Selector, to_come: Sequence[str] = ()) -> str:
    """Which servers are behind the bridge. It is needed at the handshake, when some may not have started."""
    tools = toolbox.tools
    with_tools = {tool.server for tool in tools.values()}
    servers = toolbox.servers
    unlisted = [*to_come, *(server.name for server in toolbox.unlisted_servers)]
    names = sorted({*with_tools, *unlisted})
    if not names:
        return "toolbridge has no servers for this client."
    more = f" and {len(names) - _MAX_SERVERS_NAMED} more" if len(names) > _MAX_SERVERS_NAMED else ""
    lines = [
        f"toolbridge gives you the tools of these servers: {', '.join(names[:_MAX_SERVERS_NAMED])}{more}."
    ]
    lines += toolbox.outages()
    if not selector.fits(tools):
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


@lru_cache(maxsize=32)
def _listing(selector: Selector, tools: Catalogue, is_new: bool, more_to_come: bool) -> ToolList:
    fits = selector.fits(tools)
    listed = [fit_tool(tools[name], is_new=is_new) for name in (tools if fits else selector.pinned(tools))]
    # Some clients list only once, and a search is then their only way to a server that comes up late.
    if more_to_come or not fits:
        listed.append(BUILTIN_TOOLS[SEARCH_TOOLS].listing(selector.server_summary(tools)))
        listed += (BUILTIN_TOOLS[name].listing() for name in (CALL_READ_TOOL, CALL_TOOL))
    return ToolList(listed, digest(listed))
