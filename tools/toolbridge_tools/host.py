"""The `host` server: each public, typed function of a Python file is a tool."""

import functools
import importlib.util
import inspect
import os
import sys
import traceback
import typing
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import anyio
import typing_extensions
from mcp.server.mcpserver.exceptions import InvalidSignature

from toolbridge_tools import SetupError
from toolbridge_tools.tool import Tool

_POLL_S = 0.5


class HostedFile:
    """A Python file whose functions are served."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._module_name = _module_name(file)
        self._source = b""
        sys.path.insert(0, str(file.resolve().parent))
        sys.argv = [str(file)]  # For a script that reads its options as it loads.

    def load(self) -> list[Tool]:
        """Run the file, and give its tools. Raises `SetupError`."""
        file, tools = self._file, []
        if not file.is_file() or file.suffix != ".py":
            raise SetupError(f"{file} is not a Python file. Give the path of a .py file.")
        self._source = file.read_bytes()
        for name, function in _public_functions(_import(self._module_name, file, self._source)):
            try:
                tools.append(Tool(_as_offered(function), name=name, open_world=None))
            except (
                Exception
            ) as error:  # Evaluating a type hint runs the user's code, which may raise anything.
                reason = str(error).partition("\n\n")[0]
                print(f"{file}: {name} is not a tool: {reason}", file=sys.stderr)
        if not tools:
            raise SetupError(
                f"{file} has no public function with type hints, such as `def add(a: int) -> int`."
            )
        return tools

    async def reloads(self) -> AsyncIterator[list[Tool]]:
        """The tools after each save. A file that does not load leaves the last good ones in place."""
        while True:
            await anyio.sleep(_POLL_S)
            try:
                if self._file.read_bytes() != self._source:
                    yield await anyio.to_thread.run_sync(self.load, abandon_on_cancel=True)
            except OSError:
                # Some editors save by replacing the file, so it is gone for a moment.
                continue
            except SetupError as error:
                print(f"{error}\nThe tools stay as they were.", file=sys.stderr)


def _import(name: str, file: Path, source: bytes) -> ModuleType:
    origin, last_good = str(file.resolve()), sys.modules.get(name)
    spec = importlib.util.spec_from_file_location(name, origin)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if sys.version_info < (3, 12):  # Pydantic refuses the standard TypedDict of these versions.
        vars(typing)["TypedDict"] = typing_extensions.TypedDict
    try:
        with _output_on_stderr():
            # The cache of bytecode would miss a second save within one second.
            exec(compile(source, origin, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        sys.modules[name] = last_good or module
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != origin:
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        raise SetupError(f"{file} failed to load.\n{trace.rstrip()}") from None
    return module


def _module_name(file: Path) -> str:
    """Its own name, which worker processes and its neighbours import it by, unless that is taken: calendar.py."""
    is_free = (
        file.stem.isidentifier() and file.stem not in sys.modules and not importlib.util.find_spec(file.stem)
    )
    return file.stem if is_free else f"hosted_{file.stem}"


@contextmanager
def _output_on_stderr() -> Iterator[None]:
    """Stdout carries the protocol. Moving the descriptor also catches child processes and C libraries."""
    protocol = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(protocol, 1)
        os.close(protocol)


def _public_functions(module: ModuleType) -> list[tuple[str, Callable[..., Any]]]:
    """Those in `__all__` if there is one, else those defined here: an imported function is not an offer."""
    functions = {name: value for name, value in vars(module).items() if inspect.isroutine(value)}
    if hasattr(module, "__all__"):
        return [(name, function) for name, function in functions.items() if name in module.__all__]
    return [
        (name, function)
        for name, function in functions.items()
        if not name.startswith("_") and function.__module__ == module.__name__
    ]


def _as_offered(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, showing only what a model can pass. Its other parameters keep their defaults."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidSignature("it is a generator; return a list instead")
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=annotation)
        for parameter in signature.parameters.values()
        if (annotation := _offered_type(parameter, function))
    ]
    if not inspect.get_annotations(function):
        raise InvalidSignature("it has no type hints")
    returns = signature.empty
    # A result needs no schema, so its type may be one that is imported only for type checkers.
    with suppress(NameError):
        returns = _evaluated(signature.return_annotation, function)
    offered = functools.update_wrapper(functools.partial(function), function)
    offered.__signature__ = inspect.Signature(parameters, return_annotation=returns)  # type: ignore[attr-defined]
    return offered


def _offered_type(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    has_default = parameter.default is not parameter.empty
    if parameter.kind is parameter.VAR_KEYWORD or (has_default and parameter.name.startswith("_")):
        return None
    if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
        raise InvalidSignature(f"its parameter {parameter.name} cannot be passed by name")
    if parameter.annotation is not parameter.empty:
        return _evaluated(parameter.annotation, function)
    if not has_default:
        raise InvalidSignature(f"its parameter {parameter.name} has no type hint")
    return type(parameter.default) if isinstance(parameter.default, str | int | float) else None


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(holder, names, include_extras=True)["hint"]
