"""Agreeing on a revision of MCP with a server."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcp import ConnectionClosedError, MCPError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, Outbound
from mcp.shared.exceptions import RequestTimeoutError

from toolbridge.core.json import Json, object_at
from toolbridge.servers.protocol import (
    IMPLEMENTATION,
    META_CAPABILITIES,
    META_CLIENT,
    META_REVISION,
    NEW_REVISION,
    OLD_REVISIONS,
    UNSUPPORTED_REVISION,
)

# Some old servers never answer a method that they do not know.
_PROBE_S = 4


class InitializeResult(NamedTuple):
    """What a server said of itself in reply to `initialize` or `server/discover`."""

    revision: str
    capabilities: Json
    instructions: str


def request_meta(capabilities: Mapping[str, Any]) -> Json:
    """The `_meta` that each request of the new revision carries."""
    return {META_REVISION: NEW_REVISION, META_CLIENT: IMPLEMENTATION, META_CAPABILITIES: dict(capabilities)}


async def negotiate(server: Outbound, capabilities: Mapping[str, Any], *, probe: bool) -> InitializeResult:
    """Try the new revision first if `probe`, and the old handshake otherwise or after."""
    was_silent = False
    if probe:
        try:
            return await _discover(server, capabilities, {"timeout": _PROBE_S})
        except ConnectionClosedError as error:
            if error.__cause__:
                raise
        except MCPError as error:
            was_silent = isinstance(error, RequestTimeoutError)
    try:
        return await _initialize(server, capabilities)
    except MCPError as error:
        # The silence may have been a new server that was slow to start.
        if not was_silent and error.code != UNSUPPORTED_REVISION:
            raise
    return await _discover(server, capabilities, {})


async def _discover(
    server: Outbound, capabilities: Mapping[str, Any], options: CallOptions
) -> InitializeResult:
    headers = {
        inbound.MCP_PROTOCOL_VERSION_HEADER: NEW_REVISION,
        inbound.MCP_METHOD_HEADER: "server/discover",
    }
    result = await server.send_raw_request(
        "server/discover",
        {"_meta": request_meta(capabilities)},
        {"headers": headers, "cancel_on_abandon": False, **options},
    )
    revisions = result.get("supportedVersions")
    if not isinstance(revisions, list) or NEW_REVISION not in revisions:
        raise MCPError(
            UNSUPPORTED_REVISION, f"it speaks no revision of MCP that the bridge knows: {revisions}"
        )
    return _initialize_result(NEW_REVISION, result)


async def _initialize(server: Outbound, capabilities: Mapping[str, Any]) -> InitializeResult:
    params = {
        "protocolVersion": OLD_REVISIONS[-1],
        "capabilities": dict(capabilities),
        "clientInfo": IMPLEMENTATION,
    }
    result = await server.send_raw_request("initialize", params, {"cancel_on_abandon": False})
    revision = str(result.get("protocolVersion"))
    if revision not in OLD_REVISIONS:
        raise ValueError(f"it speaks a revision of MCP that the bridge does not know: {revision[:40]}")
    await server.notify(
        "notifications/initialized", None, {"headers": {inbound.MCP_PROTOCOL_VERSION_HEADER: revision}}
    )
    return _initialize_result(revision, result)


def _initialize_result(revision: str, result: Json) -> InitializeResult:
    instructions = result.get("instructions")
    return InitializeResult(
        revision, object_at(result, "capabilities"), instructions if isinstance(instructions, str) else ""
    )
