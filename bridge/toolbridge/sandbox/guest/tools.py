"""The functions that stand for tools."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from types import CoroutineType
from typing import Any, cast

from .channel import as_json, ask
from .event_loop import loop

_encode = json.JSONEncoder(default=as_json, allow_nan=False).encode


class ToolError(RuntimeError):
    """A call failed, was invalid or was denied."""


class Tool:
    """Called plainly it answers at once. `later` is the same call as a coroutine, which can join a batch."""

    def __init__(self, function: str, name: str) -> None:
        self.__name__ = self.__qualname__ = function
        self._name = name

    def __repr__(self) -> str:
        return f"<tool {self._name}>"

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        [answer] = ask(f'{{"calls":[{self._request(*positional, **keywords)}]}}')
        return _unpack(answer)

    def later(self, /, *positional: Any, **keywords: Any) -> Coroutine[Any, Any, Any]:
        call = cast("CoroutineType[Any, Any, Any]", _batched(self._request(*positional, **keywords)))
        call.__name__ = self.__name__
        return call

    def _request(self, /, *positional: Any, **keywords: Any) -> str:
        return _request(self._name, positional, keywords)


class AnyTool(Tool):
    """`call_tool`."""

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__("call_tool", "call_tool")
        self._names = names

    def _request(self, /, *positional: Any, **keywords: Any) -> str:
        name, *rest = positional or [keywords.pop("name", None)]
        if not rest and "arguments" in keywords:
            rest = [keywords.pop("arguments")]
        if not isinstance(name, str):
            raise TypeError('call_tool() takes a name and a dict: call_tool("server__tool", {"key": value})')
        return _request(
            self._names.get(name, name), tuple(each for each in rest if each is not None), keywords
        )


def result(id: str) -> Any:
    return _unpack(ask(json.dumps({"result": str(id)})))


def later(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of `function` where the script goes on to await what it gives."""
    if isinstance(function, Tool):
        return function.later
    if isinstance(function, functools.partial):
        return functools.partial(later(function.func), *function.args, **function.keywords)
    if not inspect.isfunction(function) or inspect.iscoroutinefunction(function):
        return function

    # A plain function that wraps a tool runs at once, but its failure belongs to whoever awaits it.
    def call(*positional: Any, **keywords: Any) -> Any:
        try:
            return function(*positional, **keywords)
        except ToolError as error:
            return _raising(error)

    return call


def awaitable(value: Any) -> Awaitable[Any]:
    """Lets a script await the result of a call that has already run."""
    return value if inspect.isawaitable(value) else _giving(value)


async def _giving(value: Any) -> Any:
    return value


async def _raising(error: Exception) -> None:
    raise error


async def _batched(request: str) -> Any:
    return _unpack(await loop.join_batch(request))


def _request(name: str, positional: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    if len(positional) == 1 and isinstance(positional[0], Mapping):
        keywords = {**positional[0], **keywords}
    elif positional:
        raise TypeError(f"{name}() takes keyword arguments only: name each one, as in its signature")
    try:
        return _encode([name, keywords])
    except (TypeError, ValueError) as error:
        raise TypeError(f"The arguments of {name}() must be JSON values: {error}") from None


def _unpack(answer: dict[str, Any]) -> Any:
    if "failure" in answer:
        raise ToolError(answer["failure"])
    return answer["value"]
