"""The TOML file of the `sql` server."""

import os
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from toolbridge_tools import SetupError
from toolbridge_tools.sql.statements import Statement, parse
from toolbridge_tools.tool import describe_invalid

Value = str | int | float | bool | None

_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool}
_SQLITE_MAGIC = b"SQLite format 3\0"
_BUILT_IN_TOOLS = ("query", "schema")


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ParameterEntry(_Table):
    """One parameter of a tool, as the TOML file declares it."""

    type: Literal["string", "integer", "number", "boolean"]
    description: str | None = None
    enum: Annotated[list[Value], Field(min_length=1)] | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    min_length: int | None = Field(None, alias="minLength", ge=0)
    max_length: int | None = Field(None, alias="maxLength", ge=0)
    pattern: re.Pattern[str] | None = None
    default: Value = None
    required: bool = True

    @property
    def optional(self) -> bool:
        return self.default is not None or not self.required

    @property
    def nullable(self) -> bool:
        return self.optional and self.default is None

    @property
    def annotation(self) -> Any:
        """The Python type that accepts just the values that this entry allows."""
        if self.enum:
            return Literal[tuple(self.enum)]
        limits = Field(
            ge=self.minimum,
            le=self.maximum,
            min_length=self.min_length,
            max_length=self.max_length,
            pattern=self.pattern,
        )
        return Annotated[_TYPES[self.type], limits]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.type not in ("integer", "number") and (self.minimum, self.maximum) != (None, None):
            raise ValueError("minimum and maximum are only for numbers")
        if self.type != "string" and (self.min_length, self.max_length, self.pattern) != (None, None, None):
            raise ValueError("minLength, maxLength and pattern are only for strings")
        if not all(_accepts(_TYPES[self.type], choice) for choice in self.enum or ()):
            raise ValueError(f"each value in enum must be of type {self.type}")
        if self.default is not None and not _accepts(self.annotation, self.default):
            raise ValueError("the default is not a value that this parameter allows")
        return self


class ToolEntry(_Table):
    """One tool of the TOML file: a description, SQL and its parameters."""

    description: str = Field(min_length=1)
    sql: str
    parameters: dict[str, ParameterEntry] = {}
    destructive: bool = True
    writes: bool = False
    """For a SELECT that calls a function that writes."""

    @cached_property
    def statements(self) -> list[Statement]:
        return parse(self.sql)

    @property
    def changes_data(self) -> bool:
        return self.writes or any(statement.writes for statement in self.statements)

    @model_validator(mode="after")
    def _parameters_match_placeholders(self) -> Self:
        if not self.statements:
            raise ValueError("sql holds no statement")
        if control := next((each for each in self.statements if each.controls_transaction), None):
            raise ValueError(f"each call is one transaction already, so remove {control.words[0].upper()}")
        used = {name for statement in self.statements for name in statement.placeholders}
        if missing := sorted(used - self.parameters.keys()):
            raise ValueError(f"sql uses :{missing[0]}, so add {missing[0]} to parameters")
        if unused := sorted(self.parameters.keys() - used):
            raise ValueError(
                f"sql does not use the parameter {unused[0]}; write :{unused[0]}, without quotes"
            )
        return self


class Config(_Table):
    """The whole TOML file: the database, the limits and the tools."""

    database: str
    max_rows: int = Field(200, ge=1, le=100_000)
    timeout_s: float = Field(10, ge=0.001, le=3600)
    query: bool = True
    tools: dict[Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")], ToolEntry] = {}

    @field_validator("database")
    @classmethod
    def _expand_variables(cls, database: str) -> str:
        def value(variable: re.Match[str]) -> str:
            found: str | None = os.environ.get(variable[1]) or variable[2]
            if found is None:
                raise ValueError(f"the environment variable {variable[1]} is not set")
            return found

        return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, database)

    @field_validator("tools")
    @classmethod
    def _names_are_free(cls, tools: dict[str, ToolEntry]) -> dict[str, ToolEntry]:
        if taken := [name for name in _BUILT_IN_TOOLS if name in tools]:
            raise ValueError(f"{taken[0]} is the name of a built-in tool; choose another")
        return tools


def load(file: Path) -> Config:
    try:
        with file.open("rb") as opened:
            start = opened.read(len(_SQLITE_MAGIC))
        # A database with no table yet is an empty file.
        if start == _SQLITE_MAGIC or (not start and file.suffix != ".toml"):
            return Config.model_construct(database=f"sqlite:///{file.absolute()}")
        return Config.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}.") from None
    except ValidationError as error:
        raise SetupError(f"{file}: {describe_invalid(error)}.") from None
    except ValueError as error:
        raise SetupError(f"{file} is no SQLite database, and is not valid TOML in UTF-8: {error}.") from None


def _accepts(annotation: Any, value: Value) -> bool:
    try:
        TypeAdapter(annotation).validate_python(value, strict=True)
    except ValidationError:
        return False
    return True
