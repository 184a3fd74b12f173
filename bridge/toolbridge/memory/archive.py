"""Reads and writes records and blocks. When the store is down there are simply none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from cachetools import TTLCache
from pydantic import TypeAdapter, ValidationError

from toolbridge.core.caller import Caller
from toolbridge.core.json import dumps, loads
from toolbridge.memory.block import Block, name_of
from toolbridge.memory.checkpoints import Checkpoints
from toolbridge.memory.history import ClientHistory, Exchange
from toolbridge.memory.records import MOST_TWINS, MatchedRecord, Record, match_records
from toolbridge.memory.unfinished import UnfinishedTurns
from toolbridge.store import Entry, Store, StoreError

_RECORD = TypeAdapter(Record)

# A turn may read the records of all the turns before it, so those that are cheap to keep are parsed only once.
_SHORT = 1500
_read_short = lru_cache(maxsize=4096)(_RECORD.validate_json)

# Aliases are tried for this many of the latest replies. Each record that is found leads to those before it.
_MOST_ALIASES = 2
# A block in use is stored again this often, which keeps it from expiring and mends a store that was emptied.
_BLOCK_RENEWAL_S = 60


class Archive:
    """The store's records and blocks, as objects."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.checkpoints = Checkpoints(store.retention_s)
        self._stored_blocks: TTLCache[str, Block] = TTLCache(maxsize=256, ttl=_BLOCK_RENEWAL_S)

    def unfinished_turns(self, caller: Caller) -> UnfinishedTurns:
        return UnfinishedTurns(self._store, caller)

    async def recall(
        self, history: ClientHistory, former: Callable[[], ClientHistory] | None, first: int = 0
    ) -> list[MatchedRecord | None]:
        """The record of each earlier exchange from the `first` on. `former` gives the history as format 1 keyed it."""
        exchanges = history.earlier[first:]
        if not exchanges:
            return []
        keys = [exchange.key for exchange in exchanges]
        found: dict[str, dict[str, Record]] = {}
        with suppress(StoreError):
            await self._read(keys, found)
            if former and not all(found[key] for key in keys):
                old = [exchange.key for exchange in former().earlier[first:]]
                await self._read([each for each, key in zip(old, keys, strict=True) if not found[key]], found)
                keys = [key if found[key] else each for each, key in zip(old, keys, strict=True)]
            if not all(found[key] for key in keys):
                await self._follow_aliases(history, keys, found)
                await self._follow_parents(exchanges, keys, found)
            # A conversation that is in use keeps its oldest rounds.
            await self._store.renew([key for key in keys if found.get(key)])
        if not any(found.values()):
            return [None] * len(exchanges)
        matches = match_records(exchanges, [found.get(key, {}) for key in keys])
        for position, (match, key) in enumerate(zip(matches, keys, strict=True)):
            if match and key != exchanges[position].key:
                matches[position] = match._replace(key=key)
        return matches

    async def _read(self, keys: Sequence[str], found: dict[str, dict[str, Record]]) -> None:
        if wanted := [key for key in dict.fromkeys(keys) if key not in found]:
            for key, fields in zip(wanted, await self._store.read(wanted), strict=True):
                found[key] = _decode(fields) if fields else {}

    async def _follow_aliases(
        self, history: ClientHistory, keys: list[str], found: dict[str, dict[str, Record]]
    ) -> None:
        """Put in `keys` where the records of the latest replies are, if they have been missed."""
        missed = [position for position in range(-len(keys), 0)[-_MOST_ALIASES:] if not found[keys[position]]]
        aliases = [history.alias_of(history.earlier[position]) for position in missed]
        for position, fields in zip(missed, await self._store.read(aliases) if aliases else (), strict=True):
            # With two, either may be another conversation's.
            if len(fields) == 1:
                await self._read([*fields], found)
                (keys[position],) = fields

    async def _follow_parents(
        self, exchanges: Sequence[Exchange], keys: list[str], found: dict[str, dict[str, Record]]
    ) -> None:
        """Put in `keys` where the record of each missed reply is, if the record after it says so."""
        later: dict[str, Record] = {}
        for position in reversed(range(len(keys))):
            if later and not found[keys[position]]:
                for child in later.values():
                    await self._read([child.parent_key] if child.parent_key else [], found)
                    parent = found.get(child.parent_key, {}).get(child.parent or "")
                    if parent and parent.gist == exchanges[position].gist:
                        keys[position] = child.parent_key
            later = found[keys[position]] or later

    async def recall_block(self, name: str) -> Block | None:
        if name in self._stored_blocks:
            return self._stored_blocks[name]
        with suppress(StoreError, KeyError, ValueError):
            (fields,) = await self._store.read([f"block:{name}"])
            return Block(loads(fields["definitions"]))
        return None

    async def save(
        self,
        keys: Sequence[str],
        record: Record,
        block: Block | None = None,
        *,
        named: bool,
        owner: str | None,
        alias: str | None = None,
        along: Sequence[Entry] = (),
    ) -> str | None:
        """Store `record` under each key, with the block that it names. Gives its id, unless the store is down."""
        value = _RECORD.dump_json(record, exclude_defaults=True)
        # Named after its content, so that two turns that differ in nothing are not twins.
        name = name_of(value)
        entries = [Entry(key, name, value, owner=owner) for key in keys]
        if not named:
            entries = [entry._replace(most_fields=MOST_TWINS) for entry in entries]
        if alias:
            # A second key under an alias is enough to show that it is ambiguous.
            entries.append(Entry(alias, keys[0], b"", 2, owner))
        new_block = self.entries_for(block)
        try:
            await self._store.add([*entries, *new_block, *along])
        except StoreError:
            return None
        if block and new_block:
            self._stored_blocks[block.stored_name] = block
        return name

    def entries_for(self, block: Block | None) -> list[Entry]:
        """What stores a block, unless that has been done lately."""
        if not block or block.stored_name in self._stored_blocks:
            return []
        return [Entry(f"block:{block.stored_name}", "definitions", dumps(block))]


def _decode(fields: dict[str, bytes]) -> dict[str, Record]:
    try:
        return {
            name: _read_short(value) if len(value) < _SHORT else _RECORD.validate_json(value)
            for name, value in fields.items()
        }
    except ValidationError:
        # Dropping only the damaged one would pass its twin off as the only record.
        return {}
