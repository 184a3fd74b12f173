"""What a config holds, with the defaults."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)

from toolbridge.config.secret_sources import NamedSecret, SecretSources
from toolbridge.core.caller import Show
from toolbridge.core.json import Json, digest
from toolbridge.core.patterns import Patterns, matcher
from toolbridge.profiles.providers import Api, Profile, profile_names

USER_ID = "${user.id}"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _check_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a URL that starts with http:// or https://")
    return url.strip()


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def check_secure_url(url: str) -> str:
    """For an issuer's URLs. Whoever could change its keys on the way could sign in as anyone."""
    parts = urlsplit(url := _check_url(url))
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise ValueError("write a URL that starts with https://; http:// is only for loopback")
    return url


def _check_header(value: str) -> str:
    # The HTTP client would refuse it later, and quote the secret in its error.
    if not (value.strip().isascii() and value.strip().isprintable()):
        raise ValueError("a header must be one line of ASCII text")
    return value.strip()


def _check_secret(secret: SecretStr) -> SecretStr:
    return SecretStr(_check_header(secret.get_secret_value()))


def _as_text(value: object) -> object:
    # People write `"PORT": 8080` and `"DEBUG": true`.
    return str(value).lower() if isinstance(value, bool | int | float) else value


Url = Annotated[str, AfterValidator(_check_url)]
Text = Annotated[str, BeforeValidator(_as_text)]
HeaderValue = Annotated[Text, AfterValidator(_check_header)]
Secret = Annotated[SecretStr, AfterValidator(_check_secret)]


class Section(BaseModel):
    """A part of the config. It refuses unknown keys, and its errors never quote a value, which may be a secret."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class _HoldsSecrets(Section):
    """A section that knows which of its values were read from a file, the keyring or a command."""

    _secrets: tuple[NamedSecret, ...] = ()

    @property
    def secrets(self) -> tuple[NamedSecret, ...]:
        return self._secrets

    def with_secrets_from(self, sources: SecretSources) -> Self:
        copy = self.model_copy()
        copy._secrets = sources.within(_texts_in(self))
        return copy


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str | SecretStr):
        yield value if isinstance(value, str) else value.get_secret_value()
    elif isinstance(value, BaseModel | dict | tuple):
        for item in value if isinstance(value, tuple) else dict(value).values():
            yield from _texts_in(item)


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
    """A loopback URL with a port, as registered. Default: a free port. It is for `toolbridge login` only."""
    client_metadata_url: Url | None = None
    """A Client ID Metadata Document to use as the client's id, where the authorisation server takes one."""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """With `client_credentials` the bridge gets tokens in its own name, and nobody logs in."""

    @model_validator(mode="after")
    def _has_what_the_grant_needs(self) -> Self:
        # Without an issuer, the server would choose who is sent the secret.
        if self.grant == "client_credentials" and not (self.client_id and self.client_secret and self.issuer):
            raise ValueError('"client_credentials" needs "client_id", "client_secret" and "issuer"')
        return self


@dataclass(frozen=True)
class _Origin:
    """Entries that mean the same are equal, however they were written."""

    name: str = field(default="", compare=False)


class ServerEntry(_HoldsSecrets):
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
    """Give each bridge key, and each user of the issuer, a process or connection of its own."""
    per_user: bool = False
    """Give each user a process or connection of their own, with their `${user.id}` and their own OAuth sign-in."""
    max_callers: PositiveInt = 500
    """The most callers that have a process or connection of their own at once. The least recent one's then stops."""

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
    lazy: bool | None = None
    """Start when a tool is found or called, if the tools are known from an earlier run. Default: only in `stdio`."""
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
    idle_timeout_s: PositiveFloat | None = None
    """Seconds without use after which it stops until the next call. Default: 600 for a caller's own, else never."""

    _origin: _Origin = _Origin()

    @property
    def origin(self) -> str:
        """Tells this server from others of its name, and stays the same when a secret of its entry is rotated."""
        return self._origin.name or digest(self.command, self.args, self.url)

    def with_origin(self, origin: str) -> Self:
        copy = self.model_copy()
        copy._origin = _Origin(origin)
        return copy

    def includes(self, tool: str) -> bool:
        return bool(matcher(self.include_tools)(tool)) and not matcher(self.exclude_tools)(tool)

    @property
    def can_log_in(self) -> bool:
        has_own_credential = "authorization" in map(str.lower, self.headers)
        return self.url is not None and self.oauth is not False and not has_own_credential

    @property
    def has_client_credentials(self) -> bool:
        return self.can_log_in and bool(self.oauth and self.oauth.grant == "client_credentials")

    @property
    def signs_users_in(self) -> bool:
        """Whether a server that wants OAuth gets each user's own tokens."""
        return self.per_user and self.can_log_in and not self.has_client_credentials

    @property
    def is_per_caller(self) -> bool:
        return self.per_user or bool(self.forward_headers)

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


