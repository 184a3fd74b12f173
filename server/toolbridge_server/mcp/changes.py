"""Tells a client when a list that it can see has changed."""

from collections.abc import Callable, Collection

from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import LIST_CHANGED, Feature
from toolbridge_server.mcp.gathering import servers_with
from toolbridge_server.mcp.listing import bridges, list_tools


def fingerprint(toolbox: Toolbox, feature: Feature) -> object:
    if feature == "tools":
        return list_tools(toolbox, is_new=False).fingerprint, bridges(toolbox)
    servers = [
        (s.name, s.created, s.entry.prefix, s.inventory.changes[feature])
        for s in servers_with(toolbox, feature)
    ]
    return (servers, toolbox.access) if servers else None


async def report_changes(
    toolbox: Callable[[], Toolbox],
    features: Collection[Feature],
    known: dict[Feature, object],
    notify: Callable[[str], None],
) -> None:
    """Runs until cancelled. `known` holds the fingerprints of what the client has listed or been told of."""
    while True:
        current = toolbox()
        for feature in features:
            # A client that has listed nothing yet need not hear of each server that comes up.
            if feature in known or current.pool.settled:
                latest = fingerprint(current, feature)
                if known.setdefault(feature, latest) != latest:
                    known[feature] = latest
                    notify(LIST_CHANGED[feature])
        await current.pool.next_change()
