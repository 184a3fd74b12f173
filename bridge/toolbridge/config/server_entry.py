"""One entry of `mcpServers`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    model_validator,
)

from toolbridge.config.fields import HeaderValue, Patterns, Section, Text, Url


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

    prefix: bool = True
    """Whether public names start with the server's."""
    lazy: bool = False
    """Start on the first call, once the server's tools are known from an earlier run."""
    include_tools: Patterns = ("*",)
    exclude_tools: Patterns = ()
    """Both match the server's own names for its tools."""
    tool_descriptions: dict[str, str] = {}
    """Descriptions that replace the server's, by its own names for its tools."""

    start_timeout_s: PositiveFloat = 30
    call_timeout_s: PositiveFloat = 60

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