def _check_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if unknown := [name for name in names if name not in profile_names()]:
        raise ValueError(f"{unknown[0]!r} is no profile; write one of {', '.join(profile_names())}")
    return names


def _check_overrides(overrides: Json) -> Json:
    Profile.model_validate(overrides)
    return overrides


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class UpstreamEntry(_HoldsSecrets):
    """A model provider that requests are sent on to."""

    base_url: Url = "https://api.openai.com/v1"
    """Where the provider's routes are. It usually ends in `/v1`."""
    api: Api | None = None
    """`chat`, `messages` or `responses`. Default: picked from the base URL and the model, and `chat` if unknown."""
    api_key: Secret | None = None
    """The provider's key. Without one, a single upstream on a bridge with no `keys` gets the client's own."""
    headers: dict[str, HeaderValue] = Field({}, repr=False)
    """Sent with every request."""
    models: Patterns = ("*",)
    """Patterns of the models that it serves. The first upstream that matches wins."""
    like: Annotated[tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_check_names)] = ()
    """Names of provider profiles to apply, such as `gemini`, where the base URL and the model do not show it."""
    profile: Annotated[dict[str, Any], AfterValidator(_check_overrides)] = Field({})
    """Overrides fields of the provider profile, as in `{"native_tools": false}`. providers.md lists them."""
    max_retries: NonNegativeInt = 2
    """How often one model request is sent again after a passing failure."""
    timeout_s: PositiveFloat = 600
    """The longest that the provider may stay silent."""


class SelectionSettings(Section):
    """How the tools that a conversation is offered are picked."""

    budget_tokens: PositiveInt = 4000
    """A catalogue within this is sent whole. Otherwise it is the ceiling on what one turn adds."""
    pinned: tuple[str, ...] = ()
    """Public names, or patterns such as `git__*`, of tools that are always in the block."""
    max_likely: NonNegativeInt | None = None
    """How many of the first turn's best matches go in the block, which conversations then no longer share. By
    default the provider's profile decides: 3 for Ollama and llama.cpp, and otherwise 0."""
    client_tools: tuple[str, ...] = ("*__*", "mcp_*")
    """Patterns of a client's own tools that are selected too, if together they exceed the budget. So are those
    that have `defer_loading`."""
    learn: bool = True
    """The ranking learns which tools served which requests. It stores vectors and tool names, never text."""
    model: str | Literal[False] = DEFAULT_MODEL
    """The embedding model: a Hugging Face name or a folder. `false` ranks by words alone."""
    multilingual_model: str | Literal[False] = DEFAULT_MULTILINGUAL_MODEL
    """The model for requests that are not in English, loaded on first need. `false` switches it off."""


class LoopSettings(Section):
    """The limits of one turn."""

    max_rounds: PositiveInt = 12
    """The most replies of the model in one turn. At the limit the turn ends with a message that says so."""
    max_calls_per_reply: PositiveInt = 128
    """Further calls of a reply are answered with an error."""
    max_result_tokens: Annotated[int, Field(ge=100)] = 8000
    """A longer result is cut or outlined. The model reaches the whole of it with `read_result`, or in a script."""
    show: Show | None = None
    """What a client is shown of calls while they run, unless its `X-Toolbridge-Show` header says.
    Default: `reasoning` for known chat UIs, and `none` for the rest."""
    scripts: bool = True
    """Whether models get `run_script`, with which they call tools from Python in a sandbox."""
    script_cpu_s: PositiveFloat = 10
    """The CPU time that one script may use itself."""
    script_timeout_s: PositiveFloat = 600
    """The longest that a script may run, with the time that it waits for its calls."""
    script_memory_mb: Annotated[int, Field(ge=64, le=4096)] = 256
    """The memory that one script may use. Its calls' results may take as much again, in all."""
    script_max_calls: PositiveInt = 500
    """The most calls that one script may make."""
    scripts_at_once: PositiveInt = 4
    """How many scripts one caller may run at once in one process. Another waits up to ten seconds, and then fails."""


class PolicySettings(Section):
    """Which tools run at once, need approval or are refused."""

    allow: Patterns = ()
    """Destructive tools that run without approval. This is not a whitelist."""
    ask: Patterns = ()
    """Tools that need approval whatever they do. Wins over `allow`."""
    ask_admin: Patterns = ()
    """Tools whose every call needs an admin's approval in the console, as well as its user's. Wins over `allow`."""
    deny: Patterns = ()
    """Tools that are hidden and refused. Wins over the rest."""
    on_change: Literal["report", "hide"] = "report"
    """With `hide`, a changed or new tool is hidden until `toolbridge review --accept`."""
    approval_timeout_s: PositiveFloat = 3600
    """How long an approval code is good for."""


class Limits(Section):
    """How much may be used. What is left out has no limit."""

    requests_per_minute: PositiveInt | None = None
    """Chat, tool and MCP requests together."""
    calls_per_minute: PositiveInt | None = None
    """Calls of servers' tools, those of scripts included."""
    tokens_per_day: PositiveInt | None = None
    """The model's input and output tokens, over all rounds, in one day of UTC."""


