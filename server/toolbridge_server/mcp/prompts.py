"""The prompts of all servers, which are named and permitted as tools are."""

from toolbridge.core.json import Json
from toolbridge.core.tools import public_names
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import INVALID_PARAMS, RpcError
from toolbridge.servers.server import Server
from toolbridge_server.mcp.exchange import ClientRequest
from toolbridge_server.mcp.gathering import known, page, refresh


async def list_prompts(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    await refresh(toolbox, "prompts")
    return page("prompts", (prompt | {"name": name} for name, (_, prompt) in _by_name(toolbox).items()))


async def get_prompt(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    arguments = exchange.arguments()
    server, own_name = await find_prompt(toolbox, exchange.text("name"))
    return await server.request("prompts/get", {"name": own_name, "arguments": arguments}, exchange)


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
