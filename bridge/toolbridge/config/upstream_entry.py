"""One entry of `upstreams`."""

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat

from toolbridge.config.fields import HeaderValue, Secret, Section, Url
from toolbridge.core.json import Json
from toolbridge.core.patterns import Patterns
from toolbridge.profiles.providers import Api, Profile, profile_names


def _check_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if unknown := [name for name in names if name not in profile_names()]:
        raise ValueError(f"{unknown[0]!r} is no profile; write one of {', '.join(profile_names())}")
    return names


def _check_overrides(overrides: Json) -> Json:
    Profile.model_validate(overrides)
    return overrides


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class UpstreamEntry(Section):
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


def upstreams_from_environment() -> Json:
    """What a config with no `upstreams` gets."""
    openai, anthropic = _entry_from("OPENAI"), _entry_from("ANTHROPIC")
    if not anthropic:
        return {"openai": openai}
    # Anthropic's SDK takes its base URL without the version.
    root = anthropic.get("base_url", "https://api.anthropic.com").strip().rstrip("/").removesuffix("/v1")
    anthropic |= {"base_url": f"{root}/v1", "api": "messages"}
    return (
        {"anthropic": anthropic | {"models": ["claude*"]}, "openai": openai}
        if openai
        else {"anthropic": anthropic}
    )


def _entry_from(vendor: str) -> Json:
    variables = {"base_url": f"{vendor}_BASE_URL", "api_key": f"{vendor}_API_KEY"}
    return {field: os.environ[name] for field, name in variables.items() if os.environ.get(name)}
