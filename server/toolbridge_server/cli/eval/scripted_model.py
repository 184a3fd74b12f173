"""A model that knows which tools each turn needs and never errs. It measures cost, not skill."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from toolbridge.core.json import BYTES_PER_TOKEN, Json, count_tokens, digest, to_text
from toolbridge.core.tokens import CACHE_READ, CACHE_WRITE
from toolbridge.core.tools import CALL_TOOL, SEARCH_TOOLS, Tool
from toolbridge.selection.signatures import parameters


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

    def __init__(self) -> None:
        self._prefixes: set[str] = set()

    def charge(self, prompt: Iterable[Json]) -> float:
        """An item is cheap only if it has been sent before, after exactly the same items."""
        cost = 0.0
        prefix = ""
        for item in prompt:
            prefix = digest(prefix, item)
            cost += count_tokens(item) * (CACHE_READ if prefix in self._prefixes else CACHE_WRITE)
            self._prefixes.add(prefix)
        return cost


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

    def __init__(self) -> None:
        self.bill = Bill()
        self.cache = PromptCache()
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
