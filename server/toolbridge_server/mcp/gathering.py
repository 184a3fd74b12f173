"""Gathers the prompts or resources of every server that a caller may use."""

import asyncio

from toolbridge.servers.protocol import LISTS, Feature, Listed
from toolbridge.servers.server import Server
from toolbridge.toolbox import Toolbox
from toolbridge.wire import Json


def servers_with(toolbox: Toolbox, feature: Feature) -> list[Server]:
    """In the config's order, and each as the caller's own credentials or key see it."""
    pool, caller = toolbox.pool, toolbox.caller
    return [
        pool.server_for(server.name, caller) for server in pool.listing_for(caller) if server.offers(feature)
    ]


async def refresh(toolbox: Toolbox, *lists: Listed) -> None:
    await toolbox.pool.wait_listed(toolbox.caller)
    await asyncio.gather(
        *(server.fetch(listed) for listed in lists for server in servers_with(toolbox, LISTS[listed][0]))
    )


def known(toolbox: Toolbox, listed: Listed, key: str) -> list[tuple[Server, Json]]:
    """The entries that have a string for `key`, without the nulls that strict clients refuse."""
    return [
        (server, {name: value for name, value in entry.items() if value is not None})
        for server in servers_with(toolbox, LISTS[listed][0])
        for entry in server.known(listed)
        if isinstance(entry.get(key), str)
    ]
