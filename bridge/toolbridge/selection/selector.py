"""The selection rules: which tools get a definition, which a signature, and which are a search away."""

from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from toolbridge.catalogue import CALL_TOOL, Catalogue, Tool
from toolbridge.ranking import Match, Need, Ranker
from toolbridge.ranking.background import Job
from toolbridge.selection.offer import Offer
from toolbridge.selection.own_tools import call_tool_definition, search_tools_definition
from toolbridge.selection.settings import SelectionSettings
from toolbridge.selection.signatures import describe, enclose, signature
from toolbridge.wire import count_tokens

# Providers refuse more than 128 functions, and the client may bring some of its own.
MAX_DEFINITIONS = 100

_THROUGH_CALL_TOOL = f"You can also use these tools, through {CALL_TOOL}. ? marks an optional argument."
_BY_NAME = "These tools are now available too. Call them by name, like any other."


class Selector:
    """Every method takes the tools that the caller may use, and offers no others."""

    def __init__(self, settings: SelectionSettings) -> None:
        self._settings = settings
        self._ranker = Ranker(settings.model or None, settings.multilingual_model or None)
        self._indexing: list[Job[None]] = []

    def prepare(self, catalogue: Catalogue, *, eager: bool = False) -> None:
        """Start to index a new catalogue in the background. One that is sent whole is indexed only if `eager`."""
        if catalogue and (eager or not self.fits(catalogue)):
            self._indexing = [job for job in self._indexing if not job.future.done()]
            self._indexing.append(self._ranker.prepare(catalogue))

    @property
    def ready(self) -> bool:
        """Whether the model has loaded or been given up on, and the prepared catalogue is indexed."""
        return all(job.future.done() for job in self._indexing)

    async def wait_ready(self) -> None:
        for job in self._indexing:
            await job.wait()

    async def settle(self, tools: Catalogue, need: Need) -> None:
        """Wait until `need` can be ranked at its best, by the multilingual model too if it calls for that."""
        if tools:
            await self._ranker.settle(tools, need)

    def fits(self, tools: Catalogue, reserved: int = 0) -> bool:
        """Whether `tools` can be sent whole."""
        return len(tools) <= MAX_DEFINITIONS and tools.tokens + reserved <= self._settings.budget_tokens

    async def first_turn(self, tools: Catalogue, need: Need, *, more_to_come: bool = False) -> Offer:
        """The block, and the first signatures. `more_to_come` asks for a way to reach servers yet to start."""
        if self.fits(tools) and not more_to_come:
            return Offer([tool.definition for tool in tools.values()])
        budget = self._settings.budget_tokens
        own = [search_tools_definition(tools, budget // 16), call_tool_definition()]
        room = budget - sum(map(count_tokens, own))
        if self.fits(tools, reserved=budget - room):
            return Offer([*own, *(tool.definition for tool in tools.values())])
        pinned = [t for t in tools.values() if any(fnmatchcase(t.name, p) for p in self._settings.pinned)]
        room -= sum(tool.tokens for tool in pinned)
        ranked = [match.tool for match in await self.rank(tools, need, 25) if match.tool not in pinned]
        likely = _within(ranked[:5], room // 3, lambda tool: tool.tokens)
        room -= sum(tool.tokens for tool in likely)
        rest = _listing(_THROUGH_CALL_TOOL, [tool for tool in ranked if tool not in likely], room, signature)
        return Offer([*own, *(tool.definition for tool in (*pinned, *likely))], rest.text, rest.described)

    async def later_turn(self, tools: Catalogue, need: Need, offered: Collection[str]) -> Offer:
        """Signatures of what is needed and not yet `offered`, which also names the bridge's tools in the block."""
        if CALL_TOOL not in offered:
            return self.announce(list(tools.values()), offered)
        return self.announce([match.tool for match in await self.rank(tools, need, 20)], offered)

    def announce(self, added: Sequence[Tool], offered: Collection[str]) -> Offer:
        """Signatures of tools that appeared in the middle of a turn."""
        new = [tool for tool in added if tool.name not in offered]
        instruction = _THROUGH_CALL_TOOL if CALL_TOOL in offered else _BY_NAME
        return _listing(instruction, new, self._settings.budget_tokens, signature)

    async def search(self, tools: Catalogue, query: str, offered: Collection[str]) -> Offer:
        """The answer to `search_tools`."""
        hits: dict[str, Tool] = {}
        for line in query.splitlines()[:8]:
            hits |= {match.tool.name: match.tool for match in await self.rank(tools, Need([line]), 5)}
        new = [tool for tool in hits.values() if tool.name not in offered]
        found = _listing(_THROUGH_CALL_TOOL, new, self._settings.budget_tokens, describe)
        known = ", ".join(name for name in hits if name in offered)
        text = "\n".join(filter(None, (found.text, known and f"You already have: {known}.")))
        return Offer(text=text or "No tool matches. Try other words.", described=found.described)

    async def rank(self, tools: Catalogue, need: Need, limit: int) -> list[Match]:
        return await self._ranker.rank(tools, need, limit)

    def close(self) -> None:
        self._ranker.close()


def _within(tools: Iterable[Tool], room: int, cost: Callable[[Tool], int]) -> list[Tool]:
    kept = []
    for tool in tools:
        if cost(tool) <= room:
            room -= cost(tool)
            kept.append(tool)
    return kept


def _listing(instruction: str, tools: Iterable[Tool], room: int, render: Callable[[Tool], str]) -> Offer:
    kept = _within(
        tools, room - count_tokens(enclose(instruction, ())), lambda tool: count_tokens(render(tool))
    )
    if not kept:
        return Offer()
    return Offer(text=enclose(instruction, map(render, kept)), described=[tool.name for tool in kept])
