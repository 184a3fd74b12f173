"""Finds out which revision a server speaks, and what it offers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mcp import ConnectionClosedError, MCPError
from mcp.shared.dispatcher import CallOptions, Outbound
from mcp.shared.exceptions import RequestTimeoutError
from mcp.shared.inbound import MCP_METHOD_HEADER, MCP_PROTOCOL_VERSION_HEADER

from toolbridge.core.json import Json
from toolbridge.servers.protocol import (
    IMPLEMENTATION,
    META_CAPABILITIES,
    META_CLIENT,
    META_REVISION,
    NEW_REVISION,
    OLD_REVISIONS,
    UNSUPPORTED_REVISION,
    object_at,
)

# Some old servers never answer a method that they do not know.
_PROBE_S = 4


class Greeting(NamedTuple):
    revision: str
    capabilities: Json
    instructions: str


def envelope(capabilities: Mapping[str, Any]) -> Json:
    """The `_meta` that each request of the new revision carries."""
    return {META_REVISION: NEW_REVISION, META_CLIENT: IMPLEMENTATION, META_CAPABILITIES: dict(capabilities)}


async def greet(server: Outbound, capabilities: Mapping[str, Any], *, probe: bool) -> Greeting:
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


async def _discover(server: Outbound, capabilities: Mapping[str, Any], options: CallOptions) -> Greeting:
    headers = {MCP_PROTOCOL_VERSION_HEADER: NEW_REVISION, MCP_METHOD_HEADER: "server/discover"}
    result = await server.send_raw_request(
        "server/discover",
        {"_meta": envelope(capabilities)},
        {"headers": headers, "cancel_on_abandon": False, **options},
    )
    revisions = result.get("supportedVersions")
    if not isinstance(revisions, list) or NEW_REVISION not in revisions:
        raise MCPError(
            UNSUPPORTED_REVISION, f"it speaks no revision of MCP that the bridge knows: {revisions}"
        )
    return _greeting(NEW_REVISION, result)


async def _initialize(server: Outbound, capabilities: Mapping[str, Any]) -> Greeting:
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
        "notifications/initialized", None, {"headers": {MCP_PROTOCOL_VERSION_HEADER: revision}}
    )
    return _greeting(revision, result)


def _greeting(revision: str, result: Json) -> Greeting:
    instructions = result.get("instructions")
    return Greeting(
        revision, object_at(result, "capabilities"), instructions if isinstance(instructions, str) else ""
    )
