"""The store on one SQLite file, which several processes may share."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from toolbridge.core.json import to_text
from toolbridge.store.interface import FORMAT_VERSION, Entry, Store

T = TypeVar("T")

_LOCK_WAIT_S = 5
_SHORTEST_WAIT_S = 0.02
# A backup or a database browser may read for minutes, and all other work waits behind a checkpoint.
_CHECKPOINT_WAIT_MS = 500
_SWEEP_EVERY_S = 60
# A sweep holds the write lock, so a backlog is cleared a part at a time.
_SWEEP_KEYS = 500
# About this much of the write-ahead log is filled between checkpoints. A small write changes some five pages.
_LOG_BYTES = 8 * 2**20
_BYTES_PER_ENTRY = 5 * 4096

_TABLES = f"""
begin immediate;
create table if not exists keys (key text primary key, expires real not null) without rowid;
create index if not exists keys_by_expiry on keys (expires);
create table if not exists fields (key text, field text, value blob not null, primary key (key, field));
pragma user_version = {FORMAT_VERSION};
commit;
"""
_READ = """
select keys.key, field, fields.value from keys join fields on fields.key = keys.key
where keys.key in (select value from json_each(?)) and expires > ?
"""
_EXPIRED = "select key from keys where expires <= ? limit ?"
_ADD = """
insert or ignore into fields select :key, :field, :value
where (select count(*) from fields where key = :key) < :most_fields
"""


class SqliteStore(Store):
    """Keeps keys and fields in two SQLite tables.

    Most work takes less CPU than a hand-over to a thread, so it is done on the event loop.
    Whatever has to wait, for the disk or for another process's lock, goes to the thread.
    """

    def __init__(self, path: str, retention_s: float) -> None:
        self._path = Path(path)
        self._retention_s = retention_s
        self._connection: sqlite3.Connection | None = None
        self._next_sweep = 0.0
        self._logged_bytes = 0
        self._in_use = threading.Lock()
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")

    async def read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        def select(db: sqlite3.Connection) -> list[dict[str, bytes]]:
            found: dict[str, dict[str, bytes]] = {key: {} for key in keys}
            for key, field, value in db.execute(_READ, (to_text(list(keys)), time.time())):
                found[key][field] = value
            return [found[key] for key in keys]

        return await self._run(select, writing=False)

    async def add(self, entries: Sequence[Entry]) -> list[bool]:
        def insert(db: sqlite3.Connection) -> list[bool]:
            now = time.time()
            with db:
                db.execute("begin immediate")
                renewals = {(entry.key, now + self._retention_s) for entry in entries}
                db.executemany("insert or replace into keys values (?, ?)", renewals)
                return [db.execute(_ADD, entry._asdict()).rowcount == 1 for entry in entries]

        def sweep_and_insert(db: sqlite3.Connection) -> list[bool]:
            self._sweep_and_checkpoint(db)
            return insert(db)

        self._logged_bytes += sum(len(entry.value) + _BYTES_PER_ENTRY for entry in entries)
        if self._logged_bytes < _LOG_BYTES and time.time() < self._next_sweep:
            return await self._run(insert, writing=True)
        self._logged_bytes, self._next_sweep = 0, time.time() + _SWEEP_EVERY_S
        return await self._run(sweep_and_insert, writing=True, is_slow=True)

    async def close(self) -> None:
        def disconnect() -> None:
            with self._in_use:
                self._disconnect()

        await super().close()
        await asyncio.get_running_loop().run_in_executor(self._thread, disconnect)
        self._thread.shutdown()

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
            deadline = time.monotonic() + _LOCK_WAIT_S
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, self._run_blocking, work, deadline)

    def _run_blocking(self, work: Callable[[sqlite3.Connection], T], deadline: float) -> T:
        # Time in the queue counts, or each request would wait out a held lock after all those before it.
        wait_s = max(deadline - time.monotonic(), _SHORTEST_WAIT_S)
        with self._in_use:
            db = self._connection = self._connection or self._connect(wait_s)
            try:
                db.execute(f"pragma busy_timeout = {round(wait_s * 1000)}")
                result = work(db)
                db.execute("pragma busy_timeout = 0")
            except sqlite3.Error:
                # A file that was opened while read-only stays so until it is opened again.
                self._disconnect()
                raise
        return result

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
                raise sqlite3.DatabaseError(
                    f"{self._path} has format {version}; upgrade toolbridge to open it"
                )
            if version == 0:
                _use_write_ahead_log(db)
                db.executescript(_TABLES)
            # With these, only a checkpoint waits for the disk, and only `_sweep_and_checkpoint` makes one.
            db.executescript("pragma synchronous = normal; pragma wal_autocheckpoint = 0")
            # Writing over the log is cheaper than growing it again, so it is cut back only after a large write.
            db.execute(f"pragma journal_size_limit = {2 * _LOG_BYTES}")
            on_failure.pop_all()
        return db

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _sweep_and_checkpoint(self, db: sqlite3.Connection) -> None:
        with db:
            db.execute("begin immediate")
            expired = db.execute(_EXPIRED, (time.time(), _SWEEP_KEYS)).fetchall()
            db.executemany("delete from fields where key = ?", expired)
            db.executemany("delete from keys where key = ?", expired)
        if len(expired) == _SWEEP_KEYS:
            self._next_sweep = 0
        # A passive checkpoint never catches up with a second process, and the log would grow without end.
        (wait_ms,) = db.execute("pragma busy_timeout").fetchone()
        db.execute(f"pragma busy_timeout = {_CHECKPOINT_WAIT_MS}")
        db.execute("pragma wal_checkpoint(restart)")
        db.execute(f"pragma busy_timeout = {wait_ms}")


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
