"""What a provider accepts: the fields of a profile, and which rows of providers.toml apply to a model."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from toolbridge.core.json import Json
from toolbridge.core.tokens import CachePrices
from toolbridge.profiles import read_table

Api = Literal["chat", "messages", "responses"]
Images = Literal["inside", "after", "none"]
AddedTools = Literal["text", "inline", "references"]
# These say how a provider is reached, which has to be known before there is a profile.
_OF_THE_ROUTE = ("api", "key_header")


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class Profile(BaseModel):
    """What one model at one provider accepts. The defaults suit any chat-completions server."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    native_tools: bool = True
    """If false, tools are described in the prompt and calls are read from the text."""
    calls_in_text: bool = False
    """Read calls from the text as well, for a server whose own parser misses some."""
    lists_capabilities: bool = True
    """`/v1/models` may say what a model can do, so it is worth asking."""

    name_character: Pattern = "[A-Za-z0-9_-]"
    """What each character of a tool's name must match."""
    max_name_length: Annotated[int, Field(ge=16)] = 64
    """The longest name that a tool may have."""
    max_tools: PositiveInt = 128
    """The most tools in one request, the client's included."""
    max_tools_is_firm: bool = False
    """The provider has stated `max_tools`, so the bridge adds no tool to a client's that leave it no room."""
    max_description_length: Annotated[int, Field(ge=64)] | None = None
    """A tool's description is shortened to this."""
    call_id: Pattern | None = None
    """What a call's id must match. Any other id is replaced by nine letters or digits."""
    unique_call_ids: bool = False
    """No two calls in a history may have one id."""
    images: Images = "after"
    """Where a result's images go: inside the result, in a user message after it, or nowhere."""

    added_tools: AddedTools = "text"
    """How tools join a conversation: in words, as definitions in its history, or as a search's references."""

    later_system: bool = True
    """If false, a system message after the opening one is sent as a user's."""
    user_after_tool: bool = True
    """If false, a short reply goes between a result and a user's message."""
    user_after_user: bool = True
    """If false, a user's messages in a row are joined into one."""

    tools_need_responses: bool = False
    """Chat completions refuses this model's tools, so it is spoken to in Responses."""
    reasoning_with_tools: bool = True
    """If false, a chat request that has tools asks for no reasoning."""
    refused_settings: tuple[str, ...] = ()
    """Settings that are left out of a translated request, by their names in chat completions."""
    refused_while_reasoning: tuple[str, ...] = ()
    """The same, while the model reasons."""
    reasons_by_default: bool = False
    """The model reasons unless it is told not to."""
    refused_efforts: tuple[str, ...] = ()
    """Levels of reasoning that a translated request replaces with the nearest other."""

    forced_choice: bool = True
    """If false, a forcing `tool_choice` is asked for in words."""
    named_choice: bool = True
    """If false, a named tool is forced by offering no other."""
    allowed_tools: bool = True
    """If false, the list in an `allowed_tools` choice is given in words."""
    format_with_tools: bool = True
    """If false, the rounds go without the response format, and one more request with it and no tools."""

    references: bool = False
    """A `$ref` into `$defs` may stay."""
    schema_keywords: tuple[str, ...] | None = None
    """The only keywords that a schema may hold."""
    drop_keywords: tuple[str, ...] = ()
    """Keywords that are left out of schemas."""
    single_types: bool = False
    """`type` may not be a list, and `enum` may hold only strings."""
    property_name: Pattern | None = None
    """What the name of a parameter must match. Others are described in words."""
    schemas_in_words: tuple[str, ...] = ()
    """Patterns of the tools whose whole schema goes in their description."""

    unsigned_call: Json = {}
    """Fields for a call that this provider did not make, where it demands its own signature."""
    unsigned_message: Json = {}
    """The same, for the message that holds the call."""
    encrypted_reasoning: bool = True
    """Responses that are not stored are asked to include their encrypted reasoning."""
    adaptive_thinking: bool = False
    """Reasoning is asked for by effort, not by a budget of tokens."""

    cache_markers: bool = False
    """The bridge adds `cache_control`."""
    cache_breakpoints: bool | None = None
    """If true, the bridge adds `prompt_cache_breakpoint`. If false, a translated request loses the client's too."""
    cache_key: bool = True
    """A translated request keeps its `prompt_cache_key`."""
    cache_read_price: NonNegativeFloat = 0.1
    """What a token costs when it is read from the cache, as a share of the input price. Only estimates use it."""
    cache_write_price: PositiveFloat = 1.25
    """The same, when it is written to the cache."""
    cache_min_tokens: NonNegativeInt = 0
    """A shorter prompt is not cached."""
    max_likely: NonNegativeInt = 0
    """How many of a first turn's best matches go in the block, unless `selection.max_likely` is set."""
    stream_usage: bool = True
    """A stream asks for usage with `stream_options`."""
    max_tokens: PositiveInt = 8192
    """For an API that needs a limit, when the client gave none."""
    most_max_tokens: PositiveInt | None = None
    """A higher limit on output is lowered to this in a translated request."""
    least_max_tokens: PositiveInt = 1
    """A lower limit on output is raised to this in a request that is translated to Responses."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """What a translated request calls its limit on output."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        # Schemas that have been fitted are cached by their profile, on every request's path.
        return id(self)

    @property
    def cache_prices(self) -> CachePrices:
        return CachePrices(self.cache_read_price, self.cache_write_price, self.cache_min_tokens)

    def changed(self, changes: Mapping[str, Any]) -> "Profile":
        return Profile.model_validate(vars(self) | dict(changes)) if changes else self


@cache
def _table() -> Json:
    return read_table("providers")


def profile_names() -> list[str]:
    return list(_table()["profiles"])


def settings_for(*, like: tuple[str, ...] = (), **facts: str) -> Json:
    """The rows that match `facts` (host, model, api, door, owner) or are named in `like`, laid over one another."""

    def holds(condition: Mapping[str, str]) -> bool:
        return all(fnmatchcase(facts.get(fact, "").lower(), pattern) for fact, pattern in condition.items())

    named, caches = _table()["profiles"], _table()["caches"]
    rows = [row for row in (*named.values(), *caches) if any(map(holds, row["when"]))]
    rows += [named[name] for name in like]
    return {key: value for row in rows for key, value in row.items() if key != "when"}


def profile_for(*, like: tuple[str, ...] = (), **facts: str) -> Profile:
    settings = settings_for(like=like, **facts)
    return Profile.model_validate({key: value for key, value in settings.items() if key not in _OF_THE_ROUTE})
