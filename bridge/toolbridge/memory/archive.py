"""Reads and writes records and blocks. When the store is down there are simply none."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from cachetools import TTLCache
from pydantic import TypeAdapter, ValidationError

from toolbridge.core.json import Json, dumps, loads
from toolbridge.memory.history import Exchange
from toolbridge.memory.records import MatchedRecord, Record, match_records
from toolbridge.store import Entry, Store, StoreError

_RECORD = TypeAdapter(Record)

# Each turn reads the records of all the turns before it, and most hold little but the names of others.
_SHORT = 400
_read_short = lru_cache(maxsize=4096)(_RECORD.validate_json)

# Only the first record under a key can ever be anyone's parent, and a second is enough to show that it has twins.
_MAX_TWINS = 2
# A block in use is stored again this often, which keeps it from expiring and mends a store that was emptied.
_BLOCK_RENEWAL_S = 60


class Archive:
    """The store's records and blocks, as objects."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored_blocks: TTLCache[str, Sequence[Json]] = TTLCache(maxsize=256, ttl=_BLOCK_RENEWAL_S)

    async def recall(self, exchanges: Sequence[Exchange]) -> list[MatchedRecord | None]:
        keys = list({exchange.key: None for exchange in exchanges})
        try:
            found = await self._store.read(keys) if keys else []
        except StoreError:
            found = []
        if not any(found):
            return [None] * len(exchanges)
        by_key = {key: _decode(fields) for key, fields in zip(keys, found, strict=True)}
        return match_records(exchanges, [by_key[exchange.key] for exchange in exchanges])

    async def recall_block(self, name: str) -> Sequence[Json] | None:
        if name in self._stored_blocks:
            return self._stored_blocks[name]
        with suppress(StoreError, KeyError, ValueError):
            (fields,) = await self._store.read([f"block:{name}"])
            return list(loads(fields["definitions"]))
        return None

    async def save(
        self, keys: Sequence[str], record: Record, block: Sequence[Json] | None, *, named: bool
    ) -> bool:
        """Store `record` under each key, and the block that it names. Says whether that worked."""
        value = _RECORD.dump_json(record, exclude_defaults=True)
        # Named after its content, so that two turns that differ in nothing are not twins.
        entries = [Entry(key, name_of(value), value) for key in keys]
        if not named:
            entries = [entry._replace(most_fields=_MAX_TWINS) for entry in entries]
        new_block = record.block if block is not None and record.block not in self._stored_blocks else None
        if new_block:
            entries.append(Entry(f"block:{new_block}", "definitions", dumps(block)))
        try:
            await self._store.add(entries)
        except StoreError:
            return False
        if new_block and block is not None:
            self._stored_blocks[new_block] = block
        return True


def name_of(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def _decode(fields: dict[str, bytes]) -> dict[str, Record]:
    try:
        return {
            name: _read_short(value) if len(value) < _SHORT else _RECORD.validate_json(value)
            for name, value in fields.items()
        }
    except ValidationError:
        # Dropping only the damaged one would pass its twin off as the only record.
        return {}
