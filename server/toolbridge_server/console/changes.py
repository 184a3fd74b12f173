"""Reading and accepting the changes of tools."""

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from toolbridge.engine import Engine
from toolbridge.policy.differences import difference, visible
from toolbridge_server.web.responses import json_response, read_fields


class Acceptance(BaseModel):
    """The changes that the page showed, and that its user accepts."""

    ids: list[str]


async def count_changes(engine: Engine, _: Request) -> Response:
    """Cheap enough to ask every second: it does not go to the store."""
    return json_response({"count": engine.changes.count})


async def list_changes(engine: Engine, _: Request) -> Response:
    hides = engine.config.policy.on_change == "hide"
    review = await engine.changes.review()
    changes = [
        {
            "id": change.id,
            "name": visible(change.name),
            "kind": change.kind,
            "summary": change.summary(hides=hides),
            "lines": difference(change),
        }
        for change in await review.changes()
    ]
    return json_response({"changes": changes})


async def accept_changes(engine: Engine, request: Request) -> Response:
    body = await read_fields(request, Acceptance, engine.config.http.max_body_mb)
    review = await engine.changes.review()
    accepted = await review.accept(set(body.ids))
    await engine.changes.take_up_acceptance()
    return json_response({"accepted": len(accepted)})
