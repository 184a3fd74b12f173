"""The tools that the bridge answers itself. To add one, write its class here and list it in `BUILTIN_TOOLS`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import ClassVar

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result, failure
from toolbridge.core.json import Json, to_text
from toolbridge.core.tools import (
    CALL_READ_TOOL,
    CALL_TOOL,
    READ_RESOURCE,
    READ_RESULT,
    RUN_READ_SCRIPT,
    RUN_SCRIPT,
    SEARCH_TOOLS,
    Catalogue,
    function_definition,
)
from toolbridge.execution.arguments import ArgumentChecker
from toolbridge.execution.long_results import LongResults
from toolbridge.selection import Query, Selector, ToolSelection, present

_SERVERS_SUGGESTED = 10


@dataclass(frozen=True)
class BuiltinContext:
    """What a built-in tool may use while it answers one call."""

    tools: Catalogue
    selector: Selector
    long_results: LongResults
    offered: Collection[str]
    """The tools that the model has been told of already."""
    outages: Sequence[str]
    """A sentence about each server whose tools are missing."""
    read_link: Callable[[str], Awaitable[Result]]
    introduced: Collection[str]
    """The servers whose instructions the model has, besides those of the `offered` tools."""
    caller: Caller


class BuiltinTool:
    """A tool of the bridge's own: its name, its definition, and in a subclass what a call of it does."""

    name: ClassVar[str]
    description: ClassVar[str]
    parameters: ClassVar[Json]
    annotations: ClassVar[Json] = {"readOnlyHint": True, "openWorldHint": False}
    """By these an IDE decides whether to ask its user before a call."""

    def definition(self, addition: str = "") -> Json:
        """For a chat-completions request. `addition` goes at the end of the description."""
        return function_definition(self.name, f"{self.description} {addition}".strip(), self.parameters)

    def listing(self, addition: str = "") -> Json:
        """For MCP's `tools/list`."""
        return {
            "name": self.name,
            "description": self.definition(addition)["function"]["description"],
            "inputSchema": self.parameters,
            "annotations": self.annotations,
        }


class AnsweringTool(BuiltinTool, ABC):
    """A built-in tool that makes its own result."""

    def check(self, arguments: Json) -> Json:
        """The arguments, repaired if need be. Raises `BadArguments`."""
        return self._checker.check(arguments)

    @abstractmethod
    async def run(self, arguments: Json, context: BuiltinContext) -> Result: ...

    @cached_property
    def _checker(self) -> ArgumentChecker:
        return ArgumentChecker(self.parameters)


class ForwardingTool(BuiltinTool):
    """A built-in tool that stands for a call of another tool, which then takes the executor's whole path."""

    parameters: ClassVar[Json] = {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": True},
        },
        "required": ["name", "arguments"],
    }
    only_reads: ClassVar[bool] = False

    def target(self, arguments: Json) -> tuple[str, Json]:
        """The name and the arguments of the call that is meant. Raises `BadArguments`."""
        name = arguments.get("name")
        if not isinstance(name, str):
            raise BadArguments('"name" must be the name of a tool')
        beside = {key: value for key, value in arguments.items() if key not in ("name", "arguments")}
        inner = arguments.get("arguments")
        if inner and beside:
            raise BadArguments('all of the tool\'s arguments must be inside "arguments"')
        # Models also write the arguments as a string, or beside the name.
        return name, parse_arguments(inner if isinstance(inner, str) else to_text(inner)) or beside


class SearchTools(AnsweringTool):
    """Finds the tools that selection did not offer."""

    name = SEARCH_TOOLS
    description = "Find more tools. Use it when no tool that you have fits a step."
    parameters: ClassVar[Json] = {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "description": "What you need to do, in English, or a tool name. One need a line.",
            },
            "server": {
                "type": "string",
                "description": "Only this server. With an empty query, all its tools.",
            },
        },
        "required": ["query"],
    }

    def check(self, arguments: Json) -> Json:
        query, server = arguments.get("query") or "", arguments.get("server") or ""
        if isinstance(query, list) and all(isinstance(line, str) for line in query):
            query = "\n".join(query)
        if not isinstance(server, str):
            raise BadArguments('"server" must be the name of one server')
        if not isinstance(query, str) or not (query.strip() or server.strip()):
            raise BadArguments('"query" must be a string that says what you need, one need a line')
        return {"query": query, "server": server.strip()}

    async def run(self, arguments: Json, context: BuiltinContext) -> Result:
        tools, asked = context.tools, arguments["server"]
        server = _server_named(asked, tools) if asked else None
        if asked and server is None:
            nearest = get_close_matches(asked[:100], tools.by_server, _SERVERS_SUGGESTED, cutoff=0)
            found = failure(f"no server of that name has tools for you. The nearest are {to_text(nearest)}.")
        else:
            query = Query([arguments["query"]], caller=context.caller)
            selection = await context.selector.search(tools, query, context.offered, server)
            found = search_answer(selection.without_instructions_of(context.introduced))
        return replace(found, text="\n".join([found.text, *context.outages]))


