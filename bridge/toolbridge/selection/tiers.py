"""Fits ranked tools into a token budget. The first tier gets function definitions, the second a line of text each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from toolbridge.core.json import BYTES_PER_TOKEN, count_tokens
from toolbridge.core.tools import CALL_TOOL, Catalogue, Tool
from toolbridge.selection.prose import shorten
from toolbridge.selection.ranking import NAMED_SCORE, Match
from toolbridge.selection.ranking.words import words
from toolbridge.selection.signatures import Detail, has_formats, signature

# Below this, even the best match is chance: the turn is small talk.
_NOISE = 0.2
_FLOOR = 0.15
# A tool is likely, or plausible, when it has this share of the best score.
_LIKELY = 0.7
_PLAUSIBLE = 0.4
_MAX_PLAUSIBLE = 20
# The same two for a ranking that is wholly sure. Sureness grows from none to whole between the two scores of
# the best match, and between the two lengths of the request, in words.
_PLAUSIBLE_WHEN_SURE = 0.6
_MAX_WHEN_SURE = 8
_SURE_SCORES = (0.5, 0.8)
_SURE_LENGTHS = (25, 10)
# The first places include those of implied steps, whose scores are low by nature.
_NEVER_CUT = 6
# Of the listed tools, so many are told in detail, and so many with any description.
_MAX_DETAILED = 3
_MAX_DESCRIBED = 6
# Some steps follow from nothing that a user says or a server writes. When the best match has this score,
# the rest of its server is listed too, if bare signatures of it all cost no more than this.
# A request that is short and clear has no such steps.
_SIBLING_SCORE = 0.45
_SIBLING_TOKENS = 500
_TOO_SURE_FOR_SIBLINGS = 0.5

# A definition costs more than a signature. The best match may always cost this much more, and any
# likely one as long as the turn stays within its aim.
_BEST_DEFINITION_TOKENS = 70
_TURN_TOKENS = 520

_FULL_HITS = 2
# A search whose best hit is below this has probably not found what it was after.
_FITS_WELL = 0.4

_MAX_INSTRUCTIONS = 2000

# What the presenter's words around a list cost.
_FRAME_TOKENS = 45
_HEADING_TOKENS = 12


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
    unmet: Sequence[str] = ()
    """The queries of a search that no tool fits well."""
    left_out: Sequence[Tool] = ()
    """The hits of a search that there was no room for."""
    instructions: Mapping[str, str] = field(default_factory=dict)
    """By server, for those whose first tools these are."""
    is_searchable: bool = False
    """The conversation has `search_tools` and `call_tool`, so no tool is out of its reach."""
    chosen_tokens: int = 0
    """The size of the definitions that depend on the request, and so are in no provider's cache."""

    @property
    def listed_names(self) -> tuple[str, ...]:
        return tuple(each.tool.name for each in self.listed)

    @property
    def text_tokens(self) -> int:
        """About what the text of the listed tools and the instructions costs."""
        return _FRAME_TOKENS + sum(each.tokens for each in self.listed) + _tokens_said(self.instructions)

    @property
    def detailed_names(self) -> tuple[str, ...]:
        return tuple(each.tool.name for each in self.listed if each.detail in (Detail.LIKELY, Detail.FULL))

    def without_instructions_of(self, servers: Collection[str]) -> "ToolSelection":
        kept = {server: text for server, text in self.instructions.items() if server not in servers}
        return replace(self, instructions=kept)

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
    tools: Catalogue,
    ranking: Sequence[Match],
    request: str,
    offered: Collection[str],
    room: int,
    in_brief: Collection[str] = (),
) -> ToolSelection:
    """The plausible tools that are not yet `offered`, and their siblings.

    A best match that the model knows only `in_brief` is listed again, if that left out its arguments' formats.
    """
    best, wanted = _likely_matches(ranking, _MAX_DETAILED), []
    sureness = _sureness(ranking, request)
    for place, match in enumerate(_plausible(ranking, sureness)):
        plain = Detail.BRIEF if place < _MAX_DESCRIBED else Detail.BARE
        wanted.append(ListedTool(match.tool, Detail.LIKELY if match in best else plain, match.gist))
    if ranking and ranking[0].score >= _SIBLING_SCORE and sureness < _TOO_SURE_FOR_SIBLINGS:
        wanted += _siblings(tools, ranking[0].tool.server, {*offered, *(each.tool.name for each in wanted)})
    again = [match.tool for match in best[:1] if match.tool.name in in_brief and has_formats(match.tool)]
    return _within(tools, wanted, offered, room, again)


def with_definitions(selection: ToolSelection, room: int) -> ToolSelection:
    """`selection` with its likely matches in full, the best first, as far as that is cheap."""
    spent, listed = selection.text_tokens, [*selection.listed]
    limit = max(spent + _BEST_DEFINITION_TOKENS, _TURN_TOKENS)
    for place, each in enumerate(listed):
        full = replace(each, detail=Detail.FULL)
        spent += full.tokens - each.tokens
        # A model favours a tool that it can call by name, so none is defined while a better match is not.
        if each.detail is not Detail.LIKELY or spent > min(limit, room):
            break
        listed[place], limit = full, _TURN_TOKENS
    return replace(selection, listed=listed)


def newcomers(tools: Catalogue, added: Iterable[Tool], offered: Collection[str], room: int) -> ToolSelection:
    """Tools that appeared after the block was fixed."""
    new = [tool for tool in dict.fromkeys(added) if tool.name not in offered]
    # With no way to search, this is all that the model will learn of them.
    in_full = CALL_TOOL not in offered and sum(tool.tokens for tool in new) <= room // 2
    return _within(
        tools, [ListedTool(tool, Detail.FULL if in_full else Detail.BRIEF) for tool in new], offered, room
    )


