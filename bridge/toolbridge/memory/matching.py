"""Decides which stored record is each reply's own. In doubt, a reply gets no rounds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from toolbridge.memory.history import Exchange
from toolbridge.memory.records import Record

Candidates = Mapping[str, Record]


class Match(NamedTuple):
    id: str | None
    """None if the record is a twin's, and so holds the selection alone."""
    record: Record


def match_records(exchanges: Sequence[Exchange], stored: Sequence[Candidates]) -> list[Match | None]:
    """The record of each exchange, given all that are stored under its key."""
    matches: list[Match | None] = [None] * len(exchanges)
    child: Record | None = None
    # Backwards, because a record that is known to be ours names the one before it.
    for position in reversed(range(len(exchanges))):
        candidates = stored[position]
        if not candidates:
            continue
        if child is None:
            ids = _likeliest(position, exchanges[position], stored)
        else:
            ids = [child.parent] if child.parent is not None and child.parent in candidates else []
            if not ids and child.parent is not None and not _is_stored_before(child.parent, position, stored):
                # The client has dropped the parent's turn from the history, so the chain starts afresh.
                ids = _likeliest(position, exchanges[position], stored)
        if len(ids) == 1:
            child = candidates[ids[0]]
            matches[position] = Match(ids[0], child)
        else:
            matches[position] = Match(None, candidates[min(ids or candidates)].without_rounds())
    return matches


def _likeliest(position: int, exchange: Exchange, stored: Sequence[Candidates]) -> list[str]:
    """Equal replies under one key are told apart by what came before them, where that differs."""
    candidates = stored[position]
    if len(candidates) == 1:
        return list(candidates)
    if exact := [name for name, record in candidates.items() if record.history == exchange.history]:
        return exact
    prompt = exchange.prompt
    ids = [name for name, record in candidates.items() if record.prompt == prompt] or list(candidates)
    depths = {name: _ancestors_in_place(candidates[name], position, stored) for name in ids}
    deepest = max(depths.values())
    return [name for name in ids if depths[name] == deepest]


def _ancestors_in_place(record: Record, position: int, stored: Sequence[Candidates]) -> int:
    depth = 0
    while depth < position and (parent := stored[position - depth - 1].get(record.parent or "")):
        record, depth = parent, depth + 1
    return depth


def _is_stored_before(name: str, position: int, stored: Sequence[Candidates]) -> bool:
    return any(name in stored[earlier] for earlier in reversed(range(position)))
