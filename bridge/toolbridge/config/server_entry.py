"""One entry of `mcpServers`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    model_validator,
)

from toolbridge.config.fields import HeaderValue, Patterns, Secret, Section, Text, Url


class OAuthSettings(Section):
    """For an authorisation server that does not let the bridge register itself, or needs to be told more."""

    client_id: Text | None = None
    client_secret: Secret | None = None
    issuer: Url | None = None
    """The only authorisation server to trust. Default: the one that the server names."""
    scopes: tuple[str, ...] | None = None
    redirect_uri: Url | None = None
    """A loopback URL with a port, as registered. Default: a free port."""


class ServerEntry(Section):
    """A command to start, or a URL to reach."""

    command: str | None = None
    args: tuple[Text, ...] = Field((), repr=False)
    env: dict[str, Text] = Field({}, repr=False)
    cwd: Path | None = None
    per_key: bool = False

    url: Url | None = Field(None, repr=False)
    type: Literal["stdio", "http", "sse"] | None = None
    headers: dict[str, HeaderValue] = Field({}, repr=False)
    forward_headers: tuple[Annotated[str, AfterValidator(str.lower)], ...] = ()
    oauth: OAuthSettings | Literal[False] | None = None
    """Settings for `toolbridge login`, or `false` never to use a login."""

    revision: Literal["auto", "old"] = "auto"
    """`old` skips the attempt to connect on MCP 2026-07-28."""
    prefix: bool = True
    """Whether public names start with the server's."""
    lazy: bool = False
    """Start on the first call, once the server's tools are known from an earlier run."""
    include_tools: Patterns = ("*",)
    exclude_tools: Patterns = ()
    """Both match the server's own names for its tools."""
    tool_descriptions: dict[str, str] = Field(default_factory=dict)
    """Descriptions that replace the server's, by its own names for its tools."""

    start_timeout_s: PositiveFloat = 30
    call_timeout_s: PositiveFloat = 60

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
