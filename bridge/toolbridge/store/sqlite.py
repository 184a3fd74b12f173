"""The store on one SQLite file, which several processes may share."""

import asyncio
import contextvars
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from toolbridge.core.json import to_text
from toolbridge.store import sqlite_space
from toolbridge.store.counters import Count, Counter, advance
from toolbridge.store.interface import (
    FORMAT_VERSION,
    OWNER_FIELD,
    UNLIMITED,
    Entry,
    Store,
    StoreError,
    too_new,
)

T = TypeVar("T")

_LOCK_WAIT_S = 5
_SHORTEST_WAIT_S = 0.02
_SWEEP_EVERY_S = 60
_PAGE_BYTES = 4096
# A small write changes some five pages.
_PAGES_PER_ENTRY = 5
# More than this is too much to read or write on the event loop.
_QUICK_BYTES = 2**20
# A renewal that would gain less than this share of the retention period is not worth a write.
_RENEWAL_SLACK = 0.001

# Format 1 lacks only the tables of the history, so this is its migration too.
_TABLES = f"""
begin immediate;
create table if not exists keys (key text primary key, expires real not null) without rowid;
create index if not exists keys_by_expiry on keys (expires);
create table if not exists fields (key text, field text, value blob not null, primary key (key, field));
create table if not exists history (serial text not null unique, expires real not null, entry text not null);
create index if not exists history_by_expiry on history (expires);
create table if not exists history_lines (serial text primary key, line blob not null) without rowid;
create table if not exists tallies (
  dimension text, length integer, start integer, name text, expires real not null,
  requests, turns, rounds, calls, failed_calls, input_tokens, cached_tokens, output_tokens, billed, everything,
  primary key (dimension, length, start, name)
) without rowid;
create index if not exists tallies_by_expiry on tallies (expires);
pragma user_version = {FORMAT_VERSION};
commit;
"""
_READ = """
select keys.key, field, case when length(fields.value) <= ? then fields.value end
from json_each(?) as wanted cross join keys on keys.key = wanted.value cross join fields on fields.key = keys.key
where expires > ?
"""
# A key that has expired but has not been swept yet starts afresh.
_CLEAR_EXPIRED = "delete from fields where key = (select key from keys where key = ? and expires <= ?)"
_ADD = f"""
insert or ignore into fields select ?1, ?2, ?3
where ?4 >= {UNLIMITED} or (select count(*) from fields where key = ?1) < ?4
"""
_RENEW = """
update keys set expires = ? where key in (select value from json_each(?)) and +expires between ? and ?
"""
_COUNT = "select value, expires from keys join fields using (key) where key = ? and field = 'count'"
_STARTING = "select key from keys where key glob ?"
_OWNED = "select key from fields where field = ? and value = ?"


class _TooLarge(Exception):
    """A read is too large for the event loop."""


