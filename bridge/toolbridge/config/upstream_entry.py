"""One entry of `upstreams`."""

import os
from typing import Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
)

from toolbridge.config.fields import HeaderValue, Patterns, Secret, Section, Url
from toolbridge.wire import Json


class UpstreamEntry(Section):
    base_url: Url = "https://api.openai.com/v1"
    api: Literal["chat"] = "chat"
    api_key: Secret | None = None
    headers: dict[str, HeaderValue] = Field({}, repr=False)
    models: Patterns = ("*",)
    max_retries: NonNegativeInt = 2
    timeout_s: PositiveFloat = 600


def upstreams_from_environment() -> Json:
    """What a config with no `upstreams` gets."""
    variables = {"base_url": "OPENAI_BASE_URL", "api_key": "OPENAI_API_KEY"}
    return {"openai": {field: os.environ[name] for field, name in variables.items() if os.environ.get(name)}}
