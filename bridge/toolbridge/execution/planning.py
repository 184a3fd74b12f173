"""Works out what each call asks for, and the order in which calls may run. No I/O."""

import difflib
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from toolbridge.core.calls import Call, Result, failure
from toolbridge.core.json import Json, digest, to_text
from toolbridge.core.tools import CALL_TOOL, READ_RESULT, SEARCH_TOOLS, Catalogue, Effect, Tool
from toolbridge.execution.arguments import ArgumentChecker, BadArguments, parse_arguments
from toolbridge.execution.long_results import READ_RESULT_DEFINITION
from toolbridge.selection import describe


@dataclass(frozen=True)
class ValidatedCall:
    """Call a server's tool."""

    tool: Tool
    arguments: Json

    @property
    def identity(self) -> str:
        return digest(self.tool.name, self.arguments)


@dataclass(frozen=True)
class Search:
    query: str


@dataclass(frozen=True)
class Reread:
    """Read more of a result that was cut."""

    id: str
    offset: int = 0
    search: str = ""


# A `Result` is a call that is already answered, with what is wrong with it.
Step = ValidatedCall | Search | Reread | Result

_MOST_COMPARED = 30

_checkers = WeakKeyDictionary[Tool, ArgumentChecker]()
_READ_RESULT_CHECKER = ArgumentChecker(READ_RESULT_DEFINITION["function"]["parameters"])


def plan(call: Call, tools: Catalogue) -> Step:
    if call.cut_off:
        return failure("the token limit cut off the arguments, so the call was not run. Make a smaller call.")
    name = call.name
    try:
        arguments = parse_arguments(call.arguments)
        if name == CALL_TOOL:
            name, arguments = _unwrap(arguments)
        return _plan(name, arguments, tools)
    except BadArguments as problem:
        definition = f" Its definition:\n{describe(tools[name])}" if name in tools else ""
        return failure(f"{name} was not run: {problem}. Correct the arguments and call it again.{definition}")


def target_of(call: Call) -> str:
    """The name of the tool that a call is meant for, looking through `call_tool`."""
    if call.name != CALL_TOOL:
        return call.name
    try:
        return _unwrap(parse_arguments(call.arguments))[0]
    except BadArguments:
        return call.name


def is_write(step: Step) -> bool:
    return isinstance(step, ValidatedCall) and step.tool.effect is not Effect.READ


def batches(steps: Sequence[Step], *, parallel: bool = True) -> Iterator[range]:
    """The positions of the steps that may run together, in order: a run of reads, or one write."""
    start = 0
    for end in range(1, len(steps) + 1):
        if end == len(steps) or not parallel or is_write(steps[end - 1]) or is_write(steps[end]):
            yield range(start, end)
            start = end


def _plan(name: str, arguments: Json, tools: Catalogue) -> Step:
    if tool := tools.get(name):
        if tool not in _checkers:
            _checkers[tool] = ArgumentChecker(tool.input_schema)
        return ValidatedCall(tool, _checkers[tool].check(arguments))
    if name == SEARCH_TOOLS:
        return Search(_query(arguments.get("query")))
    if name == READ_RESULT:
        return Reread(**_READ_RESULT_CHECKER.check(arguments))
    return failure(f"there is no tool named {to_text(name[:200])}.{_suggestions(name[:200], tools)}")


def _unwrap(arguments: Json) -> tuple[str, Json]:
    name = arguments.get("name")
    if not isinstance(name, str):
        raise BadArguments('"name" must be the name of a tool')
    beside = {key: value for key, value in arguments.items() if key not in ("name", "arguments")}
    inner = arguments.get("arguments")
    if inner and beside:
        raise BadArguments('all of the tool\'s arguments must be inside "arguments"')
    # Models also write the arguments as a string, or beside the name.
    return name, parse_arguments(inner if isinstance(inner, str) else to_text(inner)) or beside


def _query(query: Any) -> str:
    if isinstance(query, list) and all(isinstance(need, str) for need in query):
        query = "\n".join(query)
    if not isinstance(query, str) or not query.strip():
        raise BadArguments('"query" must be a string that says what you need, one need a line')
    return query


def _letter_pairs(name: str) -> frozenset[str]:
    return frozenset(name[at : at + 2] for at in range(len(name)))


@lru_cache(maxsize=4)
def _spellings(tools: Catalogue) -> tuple[dict[str, list[str]], dict[str, frozenset[str]]]:
    """The public names that each spelling may mean, and its letter pairs."""
    # A model often leaves out the server's prefix.
    by_spelling: dict[str, list[str]] = {}
    for tool in tools.values():
        for spelling in (tool.name, tool.tool):
            by_spelling.setdefault(spelling.lower(), []).append(tool.name)
    return by_spelling, {spelling: _letter_pairs(spelling) for spelling in by_spelling}


def _suggestions(name: str, tools: Catalogue) -> str:
    by_spelling, pairs = _spellings(tools)
    wanted = _letter_pairs(name.lower())
    # `difflib` would take a third of a second over 3,000 tools, for each call.
    alike = heapq.nlargest(
        _MOST_COMPARED, pairs, key=lambda each: len(wanted & pairs[each]) / (len(wanted) + len(pairs[each]))
    )
    near = difflib.get_close_matches(name.lower(), alike, n=5, cutoff=0.4)
    names = list(dict.fromkeys(public for spelling in near for public in by_spelling[spelling]))[:5]
    return f" Near names: {', '.join(names)}." if names else " Use one of the tools that you were given."
