"""Starts servers as the bridge would, to see what they offer through it."""

from collections.abc import Mapping

from toolbridge.config import ServerEntry
from toolbridge.core.json import Json, object_at


async def list_tools(entries: Mapping[str, ServerEntry]) -> dict[str, list[Json] | str]:
    """Each server's tools, or why it gave none."""
    if not entries:
        return {}
    # The MCP SDK takes a second to import, which a run with nothing to move need not pay.
    from toolbridge.servers.pool import ServerPool

    pool = ServerPool(on_change=lambda: None)
    try:
        pool.apply({name: entry.model_copy(update={"lazy": False}) for name, entry in entries.items()})
        await pool.wait_settled()
        return {
            name: server.tools or server.problem or "its list is empty"
            for name, server in pool.servers.items()
        }
    finally:
        await pool.close()


def has_app(tool: Json) -> bool:
    """Whether a tool belongs to an MCP App: it opens a page, or is there for such a page to call."""
    meta, ui = object_at(tool, "_meta"), object_at(tool, "_meta", "ui")
    opens_page = ui.get("resourceUri") or meta.get("ui/resourceUri") or meta.get("openai/outputTemplate")
    return bool(opens_page) or ui.get("visibility") == ["app"]
