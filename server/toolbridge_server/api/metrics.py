"""`/metrics`."""

from collections.abc import Mapping

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.core.caller import Caller, Identity
from toolbridge.engine import Engine
from toolbridge.telemetry.metrics import Metrics


def metrics_route(engine: Engine) -> Route:
    metrics = Metrics(engine.pool)
    engine.activity.observers.append(metrics)

    async def scrape(request: Request) -> Response:
        key = request.scope["caller"].identity.key
        entry = engine.config.keys.get(key)
        sees_all = entry is None or entry.admin or "*" in entry.tools
        tools = engine.toolbox(Caller(Identity(key))).tools
        servers = {tool.server for tool in tools.values()}

        def is_shown(labels: Mapping[str, str]) -> bool:
            # A key learns nothing here of tools that are hidden from it.
            if sees_all or not labels.get("server"):
                return True
            return labels["tool"] in tools if "tool" in labels else labels["server"] in servers

        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.showing(is_shown)), headers={"content-type": content_type})

    return Route("/metrics", scrape)
