"""Stores a large value in parts, so that it holds up no other request."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from toolbridge.store import Entry, Store, StoreError


async def add_in_steps(store: Store, steps: Iterable[Sequence[Entry]]) -> None:
    """Add each step's entries in turn. Raises `StoreError`, and then leaves none of them."""
    keys: list[str] = []
    try:
        for entries in steps:
            keys += (entry.key for entry in entries)
            await store.add(entries)
            await asyncio.sleep(0)
    except StoreError:
        # Or what did fit would take the last of the disk, and be of no use.
        with suppress(StoreError):
            await store.delete(keys)
        raise