class SqliteStore(Store):
    """Keeps keys and fields in two SQLite tables.

    Most work takes less CPU than a hand-over to a thread, so it is done on the event loop.
    Whatever is large, or has to wait for the disk or for another process's lock, goes to the thread.
    """

    def __init__(self, path: str, retention_s: float) -> None:
        self._path = Path(path)
        self.retention_s = retention_s
        self._connection: sqlite3.Connection | None = None
        self._sweeping: asyncio.Task[None] | None = None
        self._room = 0
        """The bytes that may be added before the log is emptied and the disk is looked at again."""
        self._in_use = threading.Lock()
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")

    async def swap(self, entry: Entry, expected: bytes | None) -> bool:
        def update(db: sqlite3.Connection) -> bool:
            now, (key, field, value) = time.time(), entry[:3]
            db.execute(_CLEAR_EXPIRED, (key, now))
            found = db.execute(
                "select value from fields where key = ? and field = ?", (key, field)
            ).fetchone()
            if (found[0] if found else None) != expected:
                return False
            mark = [(key, OWNER_FIELD, entry.owner.encode())] if entry.owner else []
            db.execute("insert or replace into keys values (?, ?)", (key, now + self.retention_s))
            db.executemany("insert or replace into fields values (?, ?, ?)", [(key, field, value), *mark])
            return True

        return await self.write(update, len(entry.value), _PAGES_PER_ENTRY)

    async def renew(self, keys: Sequence[str]) -> None:
        def update(db: sqlite3.Connection) -> None:
            now = time.time()
            expires = now + self.retention_s
            recent = expires - self.retention_s * _RENEWAL_SLACK
            self._room -= (
                _PAGES_PER_ENTRY
                * _PAGE_BYTES
                * db.execute(_RENEW, (expires, to_text(list(keys)), now, recent)).rowcount
            )

        if keys:
            await self._run(update, writing=False)

    async def delete(self, keys: Sequence[str]) -> None:
        if keys:
            rows = [(key,) for key in keys]
            await self.erase(lambda db: sqlite_space.delete_keys(db, rows))

    async def keys(self, prefix: str) -> list[str]:
        def select(db: sqlite3.Connection) -> list[str]:
            return [key for (key,) in db.execute(_STARTING, (f"{prefix}*",))]

        return await self._run(select, writing=False, is_slow=True)

    async def write(self, work: Callable[[sqlite3.Connection], T], size: int, pages: int) -> T:
        """Do `work` in one transaction, if the disk has room. It adds about `size` bytes, spread over `pages`."""
        logged = size + _PAGE_BYTES * pages

        def transact(db: sqlite3.Connection) -> T:
            with db:
                db.execute("begin immediate")
                return work(db)

        def make_room_and_transact(db: sqlite3.Connection) -> T:
            if self._room <= 0:
                self._room = sqlite_space.make_room(db, self._path, logged) - logged
            return transact(db)

        if not self._sweeping:
            self._sweeping = asyncio.create_task(self._sweep_for_ever(), context=contextvars.Context())
        self._room -= logged
        if self._room >= 0 and size <= _QUICK_BYTES:
            return await self._run(transact, writing=True)
        return await self._run(make_room_and_transact, writing=True, is_slow=True)

    async def erase(self, delete: Callable[[sqlite3.Connection], None]) -> None:
        """Run `delete` in one transaction, and leave no bytes of what it deleted."""
        await self._run(lambda db: sqlite_space.erase(db, delete), writing=False, is_slow=True)

    async def query(self, statement: str, values: Sequence[Any] | dict[str, Any]) -> bytes:
        """The one text that `statement` selects. It may be slow, so it has a connection and a thread of its own."""

        def select() -> bytes:
            with closing(sqlite3.connect(self._path, _LOCK_WAIT_S)) as db:
                db.text_factory = bytes
                return bytes(db.execute(statement, values).fetchone()[0])

        # This makes the file, or migrates it.
        await self._run(lambda db: None, writing=False)
        try:
            return await asyncio.to_thread(select)
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    async def count(self, counters: Sequence[Counter]) -> list[float]:
        def update(db: sqlite3.Connection) -> list[float]:
            rows = [db.execute(_COUNT, (each.key,)).fetchone() for each in counters]
            waits, counts = advance(
                counters, [row and Count(int(row[0]), row[1]) for row in rows], time.time()
            )
            for counter, count in counts.items():
                db.execute("insert or replace into keys values (?, ?)", (counter.key, count.ends))
                fields = {"count": str(count.value), OWNER_FIELD: counter.owner}
                db.executemany(
                    "insert or replace into fields values (?, ?, ?)",
                    [(counter.key, field, text.encode()) for field, text in fields.items() if text],
                )
            return waits

        return await self.write(update, 0, _PAGES_PER_ENTRY * len(counters))

    async def close(self) -> None:
        def disconnect() -> None:
            with self._in_use:
                self._disconnect()

        await super().close()
        if self._sweeping:
            self._sweeping.cancel()
        await asyncio.get_running_loop().run_in_executor(self._thread, disconnect)
        self._thread.shutdown()

    async def _read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        def select(db: sqlite3.Connection, most: float) -> list[dict[str, bytes]]:
            found: dict[str, dict[str, bytes]] = {key: {} for key in keys}
            with closing(db.execute(_READ, (most, to_text([*found]), time.time()))) as rows:
                for key, field, value in rows:
                    if value is None or (most := most - len(value)) < 0:
                        raise _TooLarge
                    found[key][field] = value
            return [found[key] for key in keys]

        try:
            return await self._run(lambda db: select(db, _QUICK_BYTES), writing=False)
        except _TooLarge:
            return await self._run(lambda db: select(db, math.inf), writing=False, is_slow=True)

    async def _add(self, entries: Sequence[Entry]) -> list[bool]:
        def insert(db: sqlite3.Connection) -> list[bool]:
            now, keys = time.time(), {entry.key for entry in entries}
            db.executemany(_CLEAR_EXPIRED, [(key, now) for key in keys])
            renewals = [(key, now + self.retention_s) for key in keys]
            db.executemany("insert or replace into keys values (?, ?)", renewals)
            return [db.execute(_ADD, entry[:4]).rowcount == 1 for entry in entries]

        size = sum(len(entry.value) for entry in entries)
        # The entries of one write mostly share their pages.
        return await self.write(insert, size, _PAGES_PER_ENTRY * min(len(entries), 8))

    async def _keys_of(self, owner: bytes) -> list[str]:
        def select(db: sqlite3.Connection) -> list[str]:
            return [key for (key,) in db.execute(_OWNED, (OWNER_FIELD, owner))]

        return await self._run(select, writing=False, is_slow=True)

    async def _sweep_for_ever(self) -> None:
        """Each step queues behind the requests' work. It does not wait for a lock, since the next round will do."""
        while True:
            with suppress(sqlite3.Error, OSError):
                while await self._in_thread(lambda db: sqlite_space.sweep(db, self._path), wait_s=0):
                    pass
            await asyncio.sleep(min(_SWEEP_EVERY_S, max(self.retention_s, 1)))

    async def _run(
        self, work: Callable[[sqlite3.Connection], T], *, writing: bool, is_slow: bool = False
    ) -> T:
        with self._watching_for_outage(sqlite3.Error, OSError, writing=writing):
            if not is_slow and self._in_use.acquire(blocking=False):
                try:
                    with suppress(sqlite3.Error):
                        if self._connection:
                            return work(self._connection)
                finally:
                    self._in_use.release()
            return await self._in_thread(work, _LOCK_WAIT_S)

    async def _in_thread(self, work: Callable[[sqlite3.Connection], T], wait_s: float) -> T:
        loop = asyncio.get_running_loop()
        deadline = time.monotonic() + wait_s
        try:
            return await loop.run_in_executor(self._thread, self._run_blocking, work, deadline)
        except sqlite_space.Emptied:
            return await loop.run_in_executor(self._thread, self._run_blocking, work, deadline)

    def _run_blocking(self, work: Callable[[sqlite3.Connection], T], deadline: float) -> T:
        # Time in the queue counts, or each request would wait out a held lock after all those before it.
        wait_s = max(deadline - time.monotonic(), _SHORTEST_WAIT_S)
        with self._in_use:
            db = self._connection = self._connection or self._connect(wait_s)
            try:
                db.execute(f"pragma busy_timeout = {round(wait_s * 1000)}")
                return work(db)
            except (sqlite3.Error, OSError):
                # A file that was opened while read-only stays so until it is opened again.
                self._disconnect()
                raise
            finally:
                if self._connection:
                    db.execute("pragma busy_timeout = 0")

    def _connect(self, wait_s: float) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its side files the same mode.
            self._path.touch(mode=0o600)
        elif self._path.is_file() and not self._path.stat().st_size:
            # A file that was made to be mounted into a container.
            with suppress(PermissionError):
                self._path.chmod(0o600)
        with ExitStack() as on_failure:
            db = on_failure.enter_context(
                closing(sqlite3.connect(self._path, wait_s, isolation_level=None, check_same_thread=False))
            )
            (version,) = db.execute("pragma user_version").fetchone()
            if version > FORMAT_VERSION:
                raise sqlite3.DatabaseError(too_new(str(self._path), version))
            if version == 0:
                db.execute("pragma auto_vacuum = incremental")
                _use_write_ahead_log(db)
            # With these, only a checkpoint waits for the disk, and only `sqlite_space` makes one.
            db.executescript("pragma synchronous = normal; pragma wal_autocheckpoint = 0")
            # Writing over the log is cheaper than growing it again, so it is cut back only after a large write.
            db.execute(f"pragma journal_size_limit = {2 * sqlite_space.LOG_BYTES}")
            # Some builds write zeros over all that is deleted, which makes a sweep need as much space as it frees.
            db.execute("pragma secure_delete = fast")
            if version < FORMAT_VERSION:
                sqlite_space.add_tables(db, self._path, _TABLES)
            on_failure.pop_all()
        return db

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
            self._room = 0


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    # When two processes create the file together, this one statement fails at once instead of waiting.
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            db.execute("pragma journal_mode = wal")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
