"""Spares a long conversation from being hashed, looked up and replayed from its start at every turn.

A checkpoint is a conversation as it was rebuilt up to one of its replies. The next request goes on from it if it opens
with the same items, and if the stored records of its later replies lead back to that reply's record. So the store
stays the judge: after `forget`, or for a twin conversation, the chain is broken and everything is read again.

Checkpoints live in one process's memory. Losing one costs only time.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachetools import TLRUCache
from pydantic_core import to_json

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest, dumps
from toolbridge.dialects.base import Request
from toolbridge.dialects.translation import Translation
from toolbridge.memory.history import Exchange
from toolbridge.memory.records import MatchedRecord, Record, Round
from toolbridge.memory.transcript import Snapshot

# Clients move their cache markers over the latest messages, so a checkpoint stops this many exchanges before the end.
UNSETTLED = 2

# Conversations are filed by this many of their first items. A shorter one is quick to rebuild.
_OPENING = 10
_MOST_BYTES = 32 * 2**20
_LONGEST_LIFE_S = 600


@dataclass(slots=True)
class Recalled:
    """What the records of earlier turns add up to, apart from the transcript."""

    parent: str | None = None
    """The id of the last record, which this turn's will name."""
    parent_key: str = ""
    latest: Record = field(default_factory=Record)
    """The last record that holds a selection."""
    described: set[str] = field(default_factory=set)
    detailed: set[str] = field(default_factory=set)
    granted: set[str] = field(default_factory=set)
    holds: dict[str, tuple[Round, list[str]]] = field(default_factory=dict)
    """The round and the call ids of each hold, by its code."""

    def copy(self) -> "Recalled":
        return replace(
            self,
            described={*self.described},
            detailed={*self.detailed},
            granted={*self.granted},
            holds={**self.holds},
        )


class Rebuilt(NamedTuple):
    """A conversation up to the end of one reply. Requests share it, so nothing in it may be changed."""

    exchanges: list[Exchange]
    transcript: Snapshot
    recalled: Recalled


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """What was rebuilt, and of which history."""

    items: list[Json]
    reply_ids: Mapping[int, str]
    rebuilt: Rebuilt
    size: int
    expires: float

    def leads_to(self, later: Iterable[MatchedRecord | None]) -> bool:
        """Whether the records of all the later replies form one chain that starts here."""
        parent = self.rebuilt.recalled.parent
        for match in later:
            if not (match and match.id and match.record.parent == parent):
                return False
            parent = match.id
        return True


class Checkpoints:
    """The latest checkpoint of each conversation that is in use."""

    def __init__(self, retention_s: float) -> None:
        # Only a rebuild from the start renews the oldest records, and a later checkpoint inherits its expiry.
        self._life_s = min(_LONGEST_LIFE_S, retention_s / 100)
        self._latest: TLRUCache[str, Checkpoint] = TLRUCache(
            _MOST_BYTES, ttu=lambda _, kept, __: kept.expires, getsizeof=lambda kept: kept.size
        )

    def find(self, key: str, request: Request) -> Checkpoint | None:
        """The one that `request` opens with, if at least one whole exchange follows it there."""
        found = self._latest.get(key)
        if not found or request.items[: (end := len(found.items))] != found.items:
            return None
        are_replies = (request.dialect.summarize(item).role == "assistant" for item in request.items[end:])
        is_followed = not next(are_replies, True) and any(are_replies)
        return found if is_followed and _before(end, request.earlier_ids) == found.reply_ids else None

    def keep(
        self,
        key: str,
        request: Request,
        start: Checkpoint | None,
        replayed: Iterable[MatchedRecord | None],
        rebuilt: Rebuilt,
    ) -> None:
        """Keep what has been `rebuilt` of `request`, by going on from `start` with the records `replayed`."""
        end = rebuilt.exchanges[-1].end
        # The items that `start` has are used again, since the transcript refers to them.
        known = start.items if start else []
        added = request.items[len(known) : end]
        hidden = [match.record for match in replayed if match and not match.record.is_bare]
        size = (start.size if start else 0) + len(dumps(added)) + len(to_json(hidden))
        expires = start.expires if start else time.monotonic() + self._life_s
        if size <= _MOST_BYTES:
            self._latest[key] = Checkpoint(
                known + added, _before(end, request.earlier_ids), rebuilt, size, expires
            )


def checkpoint_key(translation: Translation, upstream: str, caller: Caller) -> str | None:
    """All that a rebuilt conversation depends on, with its opening standing in for the history. None if it is short."""
    items, door = translation.request.items, translation.door
    if len(items) <= _OPENING:
        return None
    opening = [(said.text[:200], said.calls[:1]) for said in map(door.summarize, items[:_OPENING])]
    return digest(
        caller.scope, caller.options.conversation, door.name, translation.upstream.name, upstream, opening
    )


def _before(end: int, reply_ids: Mapping[int, str]) -> dict[int, str]:
    return {position: name for position, name in reply_ids.items() if position < end}
