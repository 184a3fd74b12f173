"""Answers MCP requests of any revision, whichever transport brought them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, object_at
from toolbridge.engine import Engine
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.cycles import META_BRIDGES
from toolbridge.servers.protocol import (
    FEATURES,
    IMPLEMENTATION,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LISTS,
    METHOD_NOT_FOUND,
    NEW_REVISION,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
)
from toolbridge_server.mcp import aggregation, resources, subscriptions, tools
from toolbridge_server.mcp.request import LOG_LEVELS, MAY_ASK, ClientRequest, SuspendedRequests
from toolbridge_server.mcp.revisions import fit_result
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
# These depend on the client's roots. A tool call asks for them later, and only if its server uses them.
_BY_ROOTS = ("prompts/", "resources/", "completion/")
_FEATURE_LISTED_BY = {method: feature for feature, method in LISTS.values()}


class Endpoint:
    """Routes a request to its method's handler, and sends the result or error."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._suspended = SuspendedRequests()
        common: dict[str, Handler] = {
            "tools/list": partial(_list_tools, engine),
            "tools/call": partial(tools.call_tool, engine),
            "prompts/list": aggregation.list_prompts,
            "prompts/get": aggregation.get_prompt,
            "resources/list": resources.list_resources,
            "resources/templates/list": resources.list_templates,
            "resources/read": resources.read_resource,
            "completion/complete": _complete,
        }
        self._new: dict[str, Handler] = common | {
            "server/discover": partial(_discover, engine),
            "subscriptions/listen": partial(subscriptions.listen, engine),
        }
        self._old: dict[str, Handler] = common | {
            "initialize": partial(_initialize, engine),
            "ping": _ping,
            "logging/setLevel": _set_log_level,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
        }

    async def answer(self, request: ClientRequest) -> None:
        """Send the reply to a request, unless it is cancelled."""
        send = request.send
        try:
            result = fit_result(request.method, await self._handle(request), request.revision)
            send({"jsonrpc": "2.0", "id": request.id, "result": result})
        except RpcError as error:
            send(error_reply(request.id, error))
        except (NotDelivered, OutcomeUnknown) as reason:
            send(error_reply(request.id, RpcError(INTERNAL_ERROR, f"The server gave no answer: {reason}.")))
        except asyncio.CancelledError:
            request.abandon_questions()
            raise
        except Exception:
            log.exception("the MCP endpoint failed on %s", request.method)
            send(
                error_reply(
                    request.id, RpcError(INTERNAL_ERROR, "The bridge failed; its log has the details.")
                )
            )

    async def announce_changes(self, session: Session, caller: Caller) -> None:
        """Keep a client of the old revisions informed, until cancelled."""
        await subscriptions.report_changes(
            self._engine,
            partial(self._toolbox, session, caller),
            FEATURES,
            session.last_listed,
            lambda method: session.announce(notification(method, {})),
        )

    def _toolbox(self, session: Session, caller: Caller) -> Toolbox:
        return self._engine.toolbox(caller, roots=session.roots)

    async def _handle(self, request: ClientRequest) -> Json:
        handler = (self._new if request.is_new else self._old).get(request.method)
        if handler is None:
            raise RpcError(METHOD_NOT_FOUND, "Method not found", request.method[:200])
        toolbox = self._engine.toolbox(request.caller)
        # File servers take roots for the folders that they may open, which is not for a user of a shared bridge to say.
        if not toolbox.rights.is_admin:
            request.withhold_roots()
        if (
            request.method.startswith(_BY_ROOTS)
            and self._engine.host is None
            and _may_use_copies(toolbox, request)
        ):
            toolbox = self._engine.toolbox(request.caller, roots=await request.roots())
        if request.is_new and request.method in MAY_ASK:
            return await self._suspended.run(request, partial(handler, toolbox))
        feature = _FEATURE_LISTED_BY.get(request.method)
        if feature is None:
            return await handler(toolbox, request)
        if request.params.get("cursor"):
            raise RpcError(INVALID_PARAMS, "Invalid cursor: each list comes in one page.")
        await toolbox.wait_listed()
        # Taken first, so that a change in the middle of the listing is still reported.
        request.session.note_listed(feature, subscriptions.fingerprint(self._engine, toolbox, feature))
        return await handler(toolbox, request)


def _may_use_copies(toolbox: Toolbox, request: ClientRequest) -> bool:
    """Whether a server may run a separate instance for this client's roots, with its own prompts and resources."""
    servers = (
        each
        for feature in FEATURES
        if feature != "tools"
        for each in aggregation.servers_with(toolbox, feature)
    )
    return (
        request.has_session
        and request.can_answer("roots/list", {})
        and any(server.caches_roots for server in servers)
    )


async def _initialize(engine: Engine, toolbox: Toolbox, request: ClientRequest) -> Json:
    session = request.session
    session.negotiate(
        request.text("protocolVersion"),
        object_at(request.params, "capabilities"),
        object_at(request.params, "clientInfo"),
    )
    return {
        "protocolVersion": session.revision,
        "capabilities": _CAPABILITIES,
        "serverInfo": IMPLEMENTATION,
        "instructions": tools.greet(toolbox, engine.selector, session),
    }


async def _discover(engine: Engine, toolbox: Toolbox, request: ClientRequest) -> Json:
    return {
        "supportedVersions": [NEW_REVISION],
        "capabilities": _CAPABILITIES,
        "instructions": tools.greet(toolbox, engine.selector, request.session),
    }


async def _ping(toolbox: Toolbox, request: ClientRequest) -> Json:
    return {}


async def _list_tools(engine: Engine, toolbox: Toolbox, request: ClientRequest) -> Json:
    listed = tools.list_tools(toolbox, engine.selector, is_new=request.is_new)
    return {"tools": listed.tools, "_meta": {META_BRIDGES: tools.bridges(toolbox)}}


async def _set_log_level(toolbox: Toolbox, request: ClientRequest) -> Json:
    level = request.text("level")
    if level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f'Invalid params: "level" must be one of {", ".join(LOG_LEVELS)}.')
    request.session.set_log_level(level)
    return {}


async def _complete(toolbox: Toolbox, request: ClientRequest) -> Json:
    reference = object_at(request.params, "ref")
    if reference.get("type") == "ref/prompt":
        key = "name"
        server, own = await aggregation.find_prompt(toolbox, request.text(key, reference))
    else:
        key = "uri"
        uri = request.text(key, reference)
        if not (sources := await resources.find_sources(toolbox, uri)):
            raise resources.not_found(uri, request)
        server, own = sources[0]
    params = {name: request.params[name] for name in ("argument", "context") if name in request.params}
    try:
        return await server.request(request.method, params | {"ref": reference | {key: own}}, request)
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
    return {"completion": {"values": []}}
