"""Fits ranked tools into a token budget. The first tier gets function definitions, the second a line of text each."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from toolbridge.core.json import count_tokens
from toolbridge.core.tools import CALL_TOOL, Catalogue, Tool
from toolbridge.selection.ranking import NAMED_SCORE, Match
from toolbridge.selection.signatures import Detail, signature

# Below this, even the best match is chance: the turn is small talk.
_NOISE = 0.2
_FLOOR = 0.15
# A tool is likely, or plausible, when it has this share of the best score.
_LIKELY = 0.7
_PLAUSIBLE = 0.4
_MAX_PLAUSIBLE = 20
_MAX_DETAILED = 3
# Some steps follow from nothing that a user says or a server writes. When the best match is this sure,
# the rest of its server is listed too, if bare signatures of it all cost no more than this.
_SURE = 0.45
_SIBLING_TOKENS = 500

_FULL_HITS = 2

# What the presenter's words around a list cost.
_FRAME_TOKENS = 45


@dataclass(frozen=True)
class ListedTool:
    """A tool that the model is told of without a function definition."""

    tool: Tool
    detail: Detail = Detail.BRIEF
    gist: str = ""
    """Its description, without what the other tools of its server repeat."""

    @property
    def line(self) -> str:
        return signature(self.tool, self.detail, self.gist)

    @property
    def tokens(self) -> int:
        return count_tokens(self.line)


@dataclass(frozen=True)
class ToolSelection:
    """The tools that one step of a conversation adds."""

    defined: Sequence[Tool] = ()
    """These get function definitions. Only a conversation's first turn has any."""
    listed: Sequence[ListedTool] = ()
    known: Sequence[Tool] = ()
    """The hits of a search that the model has been told of before."""
    is_searchable: bool = False
    """The conversation has `search_tools` and `call_tool`, so no tool is out of its reach."""
    chosen_tokens: int = 0
    """The size of the definitions that depend on the request, and so are in no provider's cache."""

    @property
    def listed_names(self) -> tuple[str, ...]:
        return tuple(each.tool.name for each in self.listed)

    def tier(self, tool: Tool) -> str:
        """How the model gets a tool: `block`, `signature` or `search`."""
        return (
            "block" if tool in self.defined else "signature" if tool.name in self.listed_names else "search"
        )

    def tokens_of(self, tool: Tool) -> int:
        """What is spent on one tool."""
        return (
            tool.tokens
            if tool in self.defined
            else sum(each.tokens for each in self.listed if each.tool is tool)
        )


def plausible(ranking: Sequence[Match]) -> list[Match]:
    return _near_the_best(ranking, _PLAUSIBLE)[:_MAX_PLAUSIBLE]


def likely(ranking: Sequence[Match], room: int, most: int) -> list[Tool]:
    """The tools worth a definition. The block is paid for in every round, so it takes only part of `room`."""
    kept: list[Tool] = []
    spent = 0
    for place, match in enumerate(_likely_matches(ranking, most) if most else ()):
        cost = count_tokens([match.tool.definition])
        if spent + cost <= (room if match.score >= NAMED_SCORE or place == 0 else room // 4):
            kept.append(match.tool)
            spent += cost
    return kept


def signatures(
    tools: Catalogue, ranking: Sequence[Match], offered: Collection[str], room: int
) -> ToolSelection:
    """The plausible tools that are not yet `offered`, and their siblings."""
    best = _likely_matches(ranking, _MAX_DETAILED)
    wanted = [
        ListedTool(match.tool, Detail.LIKELY if match in best else Detail.BRIEF, match.gist)
        for match in plausible(ranking)
    ]
    if ranking and ranking[0].score >= _SURE:
        wanted += _siblings(tools, ranking[0].tool.server, {*offered, *(each.tool.name for each in wanted)})
    return _within(wanted, offered, room)


def newcomers(added: Iterable[Tool], offered: Collection[str], room: int) -> ToolSelection:
    """Tools that appeared after the block was fixed."""
    new = [tool for tool in dict.fromkeys(added) if tool.name not in offered]
    # With no way to search, this is all that the model will learn of them.
    in_full = CALL_TOOL not in offered and sum(tool.tokens for tool in new) <= room // 2
    return _within(
        [ListedTool(tool, Detail.FULL if in_full else Detail.BRIEF) for tool in new], offered, room
    )


def search_result(rankings: Sequence[Sequence[Match]], offered: Collection[str], room: int) -> ToolSelection:
    """The hits of each query: the best in full, the rest as signatures, and known ones by name alone."""
    hits = [(place, match) for ranking in rankings for place, match in enumerate(_hits(ranking))]
    hits.sort(key=lambda hit: hit[0])
    wanted: dict[Tool, ListedTool] = {}
    for _, match in hits:
        wanted.setdefault(match.tool, ListedTool(match.tool, Detail.BRIEF, match.gist))
    spare = room - _FRAME_TOKENS - sum(each.tokens for each in _within(wanted.values(), offered, room).listed)
    for tool in dict.fromkeys(
        m.tool for place, m in hits if place < _FULL_HITS and m.tool.name not in offered
    ):
        if (full := ListedTool(tool, Detail.FULL)).tokens <= spare:
            wanted[tool] = full
            spare -= full.tokens
    return replace(
        _within(wanted.values(), offered, room), known=[tool for tool in wanted if tool.name in offered]
    )


def _likely_matches(ranking: Sequence[Match], most: int) -> list[Match]:
    near = _near_the_best(ranking, _LIKELY)
    return [match for place, match in enumerate(near) if place < most or match.score >= NAMED_SCORE]


def _hits(ranking: Sequence[Match]) -> Sequence[Match]:
    return [match for match in ranking if match.score >= NAMED_SCORE] or ranking


def _near_the_best(ranking: Sequence[Match], share: float) -> list[Match]:
    best = next((match.score for match in ranking if match.score < NAMED_SCORE), 0.0)
    enough = max(share * best, _FLOOR) if best >= _NOISE else NAMED_SCORE
    return [match for match in ranking if match.score >= enough]


def _siblings(tools: Catalogue, server: str, known: Collection[str]) -> list[ListedTool]:
    siblings, room = [], _SIBLING_TOKENS
    for tool in tools.by_server[server]:
        if tool.name not in known:
            siblings.append(ListedTool(tool, Detail.BARE))
            if (room := room - siblings[-1].tokens) < 0:
                return []
    return siblings


def _within(wanted: Iterable[ListedTool], offered: Collection[str], room: int) -> ToolSelection:
    room -= _FRAME_TOKENS
    kept = []
    for each in wanted:
        if each.tool.name not in offered and (cost := each.tokens) <= room:
            kept.append(each)
            room -= cost
    return ToolSelection(listed=kept, is_searchable=CALL_TOOL in offered)