def _server_named(name: str, tools: Catalogue) -> str | None:
    """A model may write a server's name in another case, or as its tools' names begin."""
    if name in tools.by_server:
        return name
    wanted = name.casefold().rstrip("_")
    spellings = ((server, own[0].name.partition("__")[0]) for server, own in tools.by_server.items())
    return next((both[0] for both in spellings if wanted in map(str.casefold, both)), None)


def search_answer(found: ToolSelection) -> Result:
    return Result(present(found), described=found.listed_names)


class CallTool(ForwardingTool):
    """Calls a tool that has no function definition in the request."""

    name = CALL_TOOL
    description = f"Call a tool that is listed in <more_tools> or that {SEARCH_TOOLS} found."
    annotations: ClassVar[Json] = {"readOnlyHint": False, "destructiveHint": True}

    def listing(self, addition: str = "") -> Json:
        description = f"Call a tool that {SEARCH_TOOLS} found and that may change something."
        return super().listing() | {"description": description}


class CallReadTool(ForwardingTool):
    """`call_tool` for reads alone, so that an IDE need not ask its user about them."""

    name = CALL_READ_TOOL
    description = f"Call a tool that {SEARCH_TOOLS} found and that only reads. It refuses any other."
    annotations: ClassVar[Json] = {"readOnlyHint": True}
    only_reads = True


class ReadResult(AnsweringTool):
    """Pages through a result that was too long to show, or searches it."""

    name = READ_RESULT
    description = "Read on in a tool result that was cut short, from an offset, or search it."
    parameters: ClassVar[Json] = {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0},
            "search": {"type": "string"},
        },
        "required": ["id"],
        "additionalProperties": False,
    }

    async def run(self, arguments: Json, context: BuiltinContext) -> Result:
        if ":" in arguments["id"]:
            # A URI, from a model whose block has no other way to `read_resource`.
            return await context.read_link(arguments["id"])
        offset, words = arguments.get("offset", 0), arguments.get("search", "")
        return await context.long_results.read(arguments["id"], offset, words)


class ReadResource(AnsweringTool):
    """Reads what a tool's result links to. It is in no block: a result that has a link tells the model of it."""

    name = READ_RESOURCE
    description = "Read a resource that a tool's result links to."
    parameters: ClassVar[Json] = {
        "type": "object",
        "properties": {"uri": {"type": "string"}},
        "required": ["uri"],
        "additionalProperties": False,
    }

    async def run(self, arguments: Json, context: BuiltinContext) -> Result:
        return await context.read_link(arguments["uri"])


class RunScript(BuiltinTool):
    """Runs a model's Python, each of whose calls takes the executor's whole path."""

    name = RUN_SCRIPT
    # Every request pays for these words.
    description = (
        "Run Python in which each tool is a function that takes keywords and returns its structured result, or else "
        "its text. Use it to move, loop over, filter or total data without reading or retyping it; for one small "
        "result, call the tool itself. You see only prints and the last expression. No files or network."
    )
    parameters: ClassVar[Json] = {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    }
    annotations: ClassVar[Json] = {"readOnlyHint": False, "destructiveHint": True}
    only_reads: ClassVar[bool] = False

    def code_in(self, arguments: Json) -> str:
        """Raises `BadArguments`."""
        code = arguments.get("code")
        if isinstance(code, list) and all(isinstance(line, str) for line in code):
            code = "\n".join(code)
        if not isinstance(code, str) or not code.strip():
            raise BadArguments('"code" must be a string of Python')
        return code


class RunReadScript(RunScript):
    """`run_script` for reads alone, so that an IDE need not ask its user about it."""

    name = RUN_READ_SCRIPT
    description = f"Like {RUN_SCRIPT}, but it can call only tools that read. Prefer it where that will do."
    annotations: ClassVar[Json] = {"readOnlyHint": True}
    only_reads = True


BUILTIN_TOOLS: dict[str, AnsweringTool | ForwardingTool | RunScript] = {
    tool.name: tool
    for tool in (
        SearchTools(),
        CallReadTool(),
        CallTool(),
        ReadResult(),
        ReadResource(),
        RunScript(),
        RunReadScript(),
    )
}
