"""The selection rules: which tools get a definition, which a signature, and which are a search away."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from toolbridge.config.model import SelectionSettings
from toolbridge.core.json import count_tokens
from toolbridge.core.patterns import matcher
from toolbridge.core.tools import CALL_TOOL, Catalogue, Tool
from toolbridge.selection import tiers
from toolbridge.selection.client_tools import ClientCatalogues
from toolbridge.selection.learning import Learner
from toolbridge.selection.presenter import summarise_servers
from toolbridge.selection.ranking import Match, Query, Ranker
from toolbridge.selection.tiers import ToolSelection
from toolbridge.store import Store

# Providers refuse more than 128 functions, and the client may bring some of its own.
MAX_DEFINITIONS = 100

SEARCH_HITS = 5
_CONSIDERED = 30
_MAX_QUERIES = 12
_MAX_ANNOUNCED = 400
_MAX_SUMMARY_TOKENS = 1000
# A search is the last way to a tool, so a tiny budget must not empty its answer.
_MIN_SEARCH_TOKENS = 2000


class Selector:
    """Decides which tools a model is given. Every method takes the caller's tools, and offers no others."""

    def __init__(self, settings: SelectionSettings, store: Store | None = None) -> None:
        """Without a `store`, it does not learn."""
        self._settings = settings
        self._ranker = Ranker(settings.model or None, settings.multilingual_model or None)
        self._learner = (
            Learner(store, settings.model) if store and settings.learn and settings.model else None
        )
        self._summaries: WeakKeyDictionary[Catalogue, str] = WeakKeyDictionary()
        self.client_catalogues = ClientCatalogues(settings.client_tools)

    def prepare(self, catalogue: Catalogue) -> None:
        """Index a new catalogue in the background. One that is sent whole is indexed only if it is searched."""
        if not self.fits(catalogue):
            self._ranker.prepare(catalogue)

    @property
    def ready(self) -> bool:
        """Whether the model has loaded or been given up on, and the prepared catalogue is indexed."""
        return self._ranker.ready

    @property
    def activity(self) -> str | None:
        """The slow work that is under way, in words for a user who waits."""
        return self._ranker.activity

    async def wait_ready(self) -> None:
        await self._ranker.wait_ready()

    def fits(self, tools: Catalogue, reserved: int = 0) -> bool:
        """Whether `tools` can be sent whole."""
        return len(tools) <= MAX_DEFINITIONS and tools.tokens + reserved <= self._settings.budget_tokens

    def server_summary(self, tools: Catalogue) -> str:
        """For `search_tools`' description. The same tools give the same bytes, so conversations share a cache."""
        if tools not in self._summaries:
            room = min(self._settings.budget_tokens // 16, _MAX_SUMMARY_TOKENS)
            self._summaries[tools] = summarise_servers(tools, room)
        return self._summaries[tools]

    def without_request(self, tools: Catalogue) -> ToolSelection:
        """What is given whatever is asked: every tool if they fit, and otherwise the pinned ones."""
        given = [*tools.values()] if self.fits(tools) else [tools[name] for name in self.pinned(tools)]
        return ToolSelection(given, instructions=tiers.instructions(given))

    async def first_turn(
        self, tools: Catalogue, query: Query, reserved: int, max_likely: int
    ) -> ToolSelection:
        """What opens a conversation that can search.

        `reserved` is what the built-in tools for that cost. The settings override the provider's `max_likely`.
        """
        if self._settings.max_likely is not None:
            max_likely = self._settings.max_likely
        if self.fits(tools, reserved):
            return replace(self.without_request(tools), is_searchable=True)
        room = self._settings.budget_tokens - reserved
        pinned = [tools[name] for name in self.pinned(tools)]
        ranking = await self.rank(tools, query, _CONSIDERED)
        # Where no record is kept, each turn works the block out again, so it must not depend on what is learned.
        steady = await self.rank(tools, replace(query, caller=None), _CONSIDERED) if max_likely else []
        others = [match for match in steady if match.tool not in pinned]
        likely = tiers.likely(others, room - _cost(pinned), max_likely)
        # What every conversation shares comes first, where a provider can cache it for all of them.
        defined = [*pinned, *likely][:MAX_DEFINITIONS]
        said = tiers.instructions(defined)
        room -= _cost(defined) + sum(map(count_tokens, said.values()))
        listed = tiers.signatures(
            tools, ranking, query.latest, {CALL_TOOL, *(tool.name for tool in defined)}, room
        )
        return replace(
            listed,
            defined=defined,
            instructions={**said, **listed.instructions},
            chosen_tokens=sum(tool.tokens for tool in likely),
        )

    async def later_turn(
        self, tools: Catalogue, query: Query, offered: Collection[str], detailed: Collection[str] = ()
    ) -> ToolSelection:
        """Signatures of what is needed and not yet `offered`, which includes the bridge's own tools.

        `detailed` are those of the offered ones whose arguments' formats the model has been told.
        """
        if CALL_TOOL in offered:
            ranking = await self.rank(tools, query, _CONSIDERED)
            in_brief = set(offered).difference(detailed, query.used)
            return tiers.signatures(
                tools, ranking, query.latest, offered, self._settings.budget_tokens, in_brief
            )
        new = tools.narrow(lambda tool: tool.name not in offered)
        # The model cannot search, so it is told of every new tool. The best go first if not all fit.
        first = [] if self.fits(new) else await self.rank(new, query, _CONSIDERED)
        return self.announce(tools, [*(match.tool for match in first), *new.values()], offered)

    def with_definitions(self, selection: ToolSelection, reserved: int) -> ToolSelection:
        """For a provider that takes definitions in mid-conversation. `reserved` is spent on the block."""
        return tiers.with_definitions(selection, self._settings.budget_tokens - reserved)

    def announce(self, tools: Catalogue, added: Sequence[Tool], offered: Collection[str]) -> ToolSelection:
        """Signatures of tools that appeared in the middle of a turn."""
        return tiers.newcomers(tools, added[:_MAX_ANNOUNCED], offered, self._settings.budget_tokens)

    async def search(
        self, tools: Catalogue, query: Query, offered: Collection[str], server: str | None = None
    ) -> ToolSelection:
        """The answer to `search_tools`. With a `server` it has only that one's tools: all of them, with no query."""
        room = max(self._settings.budget_tokens, _MIN_SEARCH_TOKENS)
        lines = list(dict.fromkeys(filter(None, map(str.strip, query.latest.splitlines()))))[:_MAX_QUERIES]
        within = tools if server is None else tools.narrow(lambda tool: tool.server == server)
        rankings = {
            line: await self.rank(within, replace(query, texts=[line]), SEARCH_HITS) for line in lines
        }
        if server is not None and not any(rankings.values()):
            return tiers.listing(tools, [*within.values()], offered, room)
        return tiers.search_result(tools, rankings, offered, room)

    async def rank(self, tools: Catalogue, query: Query, limit: int, *, patient: bool = False) -> list[Match]:
        """The best `limit` tools. A `patient` caller waits for models that are still loading."""
        learner = self._learner_for(tools)
        learned = await learner.recall(query.caller) if learner and query.caller else None
        return await self._ranker.rank(tools, query, limit, learned, patient=patient)

    def learn(self, tools: Catalogue, query: Query, called: Collection[str]) -> None:
        """Have the ranking learn, in the background, that these tools were `called` with success for `query`."""
        if (learner := self._learner_for(tools)) and query.caller:
            learner.note(
                query.caller,
                [name for name in called if name in tools],
                partial(self._ranker.vector, tools, query),
            )

    async def finish_learning(self) -> None:
        if self._learner:
            await self._learner.finish()

    def _learner_for(self, tools: Catalogue) -> Learner | None:
        return None if self.fits(tools.whole) else self._learner

    def close(self) -> None:
        self._ranker.close()

    def pinned(self, tools: Catalogue) -> list[str]:
        return [*filter(matcher(self._settings.pinned), tools)] if self._settings.pinned else []


def _cost(tools: Sequence[Tool]) -> int:
    return count_tokens([tool.definition for tool in tools])
