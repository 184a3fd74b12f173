"""What one conversation has been offered. Once sent, none of it is reordered or reworded, which keeps the cache.

The "block" is the function definitions in a request's `tools`. The first turn fixes it. Tools that later turns need
are listed in text at the tail of the history instead.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json, count_tokens
from toolbridge.core.tokens import Saving
from toolbridge.core.tools import (
    CALL_TOOL,
    EMPTY_CATALOGUE,
    READ_RESULT,
    RUN_SCRIPT,
    SEARCH_TOOLS,
    Catalogue,
    Tool,
)
from toolbridge.dialects.base import ToolChoice
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS
from toolbridge.loop.query import opening_query, query_of, request_text
from toolbridge.loop.savings import SavingEstimator
from toolbridge.memory.block import Block
from toolbridge.memory.conversation import Conversation
from toolbridge.memory.records import Round
from toolbridge.profiles.providers import Profile
from toolbridge.selection import (
    Query,
    Selector,
    ToolSelection,
    present,
    return_types,
    signature,
    tails_in,
    tools_listed_in,
)
from toolbridge.selection.client_tools import not_for_scripts
from toolbridge.selection.tiers import instructions, introduced_by

log = logging.getLogger(__name__)

_ANY_PROVIDER = Profile()
# Every conversation that gets a whole catalogue opens in the same way, given whether it may run scripts.
_openings = WeakKeyDictionary[Catalogue, dict[bool, Block]]()


class ToolView(Protocol):
    """As much of a `Toolbox` as offering tools needs. `toolbridge eval` has one over a fixed catalogue."""

    @property
    def caller(self) -> Caller: ...

    @property
    def tools(self) -> Catalogue: ...

    @property
    def client_tools(self) -> frozenset[str]: ...

    @property
    def has_scripts(self) -> bool: ...

    def is_revoked(self, name: str) -> bool: ...

    async def wait_briefly(self) -> bool: ...


class _Sent(NamedTuple):
    """A block less what its caller may not be sent, kept for as long as their catalogue is `tools`."""

    tools: Catalogue
    definitions: Block
    of_servers: int
    """How many are not the bridge's own."""
    tokens: int
    """What they cost, apart from `read_result` and `run_script`, which are no part of selecting."""


