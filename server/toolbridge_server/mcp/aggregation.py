"""Joins the lists of all the servers that a caller may use. Prompts are then named and permitted as tools are."""

import asyncio
from collections.abc import Iterable

from toolbridge.core.json import Json
from toolbridge.core.tools import public_names
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import (
    INVALID_PARAMS,
    LISTS,
    Feature,
    Listed,
    RpcError,
)
from toolbridge.servers.server import Server
from toolbridge_server.mcp.request import ClientRequest
from toolbridge_server.mcp.revisions import valid_entry


def servers_with(toolbox: Toolbox, feature: Feature) -> list[Server]:
    """In the config's order, and each as the caller's own credentials, key or roots see it."""
    return [toolbox.server(server.name) for server in toolbox.servers if server.offers(feature)]


async def refresh(toolbox: Toolbox, *lists: Listed) -> None:
    await toolbox.wait_listed()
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


async def list_prompts(toolbox: Toolbox, request: ClientRequest) -> Json:
    await refresh(toolbox, "prompts")
    return page("prompts", (prompt | {"name": name} for name, (_, prompt) in _by_name(toolbox).items()))


async def get_prompt(toolbox: Toolbox, request: ClientRequest) -> Json:
    arguments = request.arguments()
    server, own_name = await find_prompt(toolbox, request.text("name"))
    return await server.request("prompts/get", {"name": own_name, "arguments": arguments}, request)


async def find_prompt(toolbox: Toolbox, name: str) -> tuple[Server, str]:
    """The server of a prompt, and its own name for it."""
    if name not in _by_name(toolbox):
        await refresh(toolbox, "prompts")
    if found := _by_name(toolbox).get(name):
        return found[0], found[1]["name"]
    raise RpcError(INVALID_PARAMS, f"There is no prompt named {name[:200]!r}.")


def _by_name(toolbox: Toolbox) -> dict[str, tuple[Server, Json]]:
    prompts = {
        (server.name, prompt["name"]): (server, prompt)
        for server, prompt in known(toolbox, "prompts", "name")
    }
    names = public_names(prompts, {server.name for server, _ in prompts.values() if not server.entry.prefix})
    access = toolbox.access
    return {names[pair]: prompts[pair] for pair in prompts if access.permits(names[pair], "__".join(pair))}
