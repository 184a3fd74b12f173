"""Starts servers as the bridge would, to see what they offer through it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from toolbridge.config import ServerEntry
from toolbridge.core.json import Json
from toolbridge.servers.pool import ServerPool
from toolbridge.servers.server import Server

_LAST_LINES = 8
_LINE_LENGTH = 300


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


def why_down(server: Server) -> str:
    return server.problem or "it stopped as soon as it had started"


def last_stderr_lines(server: Server) -> list[str]:
    lines = [line[:_LINE_LENGTH] for line in server.stderr_tail().splitlines() if line.strip()]
    # Each attempt to start it has printed the same.
    return list(dict.fromkeys(lines[-_LAST_LINES:]))
