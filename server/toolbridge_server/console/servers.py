"""The servers, and restarting one."""

from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge_server.web.endpoints import Endpoint, NoInput, Shape


class RestartBody(Shape):
    server: str


async def list_servers(engine: Engine, request: Request, _: NoInput) -> Json:
    """Each server's state, tools, tokens and the tail of its stderr."""
    counts, tokens = Counter[str](), Counter[str]()
    tools = engine.toolbox(request.scope["caller"]).tools
    for tool in tools.values():
        counts[tool.server] += 1
        tokens[tool.server] += tool.tokens
    broken = engine.config.broken_servers
    views: dict[str, Json] = {
        name: {"state": "misconfigured", "problem": problem} for name, problem in broken.items()
    }
    for name, server in engine.pool.servers.items():
        entry = server.entry
        views[name] = {
            "state": server.state,
            "problem": server.problem or broken.get(name),
            # Arguments and the rest of a URL may hold secrets.
            "reached_by": Path(entry.command).name
            if entry.command
            else urlsplit(entry.url or "").hostname or "",
            "transport": "stdio" if entry.command else entry.type or "http",
            "stderr": server.stderr_tail(),
        }
    return {
        "config": engine.config.path and str(engine.config.path),
        "is_sent_whole": engine.selector.fits(tools),
        "servers": [
            view | {"name": name, "tools": counts[name], "tokens": tokens[name]}
            for name, view in views.items()
        ],
    }


async def restart_server(engine: Engine, request: Request, body: RestartBody) -> Json:
    """Restart a server, and wait until it is up or has failed."""
    server = engine.pool.servers.get(body.server)
    if server is None:
        raise BridgeError(
            f"There is no server named {body.server[:200]!r}.", status=404, code="server_not_found"
        )
    await server.restart()
    return {"state": server.state, "problem": server.problem}


ENDPOINTS = (
    Endpoint("GET", "/console/api/servers", list_servers),
    Endpoint("POST", "/console/api/servers/restart", restart_server, RestartBody),
)
