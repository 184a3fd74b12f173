"""Bills conversations under the bridge's own selection and under two rivals. No model is asked and no tool is run.

In the model's place is a script that knows which tools each turn needs and never errs. It measures cost, not skill.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.json import BYTES_PER_TOKEN, Json, count_tokens, digest, loads, to_text
from toolbridge.core.tokens import CachePrices
from toolbridge.core.tools import CALL_TOOL, SEARCH_TOOLS, Catalogue, Tool
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS, search_answer
from toolbridge.loop.offered_tools import OfferedTools
from toolbridge.profiles.providers import Profile
from toolbridge.selection import Query, Selector, describe
from toolbridge.selection.selector import SEARCH_HITS
from toolbridge.selection.signatures import parameters
from toolbridge_server.cli.eval.cases import Case, query_of


def _filler(tokens: int) -> str:
    return "." * (tokens * BYTES_PER_TOKEN)


SYSTEM_MESSAGE = {"role": "system", "content": _filler(1000)}
TOOL_RESULT = _filler(300)
_ANSWER = _filler(100)
_QUERY_CHARS = 80

_EXAMPLES: dict[str, Any] = {"array": [], "boolean": True, "integer": 1, "number": 1, "null": None}


# What an output token costs, in uncached input tokens.
OUTPUT = 5.0


class PromptCache:
    """Charges as a provider with a cache does. It is shared and never expires."""

    def __init__(self, prices: CachePrices) -> None:
        self._prices = prices
        self._prefixes: set[str] = set()

    def charge(self, prompt: Iterable[Json]) -> float:
        """An item is cheap only if it has been sent before, after exactly the same items."""
        tokens = cached = 0
        prefix = ""
        for item in prompt:
            prefix = digest(prefix, item)
            tokens += count_tokens(item)
            if prefix in self._prefixes:
                cached = tokens
            elif tokens >= self._prices.min_tokens:
                self._prefixes.add(prefix)
        prices = self._prices.for_prompt(tokens)
        return prices.read * cached + prices.write * (tokens - cached)


@dataclass
class Bill:
    """What some conversations cost, in uncached input tokens."""

    tokens: float = 0
    turns: int = 0
    searching_turns: int = 0

    @property
    def per_turn(self) -> float:
        return self.tokens / self.turns

    @property
    def search_share(self) -> float:
        return self.searching_turns / self.turns


class ScriptedModel:
    """It calls one tool a round. For an unknown one it first searches by description, then by name."""

    def __init__(self, profile: Profile) -> None:
        self.bill = Bill()
        self.cache = PromptCache(profile.cache_prices)
        self._wanted: list[Tool] = []
        self._tries = 0
        self._has_searched = False
        self._calls = 0

    def begin_turn(self, tools: Sequence[Tool]) -> None:
        self._wanted = list(tools)
        self._has_searched = False
        self.bill.turns += 1

    def reply(self, block: Sequence[Json], messages: Sequence[Json]) -> Json:
        message = self._next_message({definition["function"]["name"] for definition in block}, messages)
        self.bill.tokens += self.cache.charge([*block, *messages]) + OUTPUT * count_tokens(message)
        return message

    def _next_message(self, defined: set[str], messages: Sequence[Json]) -> Json:
        if not self._wanted:
            return {"role": "assistant", "content": _ANSWER}
        tool = self._wanted[0]
        queries = [
            query for query in (" ".join(tool.description[-_QUERY_CHARS:].split()), tool.name) if query
        ]
        if tool.name not in defined and not _is_described(tool, messages) and self._tries < len(queries):
            self.bill.searching_turns += not self._has_searched
            self._has_searched = True
            self._tries += 1
            return self._call(SEARCH_TOOLS, {"query": queries[self._tries - 1]})
        del self._wanted[0]
        self._tries = 0
        arguments = _example(parameters(tool))
        if tool.name in defined:
            return self._call(tool.name, arguments)
        return self._call(CALL_TOOL, {"name": tool.name, "arguments": arguments})

    def _call(self, name: str, arguments: Json) -> Json:
        self._calls += 1
        function = {"name": name, "arguments": to_text(arguments)}
        call = {"id": f"call_{self._calls}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


def _is_described(tool: Tool, messages: Sequence[Json]) -> bool:
    names = [tool.name, *parameters(tool)["properties"]]
    texts = (to_text(message.get("content")) for message in messages)
    return any(all(name in text for name in names) for text in texts)


def _example(schema: object) -> Any:
    """A value of the right type, with only what is required."""
    match schema:
        case {"enum": [first, *_]}:
            return first
        case {"properties": dict(properties), "required": list(required)}:
            return {name: _example(child) for name, child in properties.items() if name in required}
        case {"type": "object"}:
            return {}
        case {"type": str(kind)} | {"type": [str(kind), *_]} if kind in _EXAMPLES:
            return _EXAMPLES[kind]
    return "x"


class Strategy(ABC):
    """A way to offer tools, in one conversation."""

    def __init__(self, selector: Selector, tools: Catalogue, profile: Profile) -> None:
        self._selector = selector
        self._tools = tools

    @property
    @abstractmethod
    def block(self) -> list[Json]:
        """The function definitions, once the first turn has begun."""

    async def begin_turn(self, query: Query) -> str:
        """The text to put after the user's message."""
        return ""

    async def search(self, query: str) -> str:
        raise AssertionError("a model that has every tool does not search")