class OfferedTools:
    """The block and the listed tools of one conversation. Only this class adds to them."""

    def __init__(
        self, view: ToolView, selector: Selector, profile: Profile = _ANY_PROVIDER, *, is_inline: bool = False
    ) -> None:
        """`is_inline` says that a tool which is listed in full will reach the model as a real definition."""
        self._is_inline = is_inline
        self._view = view
        self._selector = selector
        self._profile = profile
        self.block = Block()
        """Every definition that the conversation has been given, revoked ones included."""
        self._sent: _Sent | None = None
        self._names: set[str] = set()
        self._detailed: set[str] = set()
        """Those that were listed with their arguments' formats."""
        self._tools = view.tools
        self._savings = SavingEstimator(profile)
        self.added = ToolSelection()
        """What this turn adds."""
        self.tail = ""
        """The text of that, which goes after the user's message."""

    @property
    def names(self) -> Collection[str]:
        """Every tool that the model has been told of, in any way."""
        return self._names

    @property
    def _defined(self) -> Mapping[str, Json]:
        return self.block.by_name

    async def open(self, query: Query) -> None:
        """Choose the block and the signatures of a conversation's first turn."""
        more_to_come = await self._view.wait_briefly()
        self._tools = tools = self._view.tools
        if self._selector.fits(tools) and not more_to_come:
            self._extend(self._whole_block(tools))
            self._add(self._selector.without_request(tools))
            return
        way_to_the_rest = [*self._search_and_call(), *self._script_tool()]
        self._extend(way_to_the_rest)
        reserved = count_tokens(way_to_the_rest)
        self._add(await self._selector.first_turn(tools, query, reserved, self._profile.max_likely))

    def _whole_block(self, tools: Catalogue) -> Block:
        openings, has_scripts = _openings.setdefault(tools, {}), self._view.has_scripts
        if tools and has_scripts not in openings:
            # The block may not change later, when a result turns out to be too long.
            built_in = [BUILTIN_TOOLS[READ_RESULT].definition(), *self._script_tool(tools.values())]
            openings[has_scripts] = Block([*(tool.definition for tool in tools.values()), *built_in])
        return openings.get(has_scripts, Block())

    async def add_turn(self, query: Query) -> None:
        """List what a later turn needs and the model does not know yet."""
        self._tools = tools = self._view.tools
        if self._names.issuperset(tools):
            self._add(ToolSelection())
        else:
            self._add(
                await self._selector.later_turn(tools, query, self._names, {*self._detailed, *self._defined})
            )

    async def select(self, conversation: Conversation, narrowing: str | None) -> None:
        """Take over what `conversation` has been offered, and add what its latest turn needs."""
        history = conversation.history
        self._savings.note_history(history)
        self._names |= conversation.recalled.described
        self._detailed |= conversation.recalled.detailed
        self._extend(conversation.block or ())
        if self._defined:
            unsaid = {}
            if (
                narrowing != conversation.recalled.latest.narrowing
                or self._has_lost_a_tool()
                or self._hides_client_tools()
            ):
                unsaid = self._reach_new_tools()
            if request_text(history.current.own_texts) and not self._names.issuperset(self._view.tools):
                await self.add_turn(self._query(conversation))
            self._add_instructions(unsaid)
        elif opening := opening_query(history):
            await self._join_late(conversation, opening)
        else:
            await self.open(self._query(conversation))
            if self.added.chosen_tokens:
                self._savings.note_new_block(self.added.chosen_tokens, history)
        self._tools = self._view.tools

    def admit(self, choice: ToolChoice) -> None:
        """Put in the block the tools that `tool_choice` names, which a provider would otherwise refuse."""
        tools, client_tools = self._view.tools, self._view.client_tools
        self._add_instructions(self._define([tools[name] for name in choice.names if name in tools]))
        if not choice.names and choice.mode != "required":
            return
        known = {*self.sendable().by_name, *client_tools}
        if unknown := [name for name in choice.names if name not in known]:
            raise RequestError("tool_choice", f"names {unknown[0][:200]!r}, which is not an available tool")
        if not known:
            raise RequestError("tool_choice", "requires a tool, and none is available")

    def sendable(self) -> Block:
        """The block, less what has been revoked and what the client defines itself."""
        return self._standing().definitions

    async def keep_within(
        self, profile: Profile, theirs: int, choice: ToolChoice, conversation: Conversation
    ) -> None:
        """Keep to a provider's cap on tools, of which the client uses `theirs`.

        Definitions that do not fit are left to signatures and search.
        """
        cap = profile.max_tools
        block = self.sendable().by_name if theirs + len(self.block) > cap else {}
        if not block or theirs + len(block) <= cap:
            return
        kept = {**Block(self._search_and_call()).by_name}
        kept |= {name: each for name, each in block.items() if name in (*kept, *choice.names)}
        others = [each for name, each in block.items() if name not in kept]
        room = max(cap - theirs - len(kept), 0)
        # A cap that is only assumed gives way, since the upstream may well take what the client sends.
        if profile.max_tools_is_firm and theirs + len(kept) > cap:
            by_need = sorted(kept, key=lambda name: (name not in choice.names, name != CALL_TOOL))
            kept = {name: kept[name] for name in by_need[: max(cap - theirs, 0)]}
        self._names.difference_update(self._defined)
        self.block, self._sent = Block(), None
        self._extend([*kept.values(), *others[:room]])
        if CALL_TOOL not in kept:
            log.warning(
                "the client's %d tools leave no room for the bridge's: the upstream takes %d", theirs, cap
            )
            self._add(ToolSelection())
        elif not self.added.listed:
            unsaid = self.added.instructions
            await self.add_turn(self._query(conversation))
            self._add_instructions(unsaid)

    def add_news(self, result: Result) -> Result:
        """`result`, followed by word of the tools that have appeared since the last call of this."""
        before, self._tools = self._tools, self._view.tools
        if self._tools is before:
            return result
        unsaid = self._reach_new_tools() if self._has_lost_a_tool() else {}
        added = [tool for tool in self._tools.values() if tool.name not in before]
        news = self._selector.announce(self._tools, added, self._names)
        news = replace(news, instructions={**unsaid, **news.instructions})
        if not news.listed and not unsaid:
            return result
        text, described = f"{result.text}\n\n{present(news)}", (*result.described, *news.listed_names)
        return replace(result, text=text, described=described)

    def note_results(self, results: Iterable[Result]) -> None:
        """Count as offered the tools that these results, such as a search's, describe."""
        for result in results:
            self._names.update(result.described)

    def note_successes(self, conversation: Conversation, names: Collection[str]) -> None:
        """Have the ranking learn that the conversation's latest request was served by these tools."""
        if names and CALL_TOOL in self._defined:
            self._selector.learn(self._view.tools, self._query(conversation), names)

    def summary(self) -> str:
        """For the `X-Toolbridge-Selection` header, which goes out before any round but the first is known."""
        return (
            f"tools={len(self._tools)}, definitions={self._standing().of_servers}, "
            f"signatures={len(self._described())}, tokens={self.tokens()}, saved={self.saving().saved}"
        )

    def saving(self, rounds: Sequence[Round] = (), history: Callable[[], list[Json]] = list) -> Saving:
        """For a turn of these rounds, or else for its first request."""
        offered = self._standing().tokens
        offered += sum(count_tokens(signature(self._tools[name])) for name in self._described())
        return self._savings.estimate(offered, self._tools.tokens, self.tail, rounds, history)

    def tokens(self) -> int:
        """What the block and this turn's signatures cost."""
        return self.sendable().tokens + (count_tokens(self.tail) if self.tail else 0)

    async def _join_late(self, conversation: Conversation, opening: Query) -> None:
        """With no record, the first turn still picks the block, which then stays the same from turn to turn."""
        await self.open(opening)
        servers = {tool.server for tool in self.added.defined}
        unsaid = {server: text for server, text in self.added.instructions.items() if server in servers}
        # Earlier tails were never sent, unless a program with a loop of its own has kept them in the history.
        tails = [
            tail
            for each in conversation.history.earlier
            for said in each.asked
            if "<" in said.text
            for tail in tails_in(said.text)
        ]
        kept = {name for tail in tails for name in tools_listed_in(tail)}
        self._names = {*conversation.recalled.described, *self._defined, *kept}
        self._detailed = {*conversation.recalled.detailed, *kept}
        if self._names.issuperset(self._view.tools):
            self._add(ToolSelection())
        else:
            await self.add_turn(self._query(conversation))
        if not tails:
            self._add_instructions(unsaid)

    def _standing(self) -> _Sent:
        view, tools = self._view, self._view.tools
        if self._sent and self._sent.tools is tools:
            return self._sent
        standing, of_servers, tokens = {}, 0, 0
        for name, definition in self._defined.items():
            if tool := tools.get(name):
                of_servers += 1
                tokens += tool.tokens
            elif name in view.client_tools or (name not in BUILTIN_TOOLS and view.is_revoked(name)):
                continue
            elif name not in (READ_RESULT, RUN_SCRIPT):
                tokens += count_tokens(definition)
            standing[name] = definition
        if standing.keys() <= {READ_RESULT, RUN_SCRIPT}:
            standing = {}
        definitions = self.block if len(standing) == len(self.block) else Block(standing.values())
        self._sent = _Sent(tools, definitions, of_servers, tokens)
        return self._sent

    def _described(self) -> set[str]:
        """The tools that the conversation knows from text alone."""
        return {name for name in self._names.difference(self._defined) if name in self._tools}

    def _has_lost_a_tool(self) -> bool:
        return len(self.sendable()) < len(self._defined)

    def _hides_client_tools(self) -> bool:
        """Whether the client's tools have come to be selected, and the block has no way to them yet."""
        return CALL_TOOL not in self._defined and not self._view.client_tools.isdisjoint(self._view.tools)

    def _reach_new_tools(self) -> dict[str, str]:
        """A block that was the whole catalogue is changing anyway, so it can catch up with it at no cost.

        Gives the instructions that the model must be told with the new definitions.
        """
        tools = self._view.tools
        if CALL_TOOL in self._names:
            return {}
        if self._selector.fits(tools):
            return self._define(tools.values())
        self._extend(self._search_and_call())
        return {}

    def _define(self, tools: Collection[Tool]) -> dict[str, str]:
        """Put `tools` in the block, and give the instructions of the servers whose first tools they are."""
        if not tools:
            return {}
        introduced = introduced_by(self._names, self._view.tools)
        self._extend([tool.definition for tool in tools])
        return instructions(tool for tool in tools if tool.server not in introduced)

    def _add_instructions(self, unsaid: Mapping[str, str]) -> None:
        if unsaid:
            self.added = replace(self.added, instructions={**unsaid, **self.added.instructions})
            self.tail = present(self.added)

    def _extend(self, definitions: Sequence[Json]) -> None:
        if definitions:
            self.block = self.block.extended(definitions)
            self._names.update(self._defined)
            self._sent = None

    def _add(self, selection: ToolSelection) -> None:
        self._extend([tool.definition for tool in selection.defined if tool.name not in self.block.by_name])
        if self._is_inline and selection.listed:
            selection = self._selector.with_definitions(selection, self._standing().tokens)
        self.added, self.tail = selection, present(selection)
        self._names.update(selection.listed_names)
        self._detailed.update(selection.detailed_names)

    def _search_and_call(self) -> list[Json]:
        servers = self._selector.server_summary(self._view.tools)
        return [BUILTIN_TOOLS[SEARCH_TOOLS].definition(servers), BUILTIN_TOOLS[CALL_TOOL].definition()]

    def _script_tool(self, defined: Iterable[Tool] = ()) -> list[Json]:
        if not self._view.has_scripts:
            return []
        names = self._view.client_tools
        theirs = self._view.tools.narrow(lambda tool: tool.name in names) if names else EMPTY_CATALOGUE
        notes = (return_types(defined), not_for_scripts(theirs))
        return [BUILTIN_TOOLS[RUN_SCRIPT].definition(" ".join(filter(None, notes)))]

    def _query(self, conversation: Conversation) -> Query:
        return query_of(conversation, self._view.tools, self._view.caller)
