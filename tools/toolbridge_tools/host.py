"""The `host` server: each public, typed function of a Python file is a tool."""

import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from mcp.server.mcpserver.exceptions import InvalidSignature
from pydantic import PydanticUserError

from toolbridge_tools.errors import SetupError
from toolbridge_tools.tool import Tool


def hosted_tools(file: Path) -> list[Tool]:
    tools = []
    for name, function in _public_functions(_import(file)):
        try:
            _check_callable_by_name(function)
            tools.append(Tool(function, name=name, open_world=None))
        except (InvalidSignature, PydanticUserError) as error:
            print(f"{file}: {name} is not a tool: {str(error).splitlines()[0]}", file=sys.stderr)
    if not tools:
        raise SetupError(f"{file} has no public function with type hints, such as `def add(a: int) -> int`.")
    return tools


def _import(file: Path) -> ModuleType:
    # The prefix keeps a file called calendar.py from replacing the standard module.
    spec = importlib.util.spec_from_file_location(f"hosted_{file.stem}", file.resolve())
    if not file.is_file() or spec is None or spec.loader is None:
        raise SetupError(f"{file} is not a Python file. Give the path of a .py file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.resolve().parent))
    try:
        with _output_on_stderr():
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != spec.origin:
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
        raise SetupError(f"{file} failed to load.\n{trace.rstrip()}") from None
    return module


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


def _check_callable_by_name(function: Callable[..., Any]) -> None:
    signature = inspect.signature(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidSignature("it is a generator; return a list instead")
    if not signature.parameters and signature.return_annotation is signature.empty:
        raise InvalidSignature("it has no return type")
    for parameter in signature.parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidSignature(f"its parameter {parameter.name} cannot be passed by name")
        if parameter.annotation is parameter.empty:
            raise InvalidSignature(f"its parameter {parameter.name} has no type hint")
