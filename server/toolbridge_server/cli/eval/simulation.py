"""Bills conversations under selection and under its two rivals. No model is asked and no tool is run."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from toolbridge.core.json import Json, loads
from toolbridge.core.tools import SEARCH_TOOLS, Catalogue
from toolbridge.selection import (
    Offer,
    Query,
    Selector,
    call_tool_definition,
    describe,
    search_tools_definition,
)
from toolbridge.selection.selector import SEARCH_HITS
from toolbridge_server.cli.eval.cases import Case, need_of
from toolbridge_server.cli.eval.scripted_model import SYSTEM_MESSAGE, TOOL_RESULT, Bill, ScriptedModel


class Strategy(Protocol):
    async def first_turn(self, tools: Catalogue, need: Query) -> Offer: ...

    async def later_turn(self, tools: Catalogue, need: Query, offered: Collection[str]) -> Offer: ...

    async def search(self, tools: Catalogue, query: str, offered: Collection[str]) -> Offer: ...


class SendEverything:
    async def first_turn(self, tools: Catalogue, need: Query) -> Offer:
        return Offer([tool.definition for tool in tools.values()])

    async def later_turn(self, tools: Catalogue, need: Query, offered: Collection[str]) -> Offer:
        return Offer()

    async def search(self, tools: Catalogue, query: str, offered: Collection[str]) -> Offer:
        raise AssertionError("a model that has every tool does not search")


class SearchOnly:
    """Nothing is offered unasked. A search gives the full definitions of its hits that are new."""

    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    async def first_turn(self, tools: Catalogue, need: Query) -> Offer:
        return Offer([search_tools_definition(tools, summary_tokens=0), call_tool_definition()])

    async def later_turn(self, tools: Catalogue, need: Query, offered: Collection[str]) -> Offer:
        return Offer()

    async def search(self, tools: Catalogue, query: str, offered: Collection[str]) -> Offer:
        hits = await self._selector.rank(tools, Query([query]), SEARCH_HITS)
        new = [hit.tool for hit in hits if hit.tool.name not in offered]
        return Offer(text="\n".join(map(describe, new)), described=[tool.name for tool in new])


async def simulate(
    strategy: Strategy,
    tools: Catalogue,
    conversations: Iterable[Case],
    advance: Callable[[], None] = lambda: None,
) -> Bill:
    model = ScriptedModel()
    # What all conversations share is in the cache from the start, as on a bridge that is in use.
    model.cache.charge([*(await strategy.first_turn(tools, Query([""]))).block, SYSTEM_MESSAGE])
    for conversation in conversations:
        await _converse(model, strategy, tools, conversation)
        advance()
    return model.bill


async def _converse(model: ScriptedModel, strategy: Strategy, tools: Catalogue, conversation: Case) -> None:
    first = await strategy.first_turn(tools, need_of(conversation[:1]))
    offered = set(first.defined)
    messages: list[Json] = [SYSTEM_MESSAGE]
    for count, turn in enumerate(conversation, 1):
        offer = (
            first if count == 1 else await strategy.later_turn(tools, need_of(conversation[:count]), offered)
        )
        offered.update(offer.described)
        messages.append({"role": "user", "content": f"{turn.text}\n\n{offer.text}".strip()})
        model.begin_turn(turn.tools)
        while "tool_calls" in (reply := model.reply(first.block, messages)):
            [call] = reply["tool_calls"]
            result = TOOL_RESULT
            if call["function"]["name"] == SEARCH_TOOLS:
                found = await strategy.search(
                    tools, loads(call["function"]["arguments"].encode())["query"], offered
                )
                offered.update(found.described)
                result = found.text
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        messages.append(reply)
