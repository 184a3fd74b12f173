"""Starts servers as the bridge would, to see what they offer through it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from toolbridge.config import ServerEntry
from toolbridge.core.json import Json, object_at
from toolbridge.servers.pool import ServerPool
from toolbridge.servers.server import Server


@asynccontextmanager
async def probed(entries: Mapping[str, ServerEntry]) -> AsyncIterator[Mapping[str, Server]]:
    """The servers, each up or down. Their lists are saved, so that an IDE's first window need not start them."""
    pool = ServerPool(on_change=lambda: None)
    try:
        pool.apply({name: entry.model_copy(update={"lazy": False}) for name, entry in entries.items()})
        await pool.wait_settled()
        await asyncio.gather(*(server.fetch_all() for server in pool.servers.values()))
        yield pool.servers
    finally:
        await pool.close()


async def list_tools(entries: Mapping[str, ServerEntry]) -> dict[str, list[Json] | str]:
    """Each server's tools, or why it gave none."""
    async with probed(entries) as servers:
        return {
            name: server.tools or server.problem or "its list is empty" for name, server in servers.items()
        }


def has_app(tool: Json) -> bool:
    """Whether a tool belongs to an MCP App: it opens a page, or is there for such a page to call."""
    meta, ui = object_at(tool, "_meta"), object_at(tool, "_meta", "ui")
    opens_page = ui.get("resourceUri") or meta.get("ui/resourceUri") or meta.get("openai/outputTemplate")
    return bool(opens_page) or ui.get("visibility") == ["app"]
