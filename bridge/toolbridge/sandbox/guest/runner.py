"""The component's entry point. Importing it prepares the memory from which every script starts."""

import ast
import builtins
import gc
import inspect
import io
import json
import linecache
import random
import re
import sys
import textwrap
import types
import warnings
from typing import Any

from . import concurrency, errors, forgotten, library, rewriting, tools
from .channel import as_json, output
from .event_loop import loop

_USUAL_MODULES = (
    "asyncio collections csv functools io itertools json math os random re statistics sys time".split()
)
_FENCED = re.compile(r"\s*```\w*\n(.*)\n```\s*", re.DOTALL)
# Kept back so that a script that has used up its memory can still be told where.
_RESERVE_BYTES = 256 * 1024


class Return(BaseException):
    """A `return` outside any function."""


class WitWorld:
    """What `world.wit` exports, under the name that componentize-py looks for."""

    def run(self, job: str) -> str:
        given = json.loads(job)
        random.seed(given["seed"])
        reserve = bytes(_RESERVE_BYTES)
        try:
            end = _as_end(_run(given["code"], given["functions"]))
        except BaseException as error:
            del reserve
            end = json.dumps({"error": errors.describe(error, given["functions"])})
        output.send()
        return end


def _run(code: str, functions: dict[str, str]) -> object:
    if fenced := _FENCED.fullmatch(code):
        code = "\n" * code.count("\n", 0, fenced.start(1)) + fenced[1]
    if code.lstrip("\r\n")[:1].isspace():
        code = textwrap.dedent(code)
    linecache.cache[errors.FILE] = (len(code), None, code.splitlines(keepends=True), errors.FILE)
    tree = rewriting.rewrite(ast.parse(code, errors.FILE), {*functions, "call_tool"})
    compiled = compile(tree, errors.FILE, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    # `dataclasses`, `pickle` and `typing` look a class's module up by name.
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    names = vars(script)
    names |= {name: sys.modules[name] for name in _USUAL_MODULES}
    names |= {
        rewriting.variable_of(function): tools.Tool(function, name) for function, name in functions.items()
    }
    names["call_tool"] = tools.AnyTool(functions)
    try:
        value = _execute(compiled, names)
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
        value = None
    loop.drain()
    return value


def _execute(compiled: types.CodeType, names: dict[str, Any]) -> object:
    try:
        concurrency.finished(eval(compiled, names))
        value = names.get(rewriting.VALUE)
    except Return as returned:
        [value] = returned.args
    # A script may end in `main()` and leave the awaiting to whoever runs it.
    return concurrency.finished(value)


def _as_end(value: object) -> str:
    def stand_in(part: object) -> object:
        try:
            # An iterator may be endless, and would make its calls only now.
            return repr(part) if inspect.isgenerator(part) or hasattr(part, "__next__") else as_json(part)
        except TypeError:
            return repr(part)

    end = {"warning": forgotten.warning()}
    try:
        return json.dumps(end | {"value": value}, default=stand_in, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(end | {"value": repr(value)})


def _prepare() -> None:
    library.load()
    concurrency.install()
    forgotten.install()
    warnings.simplefilter("ignore")
    loop.set_exception_handler(
        lambda _, context: print(f"{context['message']}: {context.get('exception')!r}")
    )
    sys.stdout = sys.stderr = output
    sys.stdin = io.StringIO()
    sys.argv = [errors.FILE]
    sys.path.clear()
    sys.modules["os"].environ.clear()
    vars(builtins).update(
        {
            "ToolError": tools.ToolError,
            "result": tools.result,
            "exit": sys.exit,
            "quit": sys.exit,
            rewriting.LATER: tools.later,
            rewriting.AWAITABLE: tools.awaitable,
            rewriting.FINISHED: concurrency.finished,
            rewriting.RESULT: tools.result,
            rewriting.RETURN: Return,
        }
    )
    # The collector would write to every page of the library, and each page that is written to is copied.
    gc.collect()
    gc.freeze()


_prepare()
