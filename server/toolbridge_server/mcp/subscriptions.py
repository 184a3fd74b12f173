"""Tells a client when a list or a resource has changed."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial

from toolbridge.core.json import Json, object_at
from toolbridge.engine import Engine
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import (
    FEATURES,
    INVALID_PARAMS,
    LIST_CHANGED,
    META_SUBSCRIPTION,
    Feature,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
)
from toolbridge_server.mcp import aggregation, resources
from toolbridge_server.mcp.request import ClientRequest
from toolbridge_server.mcp.session import notification
from toolbridge_server.mcp.tools import bridges, list_tools

_UPDATED = "notifications/resources/updated"
_MAX_SUBSCRIPTIONS = 1000


def fingerprint(engine: Engine, toolbox: Toolbox, feature: Feature) -> object:
    if feature == "tools":
        return list_tools(toolbox, engine.selector, is_new=False).fingerprint, bridges(toolbox)
    servers = [
        (s.name, s.created, s.entry.prefix, s.inventory.changes[feature])
        for s in aggregation.servers_with(toolbox, feature)
    ]
    return (servers, toolbox.access) if servers else None


async def report_changes(
    engine: Engine,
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
            if feature in known or current.servers_settled:
                latest = fingerprint(engine, current, feature)
                if known.setdefault(feature, latest) != latest:
                    known[feature] = latest
                    notify(LIST_CHANGED[feature])
        await current.next_change()


async def listen(engine: Engine, toolbox: Toolbox, request: ClientRequest) -> Json:
    wanted, tag = object_at(request.params, "notifications"), {"_meta": {META_SUBSCRIPTION: request.id}}
    features = [feature for feature in FEATURES if wanted.get(f"{feature}ListChanged") is True]
    uris = wanted.get("resourceSubscriptions") or []
    if not isinstance(uris, list) or len(uris) > _MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"resourceSubscriptions must list at most {_MAX_SUBSCRIPTIONS} URIs.")
    honoured: Json = {f"{feature}ListChanged": True for feature in features}
    is_open = False

    def notify(method: str, **params: object) -> None:
        if is_open:
            request.send(notification(method, params | tag))

    with ExitStack() as subscriptions:
        for uri in dict.fromkeys(map(str, uris)):
            with suppress(RpcError, NotDelivered, OutcomeUnknown):
                if end := await resources.subscribe(toolbox, uri, partial(notify, _UPDATED, uri=uri)):
                    subscriptions.callback(end)
                    honoured.setdefault("resourceSubscriptions", []).append(uri)
        is_open = True
        notify("notifications/subscriptions/acknowledged", notifications=honoured)
        known = {feature: fingerprint(engine, toolbox, feature) for feature in features}
        await report_changes(engine, partial(engine.toolbox, request.caller), features, known, notify)
    return tag


async def subscribe(toolbox: Toolbox, request: ClientRequest) -> Json:
    session, uri = request.session, request.text("uri")
    if session.subscription_count >= _MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"A session may subscribe to at most {_MAX_SUBSCRIPTIONS} resources.")
    end = await resources.subscribe(
        toolbox, uri, lambda: session.announce(notification(_UPDATED, {"uri": uri}))
    )
    if end is None:
        raise resources.not_found(uri, request)
    session.subscribe(uri, end)
    return {}


async def unsubscribe(toolbox: Toolbox, request: ClientRequest) -> Json:
    request.session.unsubscribe(request.text("uri"))
    return {}
