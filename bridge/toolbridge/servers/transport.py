"""What the transports know about a connection, and how its failures are put into words for the user."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import httpx2
from mcp import ConnectionClosedError, MCPError
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import SessionNotFoundError

from toolbridge.config import ServerEntry
from toolbridge.servers.framing import TOO_LARGE
from toolbridge.servers.oauth import needs_login, refusal, stored_login
from toolbridge.servers.protocol import (
    LoginRequired,
    NotDelivered,
    OutcomeUnknown,
    RpcError,
    SessionForgotten,
)

# What the Python SDK says when a tool that was written for the old revisions asks its user on the new one.
_NO_BACK_CHANNEL = "no back-channel for server-initiated requests"


@dataclass
class ConnectionState:
    """The health of one connection. Its transport reports here what the SDK's errors do not tell."""

    server: str
    on_stderr: Callable[[bytes], None]
    users_login: Callable[[ServerEntry], Awaitable[httpx2.Auth | None]] | None = None
    """Takes the place of the bridge's own login, on one user's connection."""
    problem: str | None = None
    """What went wrong, where the transport knows better than the SDK."""
    needs_login: bool = False
    """The server wants a login, and there is none."""
    was_refused: bool = False
    """The server has answered 401 or 403."""
    is_conclusive: bool = False
    """No other way of connecting could get past the problem."""
    _is_lost: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def lost(self) -> bool:
        return self._is_lost.is_set()

    async def login(self, entry: ServerEntry) -> httpx2.Auth | None:
        """What signs the requests."""
        return await (self.users_login or stored_login)(entry)

    def report(self, problem: str | None) -> None:
        self.problem = problem

    def report_conclusive(self, problem: str) -> None:
        self.problem, self.is_conclusive = problem, True

    def report_missing_login(self) -> None:
        self.report_conclusive(needs_login(self.server))
        self.needs_login = self.was_refused = True

    def report_refused(self, status: int) -> None:
        self.problem, self.was_refused = f"it refused the credentials (HTTP {status})", True

    def lose(self, problem: str | None = None) -> None:
        self.problem = problem or self.problem
        self._is_lost.set()

    async def wait_lost(self) -> None:
        await self._is_lost.wait()


def request_failure(error: MCPError | OAuthError, state: ConnectionState) -> Exception:
    """The bridge's own error for a request that the SDK failed."""
    if isinstance(error, SessionNotFoundError):
        return SessionForgotten("it keeps forgetting its sessions")
    if isinstance(error, OAuthError):
        return refusal(state.server, error)
    if isinstance(error, ConnectionClosedError):
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return NotDelivered("it cannot be reached")
        return OutcomeUnknown(state.problem or "it crashed or lost its connection")
    if error.message == TOO_LARGE:
        return OutcomeUnknown(TOO_LARGE)
    if state.needs_login:
        return LoginRequired(needs_login(state.server))
    if state.problem and error.message == "Server returned an error response":
        return RpcError(error.code, state.problem)
    if _NO_BACK_CHANNEL in error.message:
        fix = f'Add "revision": "old" to the entry of {state.server} in the config of toolbridge.'
        return RpcError(error.code, f"{error.message} {fix}")
    return RpcError(error.code, error.message, error.data)


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def missing_login(cause: BaseException, state: ConnectionState) -> LoginRequired | None:
    """The error to give, if it is for want of a login that a connection did not start."""
    error = refusal(state.server, cause) if isinstance(cause, OAuthError) else cause
    if isinstance(error, LoginRequired):
        return error
    return LoginRequired(needs_login(state.server)) if state.needs_login else None


def describe_failure(cause: BaseException, entry: ServerEntry, state: ConnectionState) -> str:
    """What ended a connection, or kept it from starting."""
    if isinstance(cause, OAuthError):
        return str(refusal(state.server, cause))
    if isinstance(cause, LoginRequired):
        return str(cause)
    if state.problem:
        return state.problem
    if isinstance(cause, TimeoutError):
        return f'it did not start within {entry.start_timeout_s:g} s; raise "start_timeout_s" if it is slow'
    if isinstance(cause, httpx2.HTTPStatusError):
        # Its own message quotes the URL, which may hold a secret.
        return f"it answered HTTP {cause.response.status_code}"
    if isinstance(cause, httpx2.RequestError) or isinstance(cause.__cause__, httpx2.RequestError):
        return f"it cannot be reached ({cause.__cause__ or cause})"
    return str(cause) or type(cause).__name__
