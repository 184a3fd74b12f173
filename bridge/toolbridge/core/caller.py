"""Who is asking, with which credentials, and what their request asks of the bridge."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json, digest

Show = Literal["none", "reasoning", "native"]
"""What a client is shown of calls while they run."""
USER_FIELDS = ("user", "safety_identifier")


def user_named_in(body: Json) -> str | None:
    """The user of a request in one of OpenAI's APIs."""
    return "\n".join(name for name in map(body.get, USER_FIELDS) if name and isinstance(name, str)) or None


def read_show(header: str) -> Show:
    """The value of an `X-Toolbridge-Show` header. Raises `RequestError`."""
    values: tuple[Show, ...] = get_args(Show)
    for value in values:
        if value == header.strip().lower():
            return value
    raise RequestError(None, f"X-Toolbridge-Show must be one of {', '.join(values)}.")


@dataclass(frozen=True, slots=True)
class Identity:
    """Who is asking."""

    key: str | None = None
    """The name of the bridge key that was presented."""
    user: str | None = None
    issuer: str | None = None
    """Who has verified `user`. The user that a key's holder merely names is somebody else."""
    is_from_body: bool = False
    """No header named `user`. Clients put all sorts of things in that field, so it does not make a caller."""
    groups: frozenset[str] = field(default=frozenset(), compare=False)
    """The groups that the issuer's token names. Like `expires`, they may differ in the same user's next token."""
    known_groups: frozenset[str] = field(default=frozenset(), compare=False)
    """Those of them that the config had when the token came. The rest, such as mailing lists, mean nothing here."""
    expires: float | None = field(default=None, compare=False)
    """When the token runs out, in seconds since the epoch."""

    @property
    def account(self) -> tuple[str | None, ...]:
        """Whom the credential proves the caller to be: a key's holder, whoever they name, or an issuer's user."""
        return (self.key,) if self.issuer is None else (self.issuer, self.user)

    @property
    def name(self) -> str | None:
        """How the history speaks of them."""
        return self.user or (self.key and f"key {self.key}")

    @property
    def is_person(self) -> bool:
        """Whether this says who is asking, whichever credentials they bring."""
        return self.user is not None and not self.is_from_body


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a request carries for the providers and servers behind the bridge. It never holds a bridge key or token."""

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
    show: Show | None = None
    is_chat_ui: bool = False
    """The request has the headers of a known chat UI, so a person is watching."""
    address: str = ""
    """The scheme and host by which the request reached the bridge."""


@dataclass(frozen=True)
class Caller:
    """The sender of one request, as a door describes it to the engine. `Caller()` is the bridge's own user."""

    identity: Identity = field(default_factory=Identity)
    credentials: Credentials = field(default_factory=Credentials)
    options: RequestOptions = field(default_factory=RequestOptions)
    body_user: str | None = None
    """The user that the body names as well, by which store format 1 told callers apart."""
    user_header: str | None = None
    """The header that names the user, read as Latin-1, which is how store format 1 spelled them."""

    @cached_property
    def scope(self) -> str:
        """Everything that is stored belongs to one scope, and no other can read it.

        A person's follows from their identity alone, so it can be worked out without a request of theirs.
        """
        identity = self.identity
        if identity.issuer is not None:
            return digest(identity.issuer, identity.user)
        credentials = Credentials() if identity.is_person else self.credentials
        return digest(identity.key, credentials.provider_key, dict(credentials.forwarded), identity.user)

    @property
    def shared_scope(self) -> str:
        """The scope of everyone whom this caller could have named, for things that list their own readers."""
        if self.identity.issuer is not None:
            return self.scope
        return (Caller(Identity(self.identity.key)) if self.identity.is_person else self.as_user(None)).scope

    @cached_property
    def former(self) -> Self | None:
        """The caller under which store format 1 filed this one's things, if that is another. It is only read."""
        user = self.user_header or self.identity.user
        if not self.identity.is_person or self.identity.issuer is not None:
            return None
        former = self.as_user(user if self.body_user is None else f"{user}\n{self.body_user}")
        return None if former.scope == self.scope else former

    def named(self, user: str | None) -> Self:
        """This caller, given the user that the request's body names."""
        if self.identity.is_person:
            is_news = user not in (None, self.user_header or self.identity.user)
            return replace(self, body_user=user) if is_news else self
        return self if user in (None, self.identity.user) else self.as_user(user)

    def as_user(self, user: str | None) -> Self:
        """The caller with this key and these credentials whose body, and no header, names `user`."""
        return replace(self, identity=Identity(self.identity.key, user, is_from_body=True), body_user=None)

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))
