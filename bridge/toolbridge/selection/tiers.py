"""Fits ranked tools into a token budget: as definitions, as signatures, or as the answer to a search."""

from collections.abc import Collection, Iterable, Sequence

from toolbridge.core.json import count_tokens
from toolbridge.core.tools import CALL_TOOL, Catalogue, Tool
from toolbridge.selection.grouping import by_server
from toolbridge.selection.offer import Offer
from toolbridge.selection.ranking import NAMED_SCORE, Match
from toolbridge.selection.signatures import describe, enclose, signature

# Below this, even the best match is chance: the turn is small talk.
_NOISE = 0.2
_FLOOR = 0.15
# A tool is likely, or plausible, when it has this share of the best score.
_LIKELY = 0.7
_PLAUSIBLE = 0.4
_MAX_PLAUSIBLE = 20
# Some steps follow from nothing that a user says or a server writes. When the best match is this sure,
# the rest of its server is listed too, if bare signatures of it all cost no more than this.
_SURE = 0.45
_SIBLING_TOKENS = 500

_FULL_HITS = 2

_THROUGH_CALL_TOOL = f"Use {CALL_TOOL} for these tools. ? marks an optional argument."
_BY_NAME = "These tools are now available too. Call them by name. ? marks an optional argument."


def plausible(ranking: Sequence[Match]) -> list[Match]:
    return _near_the_best(ranking, _PLAUSIBLE)[:_MAX_PLAUSIBLE]


def likely(ranking: Sequence[Match], room: int, most: int) -> list[Tool]:
    """The tools worth a definition. The block is paid for in every round, so it takes only part of `room`."""
    kept: list[Tool] = []
    spent = 0
    for place, match in enumerate(_near_the_best(ranking, _LIKELY)):
        is_named = match.score >= NAMED_SCORE
        cost = count_tokens([match.tool.definition])
        if (is_named or place < most) and spent + cost <= (room if is_named or place == 0 else room // 4):
            kept.append(match.tool)
            spent += cost
    return kept


def signatures(tools: Catalogue, ranking: Sequence[Match], offered: Collection[str], room: int) -> Offer:
    """The plausible tools that are not yet `offered`, and their siblings."""
    lines = {match.tool.name: signature(match.tool, match.gist) for match in plausible(ranking)}
    if ranking and ranking[0].score >= _SURE:
        lines |= _siblings(tools, ranking[0].tool.server, {*offered, *lines})
    return _listing(lines, offered, room)


def newcomers(added: Iterable[Tool], offered: Collection[str], room: int) -> Offer:
    """Tools that appeared after the block was fixed."""
    new = [tool for tool in added if tool.name not in offered]
    # With no way to search, this is all that the model will learn of them.
    in_full = CALL_TOOL not in offered and sum(tool.tokens for tool in new) <= room // 2
    return _listing(
        {tool.name: describe(tool) if in_full else signature(tool) for tool in new}, offered, room
    )


def search_result(rankings: Sequence[Sequence[Match]], offered: Collection[str], room: int) -> Offer:
    """The hits of each need: the best in full, the rest as signatures, and known ones by name alone."""
    hits = [(place, match) for ranking in rankings for place, match in enumerate(_hits(ranking))]
    hits.sort(key=lambda hit: hit[0])
    lines: dict[str, str] = {}
    for _, match in hits:
        lines.setdefault(match.tool.name, signature(match.tool, match.gist))
    spare = room - _listing(lines, offered, room).tokens
    for tool in dict.fromkeys(
        m.tool for place, m in hits if place < _FULL_HITS and m.tool.name not in offered
    ):
        if (cost := count_tokens(definition := describe(tool))) <= spare:
            lines[tool.name] = definition
            spare -= cost
    found = _listing(lines, offered, room)
    known = ", ".join(name for name in lines if name in offered)
    text = "\n".join(
        filter(None, (found.text, known and f"Already described in this conversation: {known}."))
    )
    return Offer(text=text or "No tool matches. Try other words, in English.", described=found.described)


def _hits(ranking: Sequence[Match]) -> Sequence[Match]:
    return [match for match in ranking if match.score >= NAMED_SCORE] or ranking


def _near_the_best(ranking: Sequence[Match], share: float) -> list[Match]:
    best = next((match.score for match in ranking if match.score < NAMED_SCORE), 0.0)
    enough = max(share * best, _FLOOR) if best >= _NOISE else NAMED_SCORE
    return [match for match in ranking if match.score >= enough]


def _siblings(tools: Catalogue, server: str, known: Collection[str]) -> dict[str, str]:
    lines = {}
    room = _SIBLING_TOKENS
    for tool in by_server(tools)[server]:
        if tool.name not in known:
            lines[tool.name] = signature(tool, "")
            if (room := room - count_tokens(lines[tool.name])) < 0:
                return {}
    return lines


def _listing(lines: dict[str, str], offered: Collection[str], room: int) -> Offer:
    instruction = _THROUGH_CALL_TOOL if CALL_TOOL in offered else _BY_NAME
    room -= count_tokens(enclose(instruction, ()))
    kept = {}
    for name, line in lines.items():
        if name not in offered and count_tokens(line) <= room:
            kept[name] = line
            room -= count_tokens(line)
    return Offer(text=enclose(instruction, kept.values()), described=list(kept)) if kept else Offer()
