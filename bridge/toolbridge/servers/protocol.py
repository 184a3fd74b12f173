"""MCP's constants and errors, for both sides of the bridge. The SDK has them too, at a third of a second to import."""

from importlib.metadata import version
from typing import Any, Literal

from toolbridge.core.json import Json

IMPLEMENTATION = {"name": "toolbridge", "version": version("toolbridge")}

MAX_MESSAGE_BYTES = 64 * 2**20
NOT_READING = "it stopped reading its input"

OLD_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
"""These open with a handshake, and let a server send requests of its own."""
NEW_REVISION = "2026-07-28"
"""Each request stands alone, and a server that needs an answer returns `input_required`."""

RESERVED_META = "io.modelcontextprotocol/"
META_REVISION = f"{RESERVED_META}protocolVersion"
META_CAPABILITIES = f"{RESERVED_META}clientCapabilities"
META_CLIENT = f"{RESERVED_META}clientInfo"
META_SERVER = f"{RESERVED_META}serverInfo"
META_LOG_LEVEL = f"{RESERVED_META}logLevel"
META_SUBSCRIPTION = f"{RESERVED_META}subscriptionId"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022

Feature = Literal["tools", "prompts", "resources"]
FEATURES: tuple[Feature, ...] = ("tools", "prompts", "resources")
LIST_CHANGED = {feature: f"notifications/{feature}/list_changed" for feature in FEATURES}
ROOTS_CHANGED = "notifications/roots/list_changed"

Listed = Literal["tools", "prompts", "resources", "resourceTemplates"]
LISTS: dict[Listed, tuple[Feature, str]] = {
    "tools": ("tools", "tools/list"),
    "prompts": ("prompts", "prompts/list"),
    "resources": ("resources", "resources/list"),
    "resourceTemplates": ("resources", "resources/templates/list"),
}
"""The capability and the method behind each list."""


class RpcError(Exception):
    """A JSON-RPC error, from a peer or for one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    def to_json(self) -> Json:
        return {"code": self.code, "message": self.message} | (
            {} if self.data is None else {"data": self.data}
        )


class NotDelivered(Exception):
    """The request never reached the server."""


class LoginRequired(NotDelivered):
    """The server wants an OAuth login, and there is none that it accepts."""

    def __init__(self, message: str, challenge: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.challenge = challenge
        """The parameters of the server's `WWW-Authenticate` header."""


class SessionForgotten(NotDelivered):
    """The server refused the request unread, so even a write is safe to send again."""


class OutcomeUnknown(Exception):
    """The request was sent, and the server crashed or timed out before it answered."""
