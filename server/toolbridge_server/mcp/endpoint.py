"""Answers MCP requests of any revision, whichever transport brought them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.cycles import META_BRIDGES
from toolbridge.servers.protocol import (
    FEATURES,
    IMPLEMENTATION,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LISTS,
    META_SUBSCRIPTION,
    METHOD_NOT_FOUND,
    NEW_REVISION,
    OLD_REVISIONS,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
    object_at,
)
from toolbridge_server.mcp import listing, prompts, resources, tools
from toolbridge_server.mcp.changes import fingerprint, report_changes
from toolbridge_server.mcp.exchange import LOG_LEVELS, ClientRequest
from toolbridge_server.mcp.gathering import servers_with
from toolbridge_server.mcp.parking import Parking
from toolbridge_server.mcp.revisions import fit_result, relayed_capabilities
from toolbridge_server.mcp.session import Session, error_reply, notification

log = logging.getLogger(__name__)

Handler = Callable[[Toolbox, ClientRequest], Coroutine[Any, Any, Json]]

# All are declared, since a server that has them may come up later or be added to the config.
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
_MAY_ASK = ("tools/call", "prompts/get", "resources/read")
# A call asks for roots later, and only if its own server keeps them.
_BY_ROOTS = ("prompts/", "resources/", "completion/")
_FEATURE_LISTED_BY = {method: feature for feature, method in LISTS.values()}
_UPDATED = "notifications/resources/updated"
_MAX_SUBSCRIPTIONS = 1000


class Endpoint:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._parking = Parking()
        common: dict[str, Handler] = {
            "tools/list": _list_tools,
            "tools/call": self._call_tool,
            "prompts/list": prompts.list_prompts,
            "prompts/get": prompts.get_prompt,
            "resources/list": resources.list_resources,
            "resources/templates/list": resources.list_templates,
            "resources/read": resources.read_resource,
            "completion/complete": _complete,
        }
        self._new = common | {"server/discover": _discover, "subscriptions/listen": self._listen}
        self._old = common | {
            "initialize": _initialize,
            "ping": _ping,
            "logging/setLevel": _set_log_level,
            "resources/subscribe": _subscribe,
            "resources/unsubscribe": _unsubscribe,
        }

    async def answer(self, exchange: ClientRequest) -> None:
        """Send the reply to a request, unless it is cancelled."""
        send = exchange.send
        try:
            result = fit_result(exchange.method, await self._handle(exchange), exchange.revision)
            send({"jsonrpc": "2.0", "id": exchange.id, "result": result})
        except RpcError as error:
            send(error_reply(exchange.id, error))
        except (NotDelivered, OutcomeUnknown) as reason:
            send(error_reply(exchange.id, RpcError(INTERNAL_ERROR, f"The server gave no answer: {reason}.")))
        except asyncio.CancelledError:
            exchange.abandon_questions()
            raise
        except Exception:
            log.exception("the MCP endpoint failed on %s", exchange.method)
            send(
                error_reply(
                    exchange.id, RpcError(INTERNAL_ERROR, "The bridge failed; its log has the details.")
                )
            )

    async def announce_changes(self, session: Session, caller: Caller) -> None:
        """Keep a client of the old revisions informed, until cancelled."""
        await report_changes(
            partial(self._toolbox, session, caller),
            FEATURES,
            session.last_listed,
            lambda method: session.announce(notification(method, {})),
        )

    def _toolbox(self, session: Session, caller: Caller) -> Toolbox:
        toolbox = self.engine.toolbox(caller)
        toolbox.roots = session.roots
        return toolbox

    async def _handle(self, exchange: ClientRequest) -> Json:
        handler = (self._new if exchange.is_new else self._old).get(exchange.method)
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, "Method not found", exchange.method[:200])
        toolbox = self.engine.toolbox(exchange.caller)
        # File servers take roots for the folders that they may open, which is not for the holder of a key to say.
        if (key := toolbox.config.keys.get(exchange.caller.identity.key or "")) and not key.admin:
            exchange.withhold_roots()
        if exchange.method.startswith(_BY_ROOTS) and _may_use_copies(toolbox, exchange):
            toolbox.roots = await exchange.roots()
        if exchange.is_new and exchange.method in _MAY_ASK:
            return await self._parking.run(exchange, partial(handler, toolbox))
        feature = _FEATURE_LISTED_BY.get(exchange.method)
        if feature is None:
            return await handler(toolbox, exchange)
        if exchange.params.get("cursor"):
            raise RpcError(INVALID_PARAMS, "Invalid cursor: each list comes in one page.")
        await toolbox.pool.wait_listed(toolbox.caller)
        # Taken first, so that a change in the middle of the listing is still reported.
        exchange.session.last_listed[feature] = fingerprint(toolbox, feature)
        return await handler(toolbox, exchange)

    async def _call_tool(self, toolbox: Toolbox, exchange: ClientRequest) -> Json:
        with self.engine.activity.request("mcp", exchange.caller):
            return await tools.call_tool(toolbox, exchange)

    async def _listen(self, toolbox: Toolbox, exchange: ClientRequest) -> Json:
        wanted, tag = object_at(exchange.params, "notifications"), {"_meta": {META_SUBSCRIPTION: exchange.id}}
        features = [feature for feature in FEATURES if wanted.get(f"{feature}ListChanged") is True]
        uris = wanted.get("resourceSubscriptions") or []
        if not isinstance(uris, list) or len(uris) > _MAX_SUBSCRIPTIONS:
            raise RpcError(
                INVALID_PARAMS, f"resourceSubscriptions must list at most {_MAX_SUBSCRIPTIONS} URIs."
            )
        honoured: Json = {f"{feature}ListChanged": True for feature in features}
        is_open = False

        def notify(method: str, **params: object) -> None:
            if is_open:
                exchange.send(notification(method, params | tag))

        with ExitStack() as subscriptions:
            for uri in dict.fromkeys(map(str, uris)):
                with suppress(RpcError, NotDelivered, OutcomeUnknown):
                    if end := await resources.subscribe(toolbox, uri, partial(notify, _UPDATED, uri=uri)):
                        subscriptions.callback(end)
                        honoured.setdefault("resourceSubscriptions", []).append(uri)
            is_open = True
            notify("notifications/subscriptions/acknowledged", notifications=honoured)
            known = {feature: fingerprint(toolbox, feature) for feature in features}
            await report_changes(partial(self.engine.toolbox, exchange.caller), features, known, notify)
        return tag


def _may_use_copies(toolbox: Toolbox, exchange: ClientRequest) -> bool:
    """Whether a server might have a copy for this client's roots, with prompts and resources of its own."""
    servers = (each for feature in FEATURES if feature != "tools" for each in servers_with(toolbox, feature))
    return (
        toolbox.pool.host is None
        and exchange.has_session
        and exchange.can_answer("roots/list", {})
        and any(server.roots.are_wanted for server in servers)
    )


