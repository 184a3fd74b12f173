"""What the bridge is doing: its servers' states, and whether its config was taken up."""

from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge_server.console import stderr
from toolbridge_server.web.responses import json_response, read_fields


class RestartBody(BaseModel):
    """The name of the server to restart."""

    server: str


class ConfigSaves:
    """How often the config has been saved while the bridge ran, and why the last version was refused, if it was."""

    count = 0
    problem: str | None = None

    def note(self, problem: str | None) -> None:
        self.count, self.problem = self.count + 1, problem


async def list_servers(saves: ConfigSaves, engine: Engine, request: Request) -> Response:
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
    for name, server in engine.servers.items():
        entry, printed = server.entry, stderr.plain(server.stderr_tail())
        views[name] = {
            "state": "down" if server.state == "ready" and server.undelivered else server.state,
            "problem": server.problem or server.undelivered or broken.get(name),
            # Arguments and the rest of a URL may hold secrets.
            "reached_by": Path(server.without_secrets(entry.command)).name
            if entry.command
            else urlsplit(entry.url or "").hostname or "",
            "transport": "stdio" if entry.command else entry.type or "http",
            "stderr": printed,
            "stderr_preview": stderr.preview(printed, has_failed=bool(server.problem)),
        }
    return json_response(
        {
            "config": engine.config.path and str(engine.config.path),
            "reloads": saves.count,
            "config_problem": saves.problem,
            "is_sent_whole": engine.selector.fits(tools),
            "servers": [
                view | {"name": name, "tools": counts[name], "tokens": tokens[name]}
                for name, view in views.items()
            ],
        }
    )


async def restart_server(engine: Engine, request: Request) -> Response:
    """Restart a server, and wait until it is up or has failed."""
    body = await read_fields(request, RestartBody, engine.config.http.max_body_mb)
    server = engine.servers.get(body.server)
    if server is None:
        raise BridgeError(
            f"There is no server named {body.server[:200]!r}.", status=404, code="server_not_found"
        )
    await server.restart()
    return json_response({"state": server.state, "problem": server.problem})
