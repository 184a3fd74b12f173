"""What a config holds, with the defaults."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)

from toolbridge.config.fields import Patterns, Secret, Section
from toolbridge.config.server_entry import ServerEntry
from toolbridge.config.upstream_entry import UpstreamEntry
from toolbridge.selection.settings import SelectionSettings


class LoopSettings(Section):
    max_rounds: PositiveInt = 12
    max_calls_per_reply: PositiveInt = 128
    max_result_tokens: Annotated[int, Field(ge=100)] = 8000


class PolicySettings(Section):
    allow: Patterns = ()
    ask: Patterns = ()
    deny: Patterns = ()
    approval_timeout_s: PositiveFloat = 3600


class KeyEntry(Section):
    key: Annotated[Secret, Field(min_length=1)]
    tools: Patterns = ("*",)
    admin: bool = False
    """Whether the key also opens the console."""


class HttpSettings(Section):
    allowed_hosts: Patterns = ()
    allowed_origins: Patterns = ()
    max_body_mb: PositiveFloat = 32
    max_requests: PositiveInt = 2048
    drain_timeout_s: PositiveFloat = 30


class Config(Section):
    """A whole config, with its variables filled in."""

    servers: dict[str, ServerEntry] = Field(default_factory=dict)
    upstreams: dict[str, UpstreamEntry] = Field(default_factory=dict)
    selection: SelectionSettings = SelectionSettings()
    loop: LoopSettings = LoopSettings()
    policy: PolicySettings = PolicySettings()
    keys: dict[str, KeyEntry] = Field(default_factory=dict)
    http: HttpSettings = HttpSettings()
    store: Annotated[str, Field(min_length=1)] | None = Field(None, repr=False)
    retention_days: PositiveFloat = 30

    path: Path | None = None
    """The file that this came from."""
    broken_servers: dict[str, str] = Field(default_factory=dict)
    """Why each unusable entry of `mcpServers` was left out."""
