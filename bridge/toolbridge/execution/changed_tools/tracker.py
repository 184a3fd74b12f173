"""Compares one server's list of tools with the definitions that were accepted.

A new list is compared at once with the records in memory, so that no call can come between. A task then merges it with
the store's records, which other processes write too, and compares again. Until that task's first answer, every tool
counts as destructive.
"""

import asyncio
import contextvars
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from toolbridge.core.tools import Effect
from toolbridge.execution.changed_tools.stored import (
    ServerRecords,
    StoredRecords,
    advance_revision,
    pack,
    unpack,
)
from toolbridge.policy import changes as rules
from toolbridge.policy.changes import Change, Definitions, ToolRecords, Unaccepted
from toolbridge.servers.inventory import save_state_file
from toolbridge.store import StoreError

_MOST_UNSAVED_EFFECTS = 100_000


class ListTracker:
    """Judges each new list from memory, before anything can use it, and then brings the store up to date."""

    def __init__(
        self,
        server: ServerRecords,
        stored: StoredRecords,
        on_change: Callable[["ListTracker", list[Change]], None],
        on_verdict: Callable[[], None],
        *,
        copy: Path | None = None,
        withdraws: bool,
    ) -> None:
        """`on_change` is called after each comparison, with the changes that it found first.

        `on_verdict` is called when `unaccepted` changes. `copy` is a file that serves a start while the store is down.
        With `withdraws`, a change that another process left pending is dropped if this list does not have it.
        """
        self.server = server
        self.changes: list[Change] = []
        self.unaccepted: Unaccepted | None = None
        self.is_behind = False
        """Whether the store has failed, and has to be tried again."""
        self.renewed_at = time.monotonic()
        self._stored = stored
        self._on_change = on_change
        self._on_verdict = on_verdict
        self._copy = copy
        self._withdraws = withdraws
        self._is_own = stored != server.shared
        """Whether the list is one caller's, as that of a `per_user` server is."""
        self._records: ToolRecords = {}
        self._is_loaded = False
        self._is_first_sight = False
        self._definitions: Definitions | None = None
        self._saved_definitions: Definitions | None = None
        self._unsaved_effects: dict[str, Effect] = {}
        """The strictest of each tool since the last save, so that a list which is soon replaced still counts."""
        self._syncing: asyncio.Task[None] | None = None
        self._is_sync_wanted = False
        self.sync_soon()

    def see(self, definitions: Definitions) -> None:
        if definitions is self._definitions or not (definitions or self._records):
            return
        self._definitions = definitions
        self._is_first_sight |= self._is_loaded and not self._records
        unsaved = self._unsaved_effects
        unsaved = unsaved | {
            tool: rules.stricter(seen.effect, unsaved.get(tool)) for tool, seen in definitions.items()
        }
        self._unsaved_effects = dict(islice(unsaved.items(), _MOST_UNSAVED_EFFECTS))
        self._compare(self._records)
        self.sync_soon()

    def sync_soon(self) -> None:
        self._is_sync_wanted = True
        self._syncing = self._syncing or asyncio.create_task(self._sync(), context=contextvars.Context())

    @property
    def is_sure(self) -> bool:
        """Whether the store has answered or failed. A list that is the first here may be a change of a stored one."""
        return self._is_loaded and not self._is_first_sight

    async def wait_synced(self) -> None:
        if self._syncing:
            await asyncio.wait([self._syncing])

    async def renew(self) -> None:
        await self.server.renew(self._stored)
        self.renewed_at = time.monotonic()

    async def _sync(self) -> None:
        try:
            while self._is_sync_wanted:
                self._is_sync_wanted = False
                try:
                    await self._merge_with_store()
                    self.is_behind = False
                except StoreError:
                    self.is_behind = self._is_loaded = True
                    self._compare(self._records or self._read_copy())
                self._write_copy()
        finally:
            self._syncing, self._is_first_sight = None, False
            self._on_change(self, [])

    async def _merge_with_store(self) -> None:
        definitions, effects = self._definitions, self._unsaved_effects
        is_news, has_withdrawn = definitions is not self._saved_definitions, False

        def revise(stored: ToolRecords) -> ToolRecords:
            nonlocal has_withdrawn
            if stored and not self._is_loaded:
                # The write may yet fail.
                self._records = stored
            # A user's records that are gone were forgotten on purpose.
            if definitions is None or (self._is_own and not stored and not is_news):
                return stored
            # A caller's first list is judged again, by the notes that have just been read.
            known = stored or ({} if self._is_own and self._is_first_sight else self._records)
            revised = self._merged(known, definitions, effects, is_news=is_news)
            has_withdrawn = any(
                stored[tool].pending and not revised[tool].pending for tool in stored.keys() & revised
            )
            return revised

        if self._is_own:
            await self.server.read_notes()
        records = await self._stored.update(revise)
        self._is_loaded, self._saved_definitions = True, definitions
        if self._definitions is definitions:
            self._unsaved_effects = {}
        self._compare(records or self._records)
        if self._is_own:
            await self.server.note_effects()
        if self.changes:
            await self.server.note_pending(self._stored, self.changes)
        if has_withdrawn and not self._is_own:
            # A process that still sees the change puts it back.
            await advance_revision(self._stored.store)
        if records:
            await self.renew()

    def _merged(
        self, records: ToolRecords, definitions: Definitions, effects: dict[str, Effect], *, is_news: bool
    ) -> ToolRecords:
        new = {tool: seen for tool, seen in definitions.items() if tool not in records}
        doubts = self.server.doubts_about(new) if self._is_own else {}
        records = rules.with_effects(records or rules.first_records(definitions, doubts), doubts)
        records = rules.with_definitions(
            rules.with_effects(records, effects),
            definitions,
            replaces=is_news,
            withdraws=is_news and self._withdraws,
        )
        # What was accepted for one caller is accepted for those who meet it later.
        return (
            rules.with_accepted(self.server.name, records, self.server.accepted) if self._is_own else records
        )

    def _compare(self, records: ToolRecords) -> None:
        self._records = records
        self.server.add_effects(records)
        if (definitions := self._definitions) is None:
            return
        known = {change.id for change in self.changes}
        if self._is_loaded:
            taken = self._merged(records, definitions, self._unsaved_effects, is_news=False)
            self._records = records if taken == records else taken
            self.changes = rules.changes_in(self.server.name, self._records, definitions)
            self.server.add_unreviewed(self.changes)
            effects = frozenset((change.tool, change.kept) for change in self.changes if change.after.listing)
        else:
            # Nothing is believed until the store has answered. Requests wait for that.
            effects = frozenset((tool, Effect.DESTRUCTIVE) for tool in definitions)
        before, self.unaccepted = self.unaccepted, Unaccepted(self.server.name, effects) if effects else None
        self._on_change(self, [change for change in self.changes if change.id not in known])
        if self.unaccepted != before:
            self._on_verdict()

    def _read_copy(self) -> ToolRecords:
        with suppress(OSError, ValueError, zlib.error):
            return unpack(self._copy.read_bytes()) if self._copy else {}
        return {}

    def _write_copy(self) -> None:
        if self._copy and self._records:
            save_state_file(self._copy, pack(self._records))
