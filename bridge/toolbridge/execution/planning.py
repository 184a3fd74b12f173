"""Resolves a call to its tool and validates its arguments: the executor's first two steps. No I/O."""

import difflib
import heapq
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from toolbridge.config import ServerEntry
from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.calls import Call
from toolbridge.core.json import Json, digest, to_text
from toolbridge.core.sign_in import SIGN_IN
from toolbridge.core.tools import CALL_TOOL, EMPTY_CATALOGUE, Catalogue, Effect, Tool
from toolbridge.execution.arguments import ArgumentChecker
from toolbridge.execution.builtin_tools import (
    BUILTIN_TOOLS,
    AnsweringTool,
    CallTool,
    ForwardingTool,
    RunScript,
)
from toolbridge.execution.toolbox import Toolbox
from toolbridge.selection import describe
from toolbridge.selection.client_tools import joined
from toolbridge.servers.per_user import NO_USER

_MOST_COMPARED = 30
_MOST_DESCRIBED = 2000

_checkers = WeakKeyDictionary[Tool, ArgumentChecker]()


@dataclass(frozen=True)
class ValidatedCall:
    """A call of a server's tool, with arguments that meet the tool's schema."""

    call: Call
    tool: Tool
    entry: ServerEntry
    """The config of the tool's server when the call was validated."""
    arguments: Json
    script_id: str | None = None
    """The id of the script that makes the call, if one does."""
    was_shown: bool = False
    """That script's latest hold showed this very call."""
    awaits_admin: bool = False
    """It is held, and lacks the approval that `policy.ask_admin` asks for."""

    @property
    def outer_id(self) -> str:
        """The id by which the model and the client know the call, or the script that it is in."""
        return self.script_id or self.call.id

    @property
    def is_write(self) -> bool:
        return self.tool.effect is not Effect.READ

    @property
    def tool_fingerprint(self) -> str:
        """Changes when the tool's definition does, or where and how its server is reached."""
        return digest(self.entry.model_dump(mode="json"), self.tool.listing)

    @property
    def fingerprint(self) -> str:
        """What an approval of this call is bound to."""
        return digest(self.tool_fingerprint, self.arguments)


@dataclass(frozen=True)
class BuiltinCall:
    """A call that the bridge answers itself."""

    call: Call
    tool: AnsweringTool
    arguments: Json


@dataclass(frozen=True)
class ScriptCall:
    """A call that runs a script."""

    call: Call
    tool: RunScript
    code: str
    only_reads: bool


@dataclass(frozen=True)
class SignInCall:
    """A call that needs the caller's own list of a server: its `sign_in`, or a tool that may be on that list."""

    call: Call
    name: str
    server: str
    wants_tool: bool


@dataclass(frozen=True)
class InvalidCall:
    """A call that cannot run."""

    call: Call
    problem: str
    """Tells the model what to do about it."""


PlannedCall = ValidatedCall | BuiltinCall | ScriptCall | SignInCall | InvalidCall


def plan(call: Call, toolbox: Toolbox, deferred: Catalogue = EMPTY_CATALOGUE) -> PlannedCall:
    """What `call` asks for, judged by the tools as they are now."""
    if call.cut_off:
        problem = "the token limit cut off the arguments, so the call was not run. Make a smaller call."
        return InvalidCall(call, problem)
    name, tools, only_reads = call.name, toolbox.tools, False
    try:
        arguments = parse_arguments(call.arguments)
        if isinstance(forwarder := BUILTIN_TOOLS.get(name), ForwardingTool):
            (name, arguments), only_reads = forwarder.target(arguments), forwarder.only_reads
        if toolbox.lacks_user(name):
            return InvalidCall(call, f"{name[:200]} was not run: {NO_USER}.")
        if server := toolbox.server_to_sign_in_to(name):
            return SignInCall(call, name[:200], server, name not in tools and name != f"{server}__{SIGN_IN}")
        if tool := tools.get(name):
            if only_reads and tool.effect is not Effect.READ:
                problem = f"{name} was not run, since it may change something. Use {CALL_TOOL} for it."
                return InvalidCall(call, problem)
            return ValidatedCall(call, tool, toolbox.entry_of(tool), _checker(tool).check(arguments))
        if name in deferred:
            # A valid call has become the client's by now, so this says what is wrong.
            _checker(deferred[name]).check(arguments)
        if isinstance(builtin := BUILTIN_TOOLS.get(name), AnsweringTool):
            return BuiltinCall(call, builtin, builtin.check(arguments))
        if isinstance(builtin, RunScript):
            if not toolbox.has_scripts:
                return InvalidCall(call, "scripts are not available here. Call the tools directly.")
            return ScriptCall(call, builtin, builtin.code_in(arguments), only_reads or builtin.only_reads)
    except BadArguments as fault:
        meant = tools.get(name) or deferred.get(name)
        definition = f" Its definition:\n{_in_brief(meant)}" if meant else ""
        return InvalidCall(
            call, f"{name} was not run: {fault}. Correct the arguments and call it again.{definition}"
        )
    return InvalidCall(call, "\n".join([_why_unknown(name, toolbox, deferred), *toolbox.outages()]))


def as_clients_call(call: Call, deferred: Catalogue) -> Call:
    """The call that the client is to get, if `call` is a valid `call_tool` of a `deferred` tool, or else `call`."""
    if deferred and not call.cut_off and isinstance(forwarder := BUILTIN_TOOLS.get(call.name), CallTool):
        with suppress(BadArguments):
            name, arguments = forwarder.target(parse_arguments(call.arguments))
            if name in deferred:
                return Call(call.id, name, to_text(_checker(deferred[name]).check(arguments)))
    return call


def target_of(call: Call) -> str:
    """The name of the tool that a call is meant for, looking through `call_tool`."""
    if not isinstance(forwarder := BUILTIN_TOOLS.get(call.name), ForwardingTool):
        return call.name
    try:
        return forwarder.target(parse_arguments(call.arguments))[0]
    except BadArguments:
        return call.name


def _in_brief(tool: Tool) -> str:
    """The definition, with no more of its description than leaves room for the schema when a result is cut."""
    return describe(replace(tool, description=tool.description[:_MOST_DESCRIBED]))


def _checker(tool: Tool) -> ArgumentChecker:
    if tool not in _checkers:
        _checkers[tool] = ArgumentChecker(tool.input_schema)
    return _checkers[tool]


def _why_unknown(name: str, toolbox: Toolbox, deferred: Catalogue) -> str:
    if name in toolbox.client_tools:
        return f"call {name} directly, as a function."
    name = name[:200]
    if toolbox.has_absent_server(name):
        return f"{name} was not run: its server is not up. Tell the user, or try again later."
    return f"there is no tool named {to_text(name)}.{_suggestions(name, joined(toolbox.tools, deferred))}"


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
