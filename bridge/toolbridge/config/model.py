"""What a config holds, with the defaults."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from toolbridge.config.fields import Secret, Section
from toolbridge.config.server_entry import ServerEntry
from toolbridge.config.upstream_entry import UpstreamEntry
from toolbridge.core.patterns import Patterns

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class SelectionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    budget_tokens: PositiveInt = 4000
    """A catalogue within this is sent whole. Otherwise it is the ceiling on what one turn adds."""
    pinned: tuple[str, ...] = ()
    """Public names, or patterns such as `git__*`, of tools that are always in the block."""
    max_likely: NonNegativeInt = 3
    """How many of the first turn's best matches get a full definition. With 0 they get signatures, and
    conversations share their block, and so the cache of a long system prompt."""
    model: str | Literal[False] = DEFAULT_MODEL
    """The embedding model: a Hugging Face name or a folder. `false` ranks by words alone."""
    multilingual_model: str | Literal[False] = DEFAULT_MULTILINGUAL_MODEL
    """The model for requests that are not in English, loaded on first need. `false` switches it off."""


class LoopSettings(Section):
    max_rounds: PositiveInt = 12
    """The most replies of the model in one turn. At the limit the turn ends with a message that says so."""
    max_calls_per_reply: PositiveInt = 128
    """Further calls of a reply are answered with an error."""
    max_result_tokens: Annotated[int, Field(ge=100)] = 8000
    """A longer result is cut, and the model can page or search the whole of it with `read_result`."""


class PolicySettings(Section):
    allow: Patterns = ()
    """Destructive tools that run without approval. This is not a whitelist."""
    ask: Patterns = ()
    """Tools that need approval whatever they do. Wins over `allow`."""
    deny: Patterns = ()
    """Tools that are hidden and refused. Wins over `ask`."""
    approval_timeout_s: PositiveFloat = 3600
    """How long an approval code is good for."""


class KeyEntry(Section):
    key: Annotated[Secret, Field(min_length=1)]
    """The secret that a client sends as its API key."""
    tools: Patterns = ("*",)
    """The tools that the key may see and call."""
    admin: bool = False
    """Whether the key also opens the console."""


class HttpSettings(Section):
    allowed_hosts: Patterns = ()
    """`Host` names to accept beside loopback. Beyond loopback, an empty list accepts any."""
    allowed_origins: Patterns = ()
    """Web origins to accept beside loopback and the bridge's own. They also get CORS headers."""
    max_body_mb: PositiveFloat = 32
    """A larger request gets a 413."""
    max_requests: PositiveInt = 2048
    """With this many requests in flight, another gets a 429."""
    drain_timeout_s: PositiveFloat = 30
    """How long requests in flight may go on after SIGTERM."""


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
    """A SQLite file, or a `redis://` or `rediss://` URL. Default: `store.db` in the user's state folder."""
    retention_days: PositiveFloat = 30
    """How long the store keeps a turn's rounds, a long result or a held call."""

    path: Path | None = None
    """The file that this came from."""
    broken_servers: dict[str, str] = Field(default_factory=dict)
    """Why each unusable entry of `mcpServers` was left out."""
