"""How bytes reach a model provider: `direct` for the configured upstreams, `sdk` for a program's own client."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from toolbridge.core.errors import UpstreamError


class Answer(NamedTuple):
    """A response of any status, whose body has yet to be read."""

    status: int
    headers: dict[str, str]
    """By lower-case name."""
    read: Callable[[], Awaitable[bytes]]
    chunks: Callable[[], AsyncIterator[bytes]]


class Transport(Protocol):
    """Sends HTTP requests to paths below one provider's base URL."""

    @property
    def max_retries(self) -> int:
        """For the loop, which alone knows whether any of a reply has reached the client."""

    def request(
        self, method: str, path: str, content: bytes | None, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Answer]:
        """Tries once. A failed connection is an `UpstreamError`, also while the body is read."""


def timed_out() -> UpstreamError:
    # The provider may still be working, and billing, so this is not tried again.
    return UpstreamError("The upstream did not answer in time.", status=504)


def connection_failed(cause: BaseException) -> UpstreamError:
    return UpstreamError(
        f"The connection to the upstream failed: {str(cause) or type(cause).__name__}", is_transient=True
    )
