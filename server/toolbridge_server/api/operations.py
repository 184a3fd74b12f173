"""The routes for probes, scrapers and client generators."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.core.caller import Caller
from toolbridge.core.json import loads
from toolbridge.engine import Engine
from toolbridge.telemetry.metrics import Metrics, ServerStatus
from toolbridge_server.web.responses import json_response


def operations_routes(engine: Engine) -> list[Route]:
    def statuses() -> list[ServerStatus]:
        return [
            ServerStatus(name, server.state not in ("starting", "down"), len(server.tools or ()))
            for name, server in engine.servers.items()
        ]

    metrics = Metrics(statuses, lambda: engine.catalogue(Caller()))
    engine.telemetry.watch(metrics)

    async def scrape(request: Request) -> Response:
        toolbox = engine.toolbox(Caller(request.scope["caller"].identity))
        sees_all = toolbox.rights.is_admin or "*" in toolbox.rights.tools
        tools = toolbox.tools
        servers = {tool.server for tool in tools.values()}

        def is_shown(labels: Mapping[str, str]) -> bool:
            # A caller learns nothing here of tools that are hidden from them.
            if sees_all or not labels.get("server"):
                return True
            return labels["tool"] in tools if "tool" in labels else labels["server"] in servers

        metrics.store_checked(is_up=await engine.store.is_up(), failures=engine.store.failures)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.showing(is_shown)), headers={"content-type": content_type})

    async def readiness(request: Request) -> Response:
        if not engine.ready:
            return json_response({"status": "starting"}, 503)
        # Chat goes on without the store. Replicas share it, so a 503 would take them all out of service at once.
        is_up = await engine.store.is_up()
        return json_response({"status": "ready"} if is_up else {"status": "degraded", "store": "down"})

    return [
        Route("/healthz", _health),
        Route("/readyz", readiness),
        Route("/metrics", scrape),
        Route("/openapi.json", _openapi),
    ]


async def _health(request: Request) -> Response:
    return json_response({"status": "ok"})


async def _openapi(request: Request) -> Response:
    """The document is written by hand. Tests compare it with the routes, their replies and the manual."""
    document = loads(Path(__file__).with_name("openapi.json").read_bytes())
    document["info"]["version"] = version("toolbridge")
    return json_response(document)
