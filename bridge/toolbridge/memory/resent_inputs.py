"""Stores once the history that a client of Responses resends with every request.

A stored response keeps its input. Where each input repeats the one before, that would grow with the square of the
conversation. So a history is stored as a chain of *segments*: each holds the items that were new, names the segment
before it, and is keyed by a hash of all the items up to its end.

Each segment has a list of its *holders*: the responses and later segments that need it. It is deleted with the last of
them. To delete, one closes the list and then reads it; to hold, one joins the list and then reads it. So when the two
race, at least one of them sees the other.
"""

from collections.abc import Sequence
from itertools import accumulate

from toolbridge.core.json import Json, digest, dumps, loads
from toolbridge.store import Entry, Store

# An app may open all its conversations alike. Past this many, each stores a copy.
_MAX_HOLDERS = 64
_CLOSED = "closed"


class ResentInputs:
    """The segments of one user's histories."""

    def __init__(self, store: Store, scope: str, owner: str | None) -> None:
        self._store = store
        self._scope = scope
        self._owner = owner

    async def hold(self, items: Sequence[Json], holder: str) -> str | None:
        """Store `items` for as long as the key `holder`. Gives the last segment, or None if it cannot be shared."""
        hashes = accumulate(items, digest, initial=digest(self._scope, self._owner))
        keys = [f"input:{each}" for each in hashes][1:]
        found = await self._store.read(keys)
        stored = {key: fields["before"].decode() for key, fields in zip(keys, found, strict=True) if fields}
        last = keys[-1]
        shared = _whole_chain(stored)
        if last not in stored:
            if shared and not await self._join(shared[0], last):
                shared = []
            before = shared[0] if shared else ""
            new = items[keys.index(before) + 1 :] if before else items
            fields = {"before": before.encode(), "items": dumps(new)}
            await self._store.add([Entry(last, *field, owner=self._owner) for field in fields.items()])
        elif last not in shared:
            return None
        await self.renew(shared)
        return last if await self._join(last, holder) else None

    async def read(self, last: str) -> tuple[list[Json], list[str]]:
        """The items up to the end of a segment, and the segments that hold them. Raises `KeyError` if one is gone."""
        parts, keys = [], []
        while last:
            (fields,) = await self._store.read([last])
            parts.append(loads(fields["items"]))
            keys.append(last)
            last = fields["before"].decode()
        return [item for part in reversed(parts) for item in part], keys

    async def renew(self, segments: Sequence[str]) -> None:
        await self._store.renew([*segments, *map(_holders_of, segments)])

    async def release(self, last: str) -> None:
        """Delete the segments up to `last` that nothing holds any longer."""
        unheld: list[str] = []
        while last and not await self._is_held(last, unheld):
            await self._store.add([Entry(_holders_of(last), _CLOSED, b"", owner=self._owner)])
            if await self._is_held(last, unheld):
                break
            (fields,) = await self._store.read([last])
            unheld.append(last)
            last = fields.get("before", b"").decode()
        await self._store.delete([*unheld, *map(_holders_of, unheld)])

    async def _join(self, segment: str, holder: str) -> bool:
        key = _holders_of(segment)
        await self._store.add([Entry(key, holder, b"", _MAX_HOLDERS, self._owner)])
        holders, fields = await self._store.read([key, segment])
        return holder in holders and _CLOSED not in holders and bool(fields)

    async def _is_held(self, segment: str, going: Sequence[str]) -> bool:
        (holders,) = await self._store.read([_holders_of(segment)])
        return any(await self._store.read([key for key in holders if key not in (_CLOSED, *going[-1:])]))


def _holders_of(segment: str) -> str:
    return f"{segment}:holders"


def _whole_chain(before: dict[str, str]) -> list[str]:
    """The longest history that has all its segments, last first. `before` has each one's predecessor, in order."""
    whole, last = {""}, ""
    for key, earlier in before.items():
        if earlier in whole:
            whole.add(last := key)
    chain = []
    while last:
        chain.append(last)
        last = before[last]
    return chain