async def _initialize(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    session = exchange.session
    wanted = exchange.text("protocolVersion")
    session.revision = wanted if wanted in OLD_REVISIONS else OLD_REVISIONS[-1]
    session.capabilities = relayed_capabilities(object_at(exchange.params, "capabilities"))
    return {
        "protocolVersion": session.revision,
        "capabilities": _CAPABILITIES,
        "serverInfo": IMPLEMENTATION,
        "instructions": listing.instructions(toolbox, session.servers_to_come),
    }


async def _discover(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    return {
        "supportedVersions": [NEW_REVISION],
        "capabilities": _CAPABILITIES,
        "instructions": listing.instructions(toolbox),
    }


async def _ping(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    return {}


async def _list_tools(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    listed = listing.list_tools(toolbox, is_new=exchange.is_new)
    return {"tools": listed.tools, "_meta": {META_BRIDGES: listing.bridges(toolbox)}}


async def _set_log_level(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    level = exchange.text("level")
    if level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f'Invalid params: "level" must be one of {", ".join(LOG_LEVELS)}.')
    exchange.session.log_level = level
    return {}


async def _complete(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    reference = object_at(exchange.params, "ref")
    if reference.get("type") == "ref/prompt":
        key = "name"
        server, own = await prompts.find_prompt(toolbox, exchange.text(key, reference))
    else:
        key = "uri"
        uri = exchange.text(key, reference)
        if not (sources := await resources.find_sources(toolbox, uri)):
            raise resources.not_found(uri, exchange)
        server, own = sources[0]
    params = {name: exchange.params[name] for name in ("argument", "context") if name in exchange.params}
    try:
        return await server.request(exchange.method, params | {"ref": reference | {key: own}}, exchange)
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
    return {"completion": {"values": []}}


async def _subscribe(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    session, uri = exchange.session, exchange.text("uri")
    if len(session.subscriptions) >= _MAX_SUBSCRIPTIONS:
        raise RpcError(INVALID_PARAMS, f"A session may subscribe to at most {_MAX_SUBSCRIPTIONS} resources.")
    end = await resources.subscribe(
        toolbox, uri, lambda: session.announce(notification(_UPDATED, {"uri": uri}))
    )
    if end is None:
        raise resources.not_found(uri, exchange)
    await _unsubscribe(toolbox, exchange)
    session.subscriptions[uri] = end
    return {}


async def _unsubscribe(toolbox: Toolbox, exchange: ClientRequest) -> Json:
    if end := exchange.session.subscriptions.pop(exchange.text("uri"), None):
        end()
    return {}