Door = Literal["chat", "mcp", "tools"]


class GroupEntry(Section):
    """What the members of a group may do. A key has the same fields."""

    tools: Patterns = ()
    """The tools that members may see and call."""
    models: Patterns = ("*",)
    """The models that may be listed and asked. Of a user's groups, only those that state it count, as for `doors`."""
    doors: tuple[Door, ...] = get_args(Door)
    """The ways in: `mcp` is `/mcp`, `tools` is `/v1/tools`, and `chat` is the rest of `/v1`."""
    admin: bool = False
    """Whether it opens the console. It includes `relay`."""
    relay: bool = False
    """Whether it opens the relayed routes that reach what the provider stores, such as files and batches."""
    limits: Limits = Limits()
    """The limits for all its users together."""
    user_limits: Limits = Limits()
    """The same fields, for each of its users."""


class KeyEntry(GroupEntry):
    """An API key of the bridge, and what it opens."""

    key: Annotated[Secret, Field(min_length=1)]
    """The secret that a client sends as its API key."""
    tools: Patterns = ("*",)
    """The tools that the key may see and call."""


class AuthSettings(Section):
    """The OpenID Connect provider whose tokens the bridge accepts."""

    issuer: Annotated[str, AfterValidator(check_secure_url)]
    """Its issuer URL, as in a token's `iss`."""
    audience: Annotated[tuple[Text, ...], BeforeValidator(_as_list), Field(min_length=1)]
    """What a token's `aud` must hold: one name, or any of a list."""
    user_claim: str = "sub"
    """The claim that names the user. It must be one that users cannot choose for themselves."""
    groups_claim: str = "groups"
    """The claim that lists the user's groups. Dots lead into objects, as in `realm_access.roles`."""
    scopes: tuple[str, ...] = ()
    """The scopes that IDEs and the console ask for when they sign a user in."""
    client_id: Text | None = None
    """A client that you registered at the issuer, with which the console signs people in."""
    client_secret: Secret | None = None
    """Its secret, if it has one."""


class HttpSettings(Section):
    """Whom the HTTP server accepts, and how much from them."""

    public_url: Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    """Where users reach the bridge, for the links that it gives out. Default: the address in their request."""
    allowed_hosts: Patterns = ()
    """`Host` names to accept beside loopback. Beyond loopback, an empty list accepts any."""
    allowed_origins: Patterns = ()
    """Web origins to accept beside loopback and the bridge's own. They also get CORS headers."""
    max_body_mb: PositiveFloat = 32
    """A request that is larger, as sent or once decompressed, gets a 413."""
    max_requests: PositiveInt = 2048
    """With this many requests in flight, another gets a 429."""
    client_timeout_s: PositiveFloat = 30
    """How long a client may stall, in sending a request or in reading the reply, before it is disconnected."""
    drain_timeout_s: PositiveFloat = 30
    """How long requests in flight may go on after SIGTERM."""


class HistorySettings(Section):
    """What the history keeps of each request and call."""

    payloads: bool = False
    """Also keep prompts, the model's words, results and the arguments of reads, each cut at 4,000 characters."""


class Config(Section):
    """A whole config, with its variables filled in."""

    servers: dict[str, ServerEntry] = Field(default_factory=dict)
    upstreams: dict[str, UpstreamEntry] = Field(default_factory=dict)
    selection: SelectionSettings = SelectionSettings()
    loop: LoopSettings = LoopSettings()
    policy: PolicySettings = PolicySettings()
    keys: dict[str, KeyEntry] = Field(default_factory=dict)
    auth: AuthSettings | None = None
    groups: dict[str, GroupEntry] = Field(default_factory=dict)
    http: HttpSettings = HttpSettings()
    history: HistorySettings = HistorySettings()
    store: Annotated[str, Field(min_length=1)] | None = Field(None, repr=False)
    """A SQLite file, or a `redis://` or `rediss://` URL. Default: `store.db` in the user's state folder."""
    retention_days: PositiveFloat = 30
    """How long the store keeps a turn's rounds, a long result, a held call or an entry of the history."""

    path: Path | None = None
    """The file that this came from."""
    broken_servers: dict[str, str] = Field(default_factory=dict)
    """Why each unusable entry of `mcpServers` was left out."""
    _secret_sources: SecretSources | None = None

    @property
    def secret_sources(self) -> SecretSources | None:
        """For the next load of its file."""
        return self._secret_sources

    def with_sources(self, sources: SecretSources) -> Self:
        copy = self.model_copy()
        copy._secret_sources = sources
        return copy

    @property
    def needs_key(self) -> bool:
        """Whether callers must bring a key or a token. Groups with no issuer must not leave the bridge open."""
        return bool(self.keys or self.auth or self.groups)
