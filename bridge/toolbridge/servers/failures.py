"""Puts the errors of the SDK and of its HTTP client into the bridge's own terms."""

import httpx2
from mcp import ConnectionClosedError, MCPError
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import SessionNotFoundError

from toolbridge.config import ServerEntry
from toolbridge.servers.link import Link
from toolbridge.servers.oauth import explain_refusal
from toolbridge.servers.protocol import NotDelivered, OutcomeUnknown, RpcError, SessionForgotten

# What the Python SDK says when a tool that was written for the old revisions asks its user on the new one.
_NO_BACK_CHANNEL = "no back-channel for server-initiated requests"


def request_failure(error: MCPError | OAuthError, link: Link) -> Exception:
    if isinstance(error, SessionNotFoundError):
        link.lose()
        return SessionForgotten("it keeps forgetting its sessions")
    if isinstance(error, OAuthError):
        return NotDelivered(explain_refusal(link.server, error))
    if isinstance(error, ConnectionClosedError):
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return NotDelivered("it cannot be reached")
        return OutcomeUnknown(link.trouble or "it crashed or lost its connection")
    if link.trouble and (link.is_refused or error.message == "Server returned an error response"):
        return RpcError(error.code, link.trouble)
    if _NO_BACK_CHANNEL in error.message:
        fix = f'Add "revision": "old" to the entry of {link.server} in the config of toolbridge.'
        return RpcError(error.code, f"{error.message} {fix}")
    return RpcError(error.code, error.message, error.data)


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(cause: BaseException, entry: ServerEntry, link: Link) -> str:
    """What ended a connection, or kept it from starting."""
    if isinstance(cause, OAuthError):
        return explain_refusal(link.server, cause)
    if link.trouble:
        return link.trouble
    if isinstance(cause, TimeoutError):
        return f'it did not start within {entry.start_timeout_s:g} s; raise "start_timeout_s" if it is slow'
    if isinstance(cause, httpx2.HTTPStatusError):
        # Its own message quotes the URL, which may hold a secret.
        return f"it answered HTTP {cause.response.status_code}"
    if isinstance(cause, httpx2.RequestError) or isinstance(cause.__cause__, httpx2.RequestError):
        return f"it cannot be reached ({cause.__cause__ or cause})"
    return str(cause) or type(cause).__name__
