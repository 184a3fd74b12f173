"""Standalone MCP servers. This file has the errors and the decorators that their tools, and yours, are written with.

`cli` picks a server: `calc`, `clock`, `fetch`, `files`, `host`, `openapi` or `sql`. Each is a list of tools, most of
them made from Python functions by `tool.Tool`, and `serving` serves that list.
`read_only`, `writes` and `destructive` set a tool's MCP annotations.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_HINTS = "__toolbridge_hints__"


def read_only(function: _Function) -> _Function:
    """The tool changes nothing."""
    return _marked(function, read_only_hint=True)


def writes(function: _Function) -> _Function:
    """The tool changes something, but nothing can be lost."""
    return _marked(function, read_only_hint=False, destructive_hint=False)


def destructive(function: _Function) -> _Function:
    """The tool can overwrite or delete, so a client should ask its user first."""
    return _marked(function, read_only_hint=False, destructive_hint=True)


def hints_of(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(function, _HINTS, {})


def _marked(function: _Function, **hints: bool) -> _Function:
    setattr(function, _HINTS, hints)
    return function


class ToolError(Exception):
    """A call cannot be done. The model reads the message, so it says what to do instead."""


class SetupError(Exception):
    """A server cannot start. The person who started it reads the message."""
