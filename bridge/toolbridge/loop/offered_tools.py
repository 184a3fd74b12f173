"""Keeps a request within the number of tools that its provider takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from toolbridge.core.calls import Result
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json, count_tokens
from toolbridge.core.tokens import CACHE_READ, CACHE_WRITE
from toolbridge.core.tools import CALL_TOOL, OWN_TOOLS, READ_RESULT, SEARCH_TOOLS, Catalogue
from toolbridge.dialects.base import Request, ToolChoice
from toolbridge.execution.toolbox import Toolbox
from toolbridge.loop.needs import opening_need, request_text
from toolbridge.memory.conversation import Conversation
from toolbridge.memory.records import Round
from toolbridge.selection import Offer, Saving, call_tool_definition, signature


def name_in(definition: Json) -> str:
    return str(definition["function"]["name"])


class _Sent(NamedTuple):
    """The part of a block that stands while the caller has `tools`. Each request asks for it several times."""

    tools: Catalogue
    definitions: list[Json]
    of_servers: int
    """How many are not the bridge's own."""
    tokens: int
    """What they cost, apart from `read_result`, which sending everything would need too."""


class OfferedTools:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._defined: dict[str, Json] = {}
        self._sent: _Sent | None = None
        self.offered: set[str] = set()
        self.added = Offer()
        """What this turn puts after the user's message."""
        self._tools = toolbox.tools
        self._history: Callable[[], list[Json]] = list
        self._uncached = 0
        """Tokens that a provider would have cached, but for a block that is new in this turn."""

    @property
    def block(self) -> list[Json]:
        """Every definition that the conversation has been given, revoked ones included."""
        return [*self._defined.values()]

    async def select(self, conversation: Conversation) -> None:
        """Take over what `conversation` has been offered, and add what its latest turn needs."""
        toolbox, history = self._toolbox, conversation.history
        self._history = conversation.transcript.items
        self.offered |= conversation.described
        self._extend(conversation.block or ())
        is_new_turn = bool(request_text(history.current.own_texts))
        if self._defined:
            if toolbox.caller.options.tools != conversation.latest.narrowing or self._has_lost_a_tool():
                self._reach_new_tools()
        elif opening := opening_need(history):
            # With no record, the first turn still picks the block, which then stays the same from turn to turn.
            self._extend((await toolbox.first_offer(opening)).block)
            is_new_turn = True
        else:
            self.added = await toolbox.first_offer(conversation.need(toolbox.tools))
            self._extend(self.added.block)
            if self.added.chosen_tokens:
                system = [said.text for said in history.current.asked if said.role == "system"]
                self._uncached = self.added.chosen_tokens + sum(map(count_tokens, system))
            is_new_turn = False
        self._tools = tools = toolbox.tools
        if is_new_turn and not self.offered.issuperset(tools):
            self.added = await toolbox.selector.later_turn(tools, conversation.need(tools), self.offered)
        self.offered.update(self.added.described)

    def admit(self, choice: ToolChoice) -> None:
        """Put in the block the tools that `tool_choice` names, which a provider would otherwise refuse."""
        tools, client_tools = self._toolbox.tools, self._toolbox.client_tools
        self._extend([tools[name].definition for name in choice.names if name in tools])
        if not choice.names and choice.mode != "required":
            return
        known = {*map(name_in, self.sendable()), *client_tools}
        if unknown := [name for name in choice.names if name not in known]:
            raise RequestError("tool_choice", f"names {unknown[0][:200]!r}, which is not an available tool")
        if not known:
            raise RequestError("tool_choice", "requires a tool, and none is available")

    def sendable(self) -> list[Json]:
        """The block, less what has been revoked and what the client defines itself."""
        return self._standing().definitions

    def replace_block(self, definitions: Sequence[Json]) -> None:
        """For a provider that would refuse the block as it is."""
        self.offered.difference_update(self._defined)
        self._defined.clear()
        self._extend(definitions)

    def with_news(self, result: Result) -> Result:
        """`result`, followed by word of any tools that have appeared during the turn."""
        before, self._tools = self._tools, self._toolbox.tools
        if self._tools is before:
            return result
        if self._has_lost_a_tool():
            self._reach_new_tools()
        added = [tool for tool in self._tools.values() if tool.name not in before]
        news = self._toolbox.selector.announce(added, self.offered)
        if not news.text:
            return result
        return replace(
            result, text=f"{result.text}\n\n{news.text}", described=(*result.described, *news.described)
        )

    def summary(self) -> str:
        """For the `X-Toolbridge-Selection` header, which goes out before any round but the first is known."""
        return (
            f"tools={len(self._tools)}, definitions={self._standing().of_servers}, "
            f"signatures={len(self._described())}, tokens={self.tokens()}, saved={self.saving().saved}"
        )

    def saving(self, rounds: Sequence[Round] = ()) -> Saving:
        """For a turn of these rounds, or else for its first request."""
        offered = self._standing().tokens
        offered += sum(count_tokens(signature(self._tools[name])) for name in self._described())
        requests = len(rounds) or 1
        searches = sum({call.name for call in each.calls} == {SEARCH_TOOLS} for each in rounds)
        # A model that has every tool makes no search, and each one reads the whole history again.
        reread = searches and searches * sum(map(count_tokens, self._history()))
        found = (result.text for each in rounds for result in each.results.values() if result.described)
        uncached = self._uncached + sum(count_tokens(text) for text in (self.added.text, *found) if text)
        return Saving(
            billed=round(CACHE_READ * (requests * offered + reread) + (CACHE_WRITE - CACHE_READ) * uncached),
            everything=round(CACHE_READ * max(requests - searches, 1) * self._tools.tokens),
        )

    def tokens(self) -> int:
        """What the block and this turn's signatures cost."""
        return Offer(self.sendable(), self.added.text).tokens

    def _standing(self) -> _Sent:
        toolbox, tools = self._toolbox, self._toolbox.tools
        if self._sent and self._sent.tools is tools:
            return self._sent
        standing, of_servers, tokens = {}, 0, 0
        for name, definition in self._defined.items():
            if name in tools:
                of_servers += 1
                tokens += tools[name].tokens
            elif name in toolbox.client_tools or (name not in OWN_TOOLS and toolbox.is_revoked(name)):
                continue
            elif name != READ_RESULT:
                tokens += count_tokens(definition)
            standing[name] = definition
        definitions = [] if standing.keys() == {READ_RESULT} else [*standing.values()]
        self._sent = _Sent(tools, definitions, of_servers, tokens)
        return self._sent

    def _described(self) -> set[str]:
        """The tools that the conversation knows from text alone."""
        return {name for name in self.offered.difference(self._defined) if name in self._tools}

    def _has_lost_a_tool(self) -> bool:
        return len(self.sendable()) < len(self._defined)

    def _reach_new_tools(self) -> None:
        """A block that was the whole catalogue is changing anyway, so it can catch up with it at no cost."""
        tools = self._toolbox.tools
        if CALL_TOOL in self.offered:
            return
        if self._toolbox.selector.fits(tools):
            self._extend([tool.definition for tool in tools.values()])
        else:
            self._extend([self._toolbox.selector.search_definition(tools), call_tool_definition()])

    def _extend(self, definitions: Sequence[Json]) -> None:
        if definitions:
            for definition in definitions:
                self._defined.setdefault(name_in(definition), definition)
            self.offered.update(self._defined)
            self._sent = None


async def keep_within(
    cap: int, request: Request, offers: OfferedTools, toolbox: Toolbox, conversation: Conversation
) -> None:
    """Definitions that do not fit leave the block, and are reached through signatures and search."""
    theirs = len(toolbox.client_tools)
    block = offers.sendable() if theirs + len(offers.block) > cap else []
    if not block or theirs + len(block) <= cap:
        return
    tools = toolbox.tools
    kept = {SEARCH_TOOLS: toolbox.selector.search_definition(tools), CALL_TOOL: call_tool_definition()}
    kept |= {name_in(each): each for each in block if name_in(each) in (*kept, *request.choice.names)}
    if theirs + len(kept) > cap:
        raise RequestError(
            "tools",
            f"holds {theirs} tools and the bridge needs {len(kept)} more, but the upstream takes {cap}. Send fewer, "
            "raise max_tools in the upstream's profile, or send X-Toolbridge-Tools: none",
        )
    others = [each for each in block if name_in(each) not in kept]
    room = cap - theirs - len(kept)
    offers.replace_block([*kept.values(), *others[:room]])
    if not offers.added.text:
        offers.added = await toolbox.selector.later_turn(tools, conversation.need(tools), offers.offered)
        offers.offered.update(offers.added.described)
