"""Server entries that run `toolbridge-tools`: the command itself, and what an `openapi` entry stands for."""

import os
import sys
from pathlib import Path
from typing import Annotated

from pydantic import Field

from toolbridge.config.checking import check
from toolbridge.config.model import HeaderValue, Section, Url
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at


class ApiEntry(Section):
    """A REST API as a server. These keys take the place of a `ServerEntry`'s command."""

    openapi: Annotated[str, Field(min_length=1, repr=False)]
    """Its description: a file or a URL."""
    base_url: Url | None = Field(None, repr=False)
    """Where the API is, in place of the address in the description."""
    headers: dict[str, HeaderValue] = Field({}, repr=False)
    """Sent with every request to it."""


def serving_api(fields: Json, key: str, folder: Path) -> Json:
    """The entry that runs `toolbridge-tools openapi` for an entry with `openapi`."""
    if "command" in fields or "url" in fields:
        raise ConfigError(
            f'{key}: "openapi" does not go with "command" or "url"; for the API\'s address, write "base_url"'
        )
    api = check(ApiEntry, {name: fields[name] for name in ApiEntry.model_fields if name in fields}, key)
    is_url = api.openapi.lower().startswith(("http://", "https://"))
    spec = api.openapi if is_url else str(folder / os.path.expanduser(api.openapi))  # noqa: PTH111
    # Any user of the machine can read a command line, so the headers go in the environment.
    headers = {
        "TOOLBRIDGE_OPENAPI_HEADERS": "\n".join(f"{name}: {value}" for name, value in api.headers.items())
    }
    options = [f"--base-url={api.base_url}"] if api.base_url else []
    if isinstance(timeout := fields.get("call_timeout_s"), int | float):
        options.append(f"--timeout={timeout}")
    rest = {name: value for name, value in fields.items() if name not in ApiEntry.model_fields}
    return rest | bundled_command("openapi", spec, *options) | {"env": object_at(fields, "env") | headers}


def bundled_command(*arguments: str) -> Json:
    # -P keeps a stray `toolbridge_tools` in the working folder from being run instead.
    return {"command": sys.executable, "args": ("-P", "-m", "toolbridge_tools", *arguments)}
