"""Bills conversations under the bridge's own selection and under two rivals. No model is asked and no tool is run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from toolbridge.core.json import Json, loads
from toolbridge.core.tools import CALL_TOOL, SEARCH_TOOLS, Catalogue
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS, search
from toolbridge.loop.offered_tools import OfferedTools
from toolbridge.selection import Query, Selector, describe
from toolbridge.selection.selector import SEARCH_HITS
from toolbridge_server.cli.eval.cases import Case, query_of
from toolbridge_server.cli.eval.scripted_model import SYSTEM_MESSAGE, TOOL_RESULT, Bill, ScriptedModel


class Strategy(ABC):
    """A way to offer tools, in one conversation."""

    def __init__(self, selector: Selector, tools: Catalogue) -> None:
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

    def __init__(self, selector: Selector, tools: Catalogue) -> None:
        super().__init__(selector, tools)
        self._offered = OfferedTools(_FixedTools(tools), selector)

    @property
    def block(self) -> list[Json]:
        return self._offered.sendable()

    async def begin_turn(self, query: Query) -> str:
        await (self._offered.add_turn(query) if self._offered.block else self._offered.open(query))
        return self._offered.tail

    async def search(self, query: str) -> str:
        result = await search(self._selector, self._tools, query, self._offered.names)
        self._offered.note_results([result])
        return result.text


class SendEverything(Strategy):
    """Every definition is in every request."""

    @property
    def block(self) -> list[Json]:
        return [tool.definition for tool in self._tools.values()]


class SearchOnly(Strategy):
    """Nothing is offered unasked. A search gives the full definitions of its hits that are new."""

    def __init__(self, selector: Selector, tools: Catalogue) -> None:
        super().__init__(selector, tools)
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
    client_tools: frozenset[str] = frozenset()

    def is_revoked(self, name: str) -> bool:
        return True

    async def wait_briefly(self) -> bool:
        return False


async def simulate(
    kind: type[Strategy],
    selector: Selector,
    tools: Catalogue,
    conversations: Iterable[Case],
    advance: Callable[[], None] = lambda: None,
) -> Bill:
    model, warming = ScriptedModel(), kind(selector, tools)
    # What all conversations share is in the cache from the start, as on a bridge that is in use.
    await warming.begin_turn(Query([""]))
    model.cache.charge([*warming.block, SYSTEM_MESSAGE])
    for conversation in conversations:
        await _converse(model, kind(selector, tools), conversation)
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
