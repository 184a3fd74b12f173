"""A server's lists: reading every page of one, and following its announcements that one has changed."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

import anyio

from toolbridge.core.json import Json, dumps
from toolbridge.servers.broadcast import Broadcast
from toolbridge.servers.protocol import MAX_MESSAGE_BYTES, Listed, RpcError

log = logging.getLogger(__name__)

_MAX_PAGES = 10_000
_MAX_ENTRIES = 50_000
_IDENTIFIED_BY = {"tools": "name", "prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}

# Announcements that come within this time of the last refresh are in a row, and each doubles the pause.
_IN_A_ROW_S = 1
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 5
_FRESH_WITHIN_S = 2


async def read_pages(server: str, listed: Listed, fetch: Callable[[Json], Awaitable[Json]]) -> list[Json]:
    """The entries of all pages. A list that outgrows the limits is cut, with a line in the log."""
    entries: list[Json] = []
    known: set[str] = set()
    cursors: set[str] = set()
    params: Json = {}
    size = 0
    for _ in range(_MAX_PAGES):
        # An empty cursor is a cursor, but some servers mean the end by it. They refuse it, or start again.
        may_be_over = params.get("cursor") == ""
        try:
            page = await fetch(params)
        except RpcError:
            if may_be_over:
                return entries
            raise
        added = [each for each in _entries_of(page, listed) if _identity(each, listed) not in known]
        known.update(_identity(each, listed) for each in added)
        entries += added
        cursor = page.get("nextCursor")
        if len(entries) > _MAX_ENTRIES:
            break
        if not isinstance(cursor, str) or (not added and (may_be_over or cursor in cursors)):
            return entries
        if (size := size + len(dumps(page))) > MAX_MESSAGE_BYTES:
            break
        cursors.add(cursor)
        params = {"cursor": cursor}
    del entries[_MAX_ENTRIES:]
    log.warning("server %s lists too many %s; only the first %d are used", server, listed, len(entries))
    return entries


def _entries_of(page: Json, listed: Listed) -> list[Json]:
    entries = page.get(listed)
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _identity(entry: Json, listed: Listed) -> str:
    return str(entry.get(_IDENTIFIED_BY[listed]))


class ChangeFollower:
    """Refreshes one list when its server announces a change, ever more slowly while it keeps doing so."""

    def __init__(self) -> None:
        self._announced = 0
        self._refreshed: float = 0
        """How many of the announcements have been acted on."""
        self._is_stale = asyncio.Event()
        self._is_awaited = asyncio.Event()
        self._progressed = Broadcast()

    def announce(self) -> None:
        self._announced += 1
        self._is_stale.set()

    async def wait_fresh(self) -> None:
        """If a change has been announced, end the pause and wait a moment for the new list."""
        if self._refreshed < (wanted := self._announced):
            with anyio.move_on_after(_FRESH_WITHIN_S):
                while self._refreshed < wanted:
                    self._is_awaited.set()
                    await self._progressed.wait()

    async def run(self, refresh: Callable[[], Awaitable[None]]) -> None:
        """Runs until cancelled."""
        pause_s = 0.0
        try:
            while True:
                quiet_since = anyio.current_time()
                await self._is_stale.wait()
                if anyio.current_time() - quiet_since > _IN_A_ROW_S:
                    pause_s = 0
                with anyio.move_on_after(pause_s):
                    await self._is_awaited.wait()
                pause_s = min(max(2 * pause_s, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
                self._is_stale.clear()
                announced = self._announced
                await refresh()
                self._advance(announced)
        finally:
            self._advance(math.inf)

    def _advance(self, refreshed: float) -> None:
        self._refreshed = refreshed
        self._is_awaited.clear()
        self._progressed.notify_all()
