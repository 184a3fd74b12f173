"""Decorators that say what a tool does to the world. They become its MCP annotations."""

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
