"""Held calls."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request

from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge.execution import approvals
from toolbridge.store import StoreError
from toolbridge_server.web.endpoints import Endpoint, NoInput, Shape


class DecisionBody(Shape):
    id: str
    decision: approvals.Decision


async def list_held_calls(engine: Engine, request: Request, _: NoInput) -> Json:
    """The calls that wait for approval, on any replica."""
    with _needing_the_store():
        return {"held": await approvals.waiting(engine.store, engine.config)}


async def decide_held_call(engine: Engine, request: Request, body: DecisionBody) -> Json:
    """Mark a held call as approved or denied. The user's next message resumes its turn."""
    with _needing_the_store():
        if not await approvals.decide(engine.store, body.id, body.decision):
            message = "Too late: the call has expired, or has already been decided or answered."
            raise BridgeError(message, status=409, code="already_decided")
    return {"decision": body.decision}


@contextmanager
def _needing_the_store() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise BridgeError("The bridge's store is down.", status=503, code="store_down") from None


ENDPOINTS = (
    Endpoint("GET", "/console/api/held", list_held_calls),
    Endpoint("POST", "/console/api/held/decide", decide_held_call, DecisionBody),
)
