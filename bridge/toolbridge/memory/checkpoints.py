"""Spares a long conversation from being hashed, looked up and replayed from its start at every turn.

A checkpoint is a conversation as it was rebuilt up to one of its replies. The next request goes on from it if it opens
with the same items, and if the stored records of its later replies lead back to that reply's record. After `forget`,
or for a twin conversation, they do not, and everything is read from the store again.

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
# What Python takes beyond the length of the JSON, as `tracemalloc` shows. For short messages that is nearly all.
_BYTES_PER_OBJECT = 250
_BYTES_PER_EXCHANGE = 1000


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
    size: int = 0
    """About how much memory the records take in the transcript, in bytes."""
    began: float = field(default_factory=time.monotonic)
    """When the first of them was read."""

    def weigh(self, record: Record) -> None:
        if not record.is_bare:
            self.size += _size_once_parsed(to_json(record))

    def copy(self) -> "Recalled":
        return replace(
            self,
            described={*self.described},
            detailed={*self.detailed},
            granted={*self.granted},
            holds={**self.holds},
        )


class Rebuilt(NamedTuple):
    """What a conversation's records came to. Requests share it, so nothing in it may be changed."""

    transcript: Snapshot
    recalled: Recalled

    def leads_to(self, later: Iterable[MatchedRecord | None]) -> bool:
        """Whether the records of all the later replies form one chain that starts here."""
        parent = self.recalled.parent
        for match in later:
            if not (match and match.id and match.record.parent == parent):
                return False
            parent = match.id
        return True


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A conversation up to the end of one reply."""

    items: list[Json]
    reply_ids: Mapping[int, str]
    exchanges: list[Exchange]
    rebuilt: Rebuilt | None
    """None if the records have to be read again next time. Then only the hashing is spared."""
    size: int
    """About how much memory `items` take, in bytes."""


class Checkpoints:
    """The latest checkpoint of each conversation that is in use."""

    def __init__(self, retention_s: float) -> None:
        life_s = min(_LONGEST_LIFE_S, retention_s / 100)

        def expiry(key: str, kept: Checkpoint, now: float) -> float:
            # Only a rebuild from the start renews the oldest records in the store, so the time counts from the last.
            return (kept.rebuilt.recalled.began if kept.rebuilt else now) + life_s

        self._latest = TLRUCache[str, Checkpoint](_MOST_BYTES, expiry, getsizeof=_weight)

    def find(self, key: str, request: Request) -> Checkpoint | None:
        """The one that `request` opens with, if at least one whole exchange follows it there."""
        found = self._latest.get(key)
        if not found or request.items[: (end := len(found.items))] != found.items:
            return None
        are_replies = (request.dialect.summarize(item).role == "assistant" for item in request.items[end:])
        # An input has to come next, or the checkpoint's last reply would go on beyond it.
        is_followed = not next(are_replies, True) and any(are_replies)
        return found if is_followed and _before(end, request.earlier_ids) == found.reply_ids else None

    def keep(
        self,
        key: str,
        request: Request,
        start: Checkpoint | None,
        exchanges: list[Exchange],
        rebuilt: Rebuilt | None,
    ) -> None:
        """Keep the first `exchanges` of `request`, which go on from those of `start`."""
        end = exchanges[-1].end
        # The items that `start` has are used again, since its exchanges refer to them.
        known = start.items if start else []
        added = request.items[len(known) : end]
        size = (start.size if start else 0) + _size_once_parsed(dumps(added))
        kept = Checkpoint(known + added, _before(end, request.earlier_ids), exchanges, rebuilt, size)
        if _weight(kept) <= _MOST_BYTES:
            self._latest[key] = kept


def _weight(kept: Checkpoint) -> int:
    records = kept.rebuilt.recalled.size if kept.rebuilt else 0
    return kept.size + records + len(kept.exchanges) * _BYTES_PER_EXCHANGE


def _size_once_parsed(json: bytes) -> int:
    # Inside a string the quote would be escaped, so this counts only real objects.
    return len(json) + json.count(b'{"') * _BYTES_PER_OBJECT


def may_be_deleted(request: Request, exchanges: Iterable[Exchange]) -> bool:
    """Whether the client could delete the record of one of these, and leave the later ones as they are.

    Deleting a stored response does that. A client that names the response by its id is then refused, but one that
    resends its history is not.
    """
    return bool(request.reply_id) and any(each.end - 1 not in request.earlier_ids for each in exchanges)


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
