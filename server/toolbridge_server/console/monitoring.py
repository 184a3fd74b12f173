"""What the bridge is doing: its servers' states and its latest requests."""

import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge.telemetry import CallSpan, RequestSpan, RoundSpan, SelectionSpan, Span
from toolbridge.telemetry.timeline import Entry, Timeline
from toolbridge_server.console import stderr
from toolbridge_server.web.responses import json_response, read_fields


class RestartBody(BaseModel):
    """The name of the server to restart."""

    server: str


async def list_servers(engine: Engine, request: Request) -> Response:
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
            "state": server.state,
            "problem": server.problem or broken.get(name),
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


_SHOWN: dict[type[Span], tuple[str, str]] = {
    RequestSpan: (
        "request",
        "id at door status key user conversation model prompt rounds calls parts_left_out",
    ),
    SelectionSpan: ("selection", "available available_tokens defined described offered"),
    RoundSpan: ("round", "model text asked_for cut_off"),
    CallSpan: ("call", "tool server arguments result"),
}


class ActivityQuery(BaseModel):
    """What the page has already seen of the timeline."""

    instance: str = ""
    after: int = 0
    """The `version` of the last answer from that `instance`."""


async def read_activity(timeline: Timeline, engine: Engine, request: Request) -> Response:
    """The latest requests to this replica. The page asks every second for those that have changed."""
    query = await read_fields(request, ActivityQuery, engine.config.http.max_body_mb)
    changed = timeline.since(query.after if query.instance == timeline.instance else 0)
    return json_response(
        {
            "instance": timeline.instance,
            "version": timeline.version,
            "now": time.time(),
            "oldest": timeline.oldest,
            "totals": dict(timeline.totals),
            "requests": [_request_view(entry) for entry in changed],
        }
    )


def _request_view(entry: Entry) -> Json:
    request = entry.request
    return _span_view(request, request) | {
        "number": entry.number,
        "saving": request.saving and asdict(request.saving),
        "parts": [_span_view(part, request) for part in request.parts],
    }


def _span_view(span: Span, request: RequestSpan) -> Json:
    kind, fields = _SHOWN[type(span)]
    view = {name: getattr(span, name) for name in ("outcome", "error", "seconds", *fields.split())}
    if isinstance(span, RequestSpan | RoundSpan):
        view["tokens"] = span.tokens and span.tokens._asdict()
    return view | {"kind": kind, "start": span.began - request.began}
