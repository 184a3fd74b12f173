"""The selection rules: which tools get a definition, which a signature, and which are a search away."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from weakref import WeakKeyDictionary

from toolbridge.config.model import SelectionSettings
from toolbridge.core.json import Json, count_tokens
from toolbridge.core.tools import CALL_TOOL, Catalogue, Tool
from toolbridge.selection import tiers
from toolbridge.selection.offer import Offer
from toolbridge.selection.own_tools import call_tool_definition, search_tools_definition
from toolbridge.selection.ranking import Match, Query, Ranker

# Providers refuse more than 128 functions, and the client may bring some of its own.
MAX_DEFINITIONS = 100

SEARCH_HITS = 5
_CONSIDERED = 30
_MAX_NEEDS = 12
_MAX_ANNOUNCED = 400
_MAX_SUMMARY_TOKENS = 1000
# A search is the last way to a tool, so a tiny budget must not empty its answer.
_MIN_SEARCH_TOKENS = 2000


class Selector:
    """Every method takes the tools that the caller may use, and offers no others."""

    def __init__(self, settings: SelectionSettings) -> None:
        self._settings = settings
        self._ranker = Ranker(settings.model or None, settings.multilingual_model or None)
        self._search_definitions: WeakKeyDictionary[Catalogue, Json] = WeakKeyDictionary()

    def prepare(self, catalogue: Catalogue) -> None:
        """Index a new catalogue in the background. One that is sent whole is indexed only if it is searched."""
        if not self.fits(catalogue):
            self._ranker.prepare(catalogue)

    @property
    def ready(self) -> bool:
        """Whether the model has loaded or been given up on, and the prepared catalogue is indexed."""
        return self._ranker.ready

    async def wait_ready(self) -> None:
        await self._ranker.wait_ready()

    def fits(self, tools: Catalogue, reserved: int = 0) -> bool:
        """Whether `tools` can be sent whole."""
        return len(tools) <= MAX_DEFINITIONS and tools.tokens + reserved <= self._settings.budget_tokens

    def search_definition(self, tools: Catalogue) -> Json:
        """`search_tools`, with a summary of the servers that is sized to the budget."""
        if tools not in self._search_definitions:
            room = min(self._settings.budget_tokens // 16, _MAX_SUMMARY_TOKENS)
            self._search_definitions[tools] = search_tools_definition(tools, room)
        return self._search_definitions[tools]

    async def first_turn(self, tools: Catalogue, need: Query, *, more_to_come: bool = False) -> Offer:
        """The block and the first signatures. `more_to_come` asks for a way to servers yet to start."""
        if self.fits(tools) and not more_to_come:
            return Offer([tool.definition for tool in tools.values()])
        budget = self._settings.budget_tokens
        own = [self.search_definition(tools), call_tool_definition()]
        if self.fits(tools, count_tokens(own)):
            return Offer([*own, *(tool.definition for tool in tools.values())])
        pinned = [tools[name] for name in self.pinned(tools)]
        ranking = await self.rank(tools, need, _CONSIDERED)
        room = budget - count_tokens([*own, *(tool.definition for tool in pinned)])
        others = [match for match in ranking if match.tool not in pinned]
        likely = tiers.likely(others, room, self._settings.max_likely)
        # What every conversation shares comes first, where a provider can cache it for all of them.
        block = Offer([*own, *(tool.definition for tool in [*pinned, *likely][:MAX_DEFINITIONS])])
        tail = tiers.signatures(tools, ranking, block.defined, budget - block.tokens)
        return Offer(block.block, tail.text, tail.described, sum(tool.tokens for tool in likely))

    async def later_turn(self, tools: Catalogue, need: Query, offered: Collection[str]) -> Offer:
        """Signatures of what is needed and not yet `offered`, which includes the bridge's own tools."""
        if CALL_TOOL in offered:
            ranking = await self.rank(tools, need, _CONSIDERED)
            return tiers.signatures(tools, ranking, offered, self._settings.budget_tokens)
        new = tools.narrow(lambda tool: tool.name not in offered)
        # The model cannot search, so it is told of every new tool. The best go first if not all fit.
        first = [] if self.fits(new) else await self.rank(new, need, _CONSIDERED)
        return self.announce([*(match.tool for match in first), *new.values()], offered)

    def announce(self, added: Sequence[Tool], offered: Collection[str]) -> Offer:
        """Signatures of tools that appeared in the middle of a turn."""
        return tiers.newcomers(added[:_MAX_ANNOUNCED], offered, self._settings.budget_tokens)

    async def search(self, tools: Catalogue, query: str, offered: Collection[str]) -> Offer:
        """The answer to `search_tools`."""
        needs = list(dict.fromkeys(filter(None, map(str.strip, query.splitlines()))))[:_MAX_NEEDS]
        rankings = [await self.rank(tools, Query([need]), SEARCH_HITS) for need in needs]
        return tiers.search_result(rankings, offered, max(self._settings.budget_tokens, _MIN_SEARCH_TOKENS))

    async def rank(self, tools: Catalogue, need: Query, limit: int, *, patient: bool = False) -> list[Match]:
        """The best `limit` tools. A `patient` caller waits for models that are still loading."""
        return await self._ranker.rank(tools, need, limit, patient=patient)

    def close(self) -> None:
        self._ranker.close()

    def pinned(self, tools: Catalogue) -> list[str]:
        return sorted(
            {name for pattern in self._settings.pinned for name in tools if fnmatchcase(name, pattern)}
        )