def search_result(
    tools: Catalogue, rankings: Mapping[str, Sequence[Match]], offered: Collection[str], room: int
) -> ToolSelection:
    """The hits of each query: the best in full, the rest as signatures, and known ones by name alone."""
    unmet = [query for query, ranking in rankings.items() if not ranking or ranking[0].score < _FITS_WELL]
    hits = [
        (place, match, place < _FULL_HITS and query not in unmet)
        for query, ranking in rankings.items()
        for place, match in enumerate(_hits(ranking))
    ]
    hits.sort(key=lambda hit: hit[0])
    wanted: dict[Tool, ListedTool] = {}
    for _, match, _ in hits:
        wanted.setdefault(match.tool, ListedTool(match.tool, Detail.BRIEF, match.gist))
    spare = room - _within(tools, wanted.values(), offered, room).text_tokens
    for tool in dict.fromkeys(m.tool for _, m, is_best in hits if is_best and m.tool.name not in offered):
        for better in (replace(wanted[tool], detail=detail) for detail in (Detail.FULL, Detail.LIKELY)):
            if better.tokens <= spare:
                wanted[tool] = better
                spare -= better.tokens
                break
    return replace(_answer(tools, [*wanted.values()], offered, room), unmet=unmet)


def listing(tools: Catalogue, wanted: Sequence[Tool], offered: Collection[str], room: int) -> ToolSelection:
    """A server's tools. Some room is kept for the names of those that do not fit."""
    return _answer(tools, [*map(ListedTool, wanted)], offered, room * 3 // 4)


def _answer(
    tools: Catalogue, wanted: Sequence[ListedTool], offered: Collection[str], room: int
) -> ToolSelection:
    """Accounts for each of `wanted`: as listed, as known already, or as left out."""
    fitting = _within(tools, wanted, offered, room)
    told = {*offered, *fitting.listed_names}
    return replace(
        fitting,
        known=[each.tool for each in wanted if each.tool.name in offered],
        left_out=[each.tool for each in wanted if each.tool.name not in told],
    )


def instructions(tools: Iterable[Tool]) -> dict[str, str]:
    """What the servers of these tools say of how to use them, cut short, by server."""
    said = {tool.server: tool.instructions for tool in tools if tool.instructions.strip()}
    return {server: shorten(text, _MAX_INSTRUCTIONS) for server, text in said.items()}


def introduced_by(offered: Iterable[str], tools: Catalogue) -> set[str]:
    """The servers whose instructions came with the `offered` tools. A client may have a server of the same name."""
    return {tool.server for name in offered if (tool := tools.get(name)) and tool.instructions}


def _sureness(ranking: Sequence[Match], request: str) -> float:
    """From 0 to 1. A long request is likely to have further steps, however well its best match fits."""
    length = len(words(request[:1000]))
    return _between(_best_score(ranking), *_SURE_SCORES) * _between(length, *_SURE_LENGTHS)


def _plausible(ranking: Sequence[Match], sureness: float) -> list[Match]:
    """The tools worth a signature. The surer the ranking, the fewer they are."""
    share = _PLAUSIBLE + sureness * (_PLAUSIBLE_WHEN_SURE - _PLAUSIBLE)
    most = _MAX_PLAUSIBLE + sureness * (_MAX_WHEN_SURE - _MAX_PLAUSIBLE)
    count = min(len(_near_the_best(ranking, share)), round(most))
    return _near_the_best(ranking, _PLAUSIBLE)[: max(count, _NEVER_CUT)]


def _likely_matches(ranking: Sequence[Match], most: int) -> list[Match]:
    near = _near_the_best(ranking, _LIKELY)
    return [match for place, match in enumerate(near) if place < most or match.score >= NAMED_SCORE]


def _hits(ranking: Sequence[Match]) -> Sequence[Match]:
    return [match for match in ranking if match.score >= NAMED_SCORE] or ranking


def _best_score(ranking: Sequence[Match]) -> float:
    return next((match.score for match in ranking if match.score < NAMED_SCORE), 0.0)


def _between(value: float, none: float, whole: float) -> float:
    return min(max((value - none) / (whole - none), 0), 1)


def _near_the_best(ranking: Sequence[Match], share: float) -> list[Match]:
    best = _best_score(ranking)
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


def _within(
    tools: Catalogue,
    wanted: Iterable[ListedTool],
    offered: Collection[str],
    room: int,
    again: Collection[Tool] = (),
) -> ToolSelection:
    """What is new of `wanted`, as far as it fits. A server's first tool brings its instructions."""
    introduced = introduced_by(offered, tools)
    # One server's instructions must leave room for tools, however small the budget.
    most_said = room * BYTES_PER_TOKEN // 4
    room -= _FRAME_TOKENS
    kept = []
    said: dict[str, str] = {}
    for each in wanted:
        if each.tool.name in offered and each.tool not in again:
            continue
        new = {} if each.tool.server in introduced else instructions([each.tool])
        new = {server: shorten(text, most_said) for server, text in new.items()}
        if (cost := each.tokens + _tokens_said(new)) <= room:
            kept.append(each)
            said |= new
            introduced.update(new)
            room -= cost
    return ToolSelection(listed=kept, instructions=said, is_searchable=CALL_TOOL in offered)


def _tokens_said(instructions: Mapping[str, str]) -> int:
    return sum(count_tokens(f"{server} {text}") + _HEADING_TOKENS for server, text in instructions.items())
