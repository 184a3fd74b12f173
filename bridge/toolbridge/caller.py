"""Who is asking, and what their request says about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from toolbridge.wire import digest


@dataclass(frozen=True)
class Caller:
    key: str | None = None
    """The name of the bridge key that was presented."""
    credential: str | None = field(default=None, repr=False)
    """The client's own provider key. Never a bridge key."""
    is_bearer: bool = False
    """The credential came in `Authorization`."""
    provider_headers: Mapping[str, str] = field(default_factory=dict)
    """The request's headers that are meant for a provider, such as `anthropic-beta`."""
    forwarded: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The request headers that some server entry asks for, by lower-case name."""
    user: str | None = None
    conversation: str | None = None
    tools: str | None = None
    """Narrows the tools: `none`, `read-only`, or patterns, with commas between."""
    idempotency_key: str | None = None
    retry_count: int | None = None
    """How often the client's SDK has sent this request before, if it says."""

    @cached_property
    def scope(self) -> str:
        """Everything that is stored belongs to one scope, and no other can read it."""
        return digest(self.key, self.credential, dict(self.forwarded), self.user)

    def named(self, user: str | None) -> Self:
        """This caller, also told apart by the user that the request's body names."""
        if user is None or user == self.user:
            return self
        return replace(self, user=user if self.user is None else f"{self.user}\n{user}")