class Toolbridge(Strategy):
    """The bridge's own selection, by the code that serves real requests."""

    def __init__(self, selector: Selector, tools: Catalogue, profile: Profile) -> None:
        super().__init__(selector, tools, profile)
        self._offered = OfferedTools(
            _FixedTools(tools), selector, profile, is_inline=profile.added_tools == "inline"
        )

    @property
    def block(self) -> list[Json]:
        return self._offered.sendable()

    async def begin_turn(self, query: Query) -> str:
        await (self._offered.add_turn(query) if self._offered.block else self._offered.open(query))
        return self._offered.tail

    async def search(self, query: str) -> str:
        result = search_answer(await self._selector.search(self._tools, Query([query]), self._offered.names))
        self._offered.note_results([result])
        return result.text


class SendEverything(Strategy):
    """Every definition is in every request."""

    @property
    def block(self) -> list[Json]:
        return [tool.definition for tool in self._tools.values()]


class SearchOnly(Strategy):
    """Nothing is offered unasked. A search gives the full definitions of its hits that are new."""

    def __init__(self, selector: Selector, tools: Catalogue, profile: Profile) -> None:
        super().__init__(selector, tools, profile)
        self._found: set[str] = set()

    @property
    def block(self) -> list[Json]:
        return [BUILTIN_TOOLS[name].definition() for name in (SEARCH_TOOLS, CALL_TOOL)]

    async def search(self, query: str) -> str:
        hits = await self._selector.rank(self._tools, Query([query]), SEARCH_HITS)
        new = [hit.tool for hit in hits if hit.tool.name not in self._found]
        self._found.update(tool.name for tool in new)
        return "\n".join(map(describe, new))


@dataclass(frozen=True)
class _FixedTools:
    tools: Catalogue
    caller: Caller = field(default_factory=Caller)
    client_tools: frozenset[str] = frozenset()
    has_scripts: bool = True

    def is_revoked(self, name: str) -> bool:
        return True

    async def wait_briefly(self) -> bool:
        return False


async def simulate(
    kind: type[Strategy],
    selector: Selector,
    tools: Catalogue,
    conversations: Iterable[Case],
    profile: Profile,
    advance: Callable[[], None] = lambda: None,
) -> Bill:
    model, warming = ScriptedModel(profile), kind(selector, tools, profile)
    # What all conversations share is in the cache from the start, as on a bridge that is in use.
    await warming.begin_turn(Query([""]))
    model.cache.charge([*warming.block, SYSTEM_MESSAGE])
    for conversation in conversations:
        await _converse(model, kind(selector, tools, profile), conversation)
        advance()
    return model.bill


async def _converse(model: ScriptedModel, strategy: Strategy, conversation: Case) -> None:
    messages: list[Json] = [SYSTEM_MESSAGE]
    for count, turn in enumerate(conversation, 1):
        tail = await strategy.begin_turn(query_of(conversation[:count]))
        messages.append({"role": "user", "content": f"{turn.text}\n\n{tail}".strip()})
        model.begin_turn(turn.tools)
        while "tool_calls" in (reply := model.reply(strategy.block, messages)):
            [call] = reply["tool_calls"]
            result = TOOL_RESULT
            if call["function"]["name"] == SEARCH_TOOLS:
                result = await strategy.search(loads(call["function"]["arguments"].encode())["query"])
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        messages.append(reply)
