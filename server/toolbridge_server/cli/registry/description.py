"""The parts of the registry's `server.json` that say how to run a server."""

import re

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from toolbridge.core.json import Json


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, written: Json) -> Json:
        return (
            {key: each for key, each in written.items() if each is not None}
            if isinstance(written, dict)
            else written
        )


class Input(_Part):
    """An argument, a variable or a header: a fixed `value`, or else something for the user to give."""

    name: str = ""
    type: str = ""
    """Of an argument: `named` or `positional`."""
    value_hint: str = ""
    description: str = ""
    value: str | None = None
    variables: dict[str, "Input"] = {}
    """What each `{name}` in the value stands for."""
    default: str | None = None
    choices: list[str] = []
    format: str = "string"
    is_required: bool = False
    is_secret: bool = False


class Transport(_Part):
    """How a server is reached."""

    type: str
    url: str = ""
    headers: list[Input] = []
    variables: dict[str, Input] = {}


class Package(_Part):
    """A server as something to download and run."""

    registry_type: str
    identifier: str
    version: str = ""
    transport: Transport = Transport(type="stdio")
    runtime_arguments: list[Input] = []
    package_arguments: list[Input] = []
    environment_variables: list[Input] = []


class PublishedServer(_Part):
    """One version of a server in the registry."""

    name: str
    version: str = ""
    description: str = ""
    status: str = "active"
    packages: list[Package] = []
    remotes: list[Transport] = []

    @property
    def short_name(self) -> str:
        """`weather` for `io.github.ada/weather-mcp`, and `linear` for `app.linear/mcp`."""
        namespace, _, own = self.name.rpartition("/")
        words = [word for word in re.findall(r"[a-z\d]+", own.lower()) if word not in ("mcp", "server")]
        return "-".join(words) or namespace.rpartition(".")[2]

    @property
    def warnings(self) -> list[str]:
        return [] if self.status == "active" else [f"Warning: the registry marks it as {self.status}."]
