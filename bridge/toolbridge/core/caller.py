"""Who is asking, with which credentials, and what their request asks of the bridge."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from toolbridge.core.json import digest


@dataclass(frozen=True, slots=True)
class Identity:
    """Who is asking."""

    key: str | None = None
    """The name of the bridge key that was presented."""
    user: str | None = None


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a request carries for the providers and servers behind the bridge. It never holds a bridge key."""

    provider_key: str | None = field(default=None, repr=False)
    is_bearer: bool = False
    """The provider key came in `Authorization`."""
    provider_headers: Mapping[str, str] = field(default_factory=dict)
    """The request's headers that are meant for a provider, such as `anthropic-beta`."""
    forwarded: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The request headers that some server entry asks for, by lower-case name."""


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """What one request says about itself, mostly in headers."""

    conversation: str | None = None
    tools: str | None = None
    """Narrows the tools: `none`, `read-only`, or patterns, with commas between."""
    idempotency_key: str | None = None
    retry_count: int | None = None
    """How often the client's SDK has sent this request before, if it says."""


@dataclass(frozen=True)
class Caller:
    """The sender of one request, as a door describes it to the engine. `Caller()` is the bridge's own user."""

    identity: Identity = field(default_factory=Identity)
    credentials: Credentials = field(default_factory=Credentials)
    options: RequestOptions = field(default_factory=RequestOptions)

    @cached_property
    def scope(self) -> str:
        """Everything that is stored belongs to one scope, and no other can read it."""
        identity, credentials = self.identity, self.credentials
        return digest(identity.key, credentials.provider_key, dict(credentials.forwarded), identity.user)

    def named(self, user: str | None) -> Self:
        """This caller, also told apart by the user that the request's body names."""
        own = self.identity.user
        if user is None or user == own:
            return self
        return self.as_user(user if own is None else f"{own}\n{user}")

    def as_user(self, user: str | None) -> Self:
        return replace(self, identity=replace(self.identity, user=user))

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))
