"""The kinds of value that the sections of a config share."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
)


def _check_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a URL that starts with http:// or https://")
    return url.strip()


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
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
