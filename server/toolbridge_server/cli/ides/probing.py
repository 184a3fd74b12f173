"""Starts servers as the bridge would, to learn whether they list their tools through it."""

from collections.abc import Mapping

from toolbridge.config import ServerEntry


async def list_tools(entries: Mapping[str, ServerEntry]) -> dict[str, list[str] | str]:
    """The names of each server's tools, or why it gave none."""
    if not entries:
        return {}
    # The MCP SDK takes a second to import, which a run with nothing to move need not pay.
    from toolbridge.servers.pool import ServerPool

    pool = ServerPool(on_change=lambda: None)
    try:
        pool.apply({name: entry.model_copy(update={"lazy": False}) for name, entry in entries.items()})
        await pool.wait_settled()
        return {
            name: [str(tool.get("name")) for tool in server.tools or ()]
            or server.problem
            or "its list is empty"
            for name, server in pool.servers.items()
        }
    finally:
        await pool.close()
