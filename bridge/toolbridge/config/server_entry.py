"""One entry of `mcpServers`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    model_validator,
)

from toolbridge.config.fields import HeaderValue, Secret, Section, Text, Url
from toolbridge.core.patterns import Patterns


class OAuthSettings(Section):
    """For an authorisation server that does not let the bridge register itself, or needs to be told more."""

    client_id: Text | None = None
    """The id of a client that you registered there."""
    client_secret: Secret | None = None
    """Its secret, if it has one."""
    issuer: Url | None = None
    """The only authorisation server to trust. Default: the one that the server names."""
    scopes: tuple[str, ...] | None = None
    """The scopes to ask for. Default: those that the server names."""
    redirect_uri: Url | None = None
    """A loopback URL with a port, as registered. Default: a free port."""


class ServerEntry(Section):
    """A command to start, or a URL to reach."""

    command: str | None = None
    """The program to start: a name on PATH, or a path."""
    args: tuple[Text, ...] = Field((), repr=False)
    """Its arguments, each passed as it is, with no shell."""
    env: dict[str, Text] = Field({}, repr=False)
    """Variables laid over the minimal environment that it inherits."""
    cwd: Path | None = None
    """The folder to start it in. Default: the bridge's own."""
    per_key: bool = False
    """Give each bridge key a process or connection of its own."""

    url: Url | None = Field(None, repr=False)
    """The address of a remote server."""
    type: Literal["stdio", "http", "sse"] | None = None
    """`stdio`, `http` (Streamable HTTP) or `sse`. Default for a URL: `http`, then `sse`."""
    headers: dict[str, HeaderValue] = Field({}, repr=False)
    """Headers sent with every request to it."""
    forward_headers: tuple[Annotated[str, AfterValidator(str.lower)], ...] = ()
    """Headers of the caller's request to pass on. Each set of values gets a connection of its own."""
    oauth: OAuthSettings | Literal[False] | None = None
    """Settings for `toolbridge login`, or `false` never to use a login."""

    revision: Literal["auto", "old"] = "auto"
    """`auto` tries MCP 2026-07-28 and then the older handshake. `old` goes straight to the handshake."""
    prefix: bool = True
    """Whether public names start with the server's."""
    lazy: bool = False
    """Start on the first call, once the server's tools are known from an earlier run."""
    include_tools: Patterns = ("*",)
    """Only tools that match are used. The patterns match the server's own names for its tools."""
    exclude_tools: Patterns = ()
    """Tools that match are left out, also by the server's own names."""
    tool_descriptions: dict[str, str] = Field(default_factory=dict)
    """Descriptions that replace the server's, by its own names for its tools."""

    start_timeout_s: PositiveFloat = 30
    """Seconds that it may take to start and list its tools."""
    call_timeout_s: PositiveFloat = 60
    """Seconds that a call may take, not counting the wait for a user's answer."""

    @property
    def can_log_in(self) -> bool:
        has_own_credential = "authorization" in map(str.lower, self.headers)
        return self.url is not None and self.oauth is not False and not has_own_credential

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command", to start a server, or "url", to reach one')
        if self.type is not None and (self.type == "stdio") != bool(self.command):
            raise ValueError(
                f'"type": "{self.type}" does not go with "{"command" if self.command else "url"}"'
            )
        if self.forward_headers and not self.url:
            raise ValueError('"forward_headers" needs a "url"; for a process per key, set "per_key"')
        return self
