"""Gathers the prompts or resources of every server that a caller may use."""

import asyncio
from collections.abc import Iterable

from toolbridge.core.json import Json
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import LISTS, Feature, Listed
from toolbridge.servers.server import Server
from toolbridge_server.mcp.validity import valid_entry


def servers_with(toolbox: Toolbox, feature: Feature) -> list[Server]:
    """In the config's order, and each as the caller's own credentials, key or roots see it."""
    pool, caller = toolbox.pool, toolbox.caller
    return [
        pool.server_for(server.name, caller, toolbox.roots)
        for server in pool.listing_for(caller)
        if server.offers(feature)
    ]


async def refresh(toolbox: Toolbox, *lists: Listed) -> None:
    await toolbox.pool.wait_listed(toolbox.caller)
    await asyncio.gather(
        *(server.fetch(listed) for listed in lists for server in servers_with(toolbox, LISTS[listed][0]))
    )


def known(toolbox: Toolbox, listed: Listed, key: str) -> list[tuple[Server, Json]]:
    """The entries that have a string for `key`."""
    servers = servers_with(toolbox, LISTS[listed][0])
    return [
        (each, entry) for each in servers for entry in each.known(listed) if isinstance(entry.get(key), str)
    ]


def page(listed: Listed, entries: Iterable[Json]) -> Json:
    return {listed: [valid for entry in entries if (valid := valid_entry(listed, entry))]}
