"""Keeps a SQLite store no larger than what it holds, and able to recover from a full disk.

SQLite writes each change to a log first, and a checkpoint copies the log into the file. So even a deletion needs free
space, and a log that the file has no room for can never be emptied. Two rules keep the store out of that trap: nothing
is added unless some space will be left, and what has expired is deleted in steps that fit in it.
"""

import errno
import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

# About this much of the log is filled between checkpoints.
LOG_BYTES = 8 * 2**20
# What is left free on the disk, for deleting.
_RESERVE_BYTES = 2**20
# Free pages up to this size are kept for the next writes.
_SPARE_BYTES = 2**20
# A backup or a database browser may read for minutes, and all other work waits behind a checkpoint.
_CHECKPOINT_WAIT_MS = 500
# A step holds the write lock, so a backlog is cleared a part at a time. The later sizes are for a full disk.
_STEP_KEYS = (200, 16, 1)
_PAGES_PER_KEY = 8
# How long a write that finds no room waits for some to be made.
_SWEEP_FOR_S = 1.0

_EXPIRE_HISTORY = (
    *(
        f"delete from {table} where serial in (select serial from history where expires <= ? order by expires limit ?)"
        for table in ("history_lines", "history")
    ),
    """delete from tallies where (dimension, length, start, name) in
    (select dimension, length, start, name from tallies where expires <= ? limit ?)""",
)

_INCREMENTAL = 2
_OUT_OF_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)


class Emptied(sqlite3.Error):
    """The file has been emptied, and must be opened again."""


def make_room(db: sqlite3.Connection, path: Path, size: int) -> int:
    """Empty the log, and say how many bytes may be added before this is called again. Raises if `size` may not."""
    deadline = time.monotonic() + _SWEEP_FOR_S
    while (room := _room(db, path)) < size:
        if time.monotonic() > deadline or not sweep(db, path):
            raise OSError(errno.ENOSPC, "the disk is full", str(path))
    return min(room, LOG_BYTES)


def add_tables(db: sqlite3.Connection, path: Path, script: str) -> None:
    """Run a migration. A store that has filled its disk is swept first, in the format that it has."""
    try:
        db.executescript(script)
    except sqlite3.OperationalError as error:
        db.rollback()
        if error.sqlite_errorcode not in _OUT_OF_SPACE or not _pragma(db, "user_version"):
            raise
        make_room(db, path, 1)
        db.executescript(script)


def sweep(db: sqlite3.Connection, path: Path) -> bool:
    """One step of deleting what has expired and giving its space back. Says whether there was anything to do."""
    for keys in _STEP_KEYS:
        with suppress(_NoSpace):
            return _sweep(db, path, keys)
    _empty_if_all_expired(db, path)
    return False


def erase(db: sqlite3.Connection, delete: Callable[[sqlite3.Connection], None]) -> None:
    """Run `delete` so that the bytes of what it deletes are in neither the file nor the log."""
    # Writing zeros over them takes space. With none, the next sweep cuts their pages off the file.
    for zeros in ("on", "fast"):
        db.execute(f"pragma secure_delete = {zeros}")
        try:
            with db:
                db.execute("begin immediate")
                delete(db)
            break
        except sqlite3.OperationalError as error:
            if zeros == "fast" or error.sqlite_errorcode not in _OUT_OF_SPACE:
                raise
    db.execute("pragma secure_delete = fast")
    _checkpoint(db, "truncate")


class _NoSpace(Exception):
    """A step was too large for the disk."""


def _sweep(db: sqlite3.Connection, path: Path, keys: int) -> bool:
    if _checkpoint(db, "restart") == "in use":
        return False
    try:
        return _delete_expired(db, keys) or _shrink(db, path, keys * _PAGES_PER_KEY)
    except sqlite3.OperationalError as error:
        raise _NoSpace if error.sqlite_errorcode in _OUT_OF_SPACE else error from None


def _empty_if_all_expired(db: sqlite3.Connection, path: Path) -> None:
    """The way out when the disk has no room to delete even one key, as when another program has filled it."""
    tables = ("keys", "history") if _has_history(db) else ("keys",)
    live = " union all ".join(f"select 1 from {table} where expires > :now" for table in tables) + " limit 1"
    if db.execute(live, {"now": time.time()}).fetchall():
        return
    # This lock is granted only if no other process has the file open.
    db.execute("pragma locking_mode = exclusive")
    db.execute("begin exclusive")
    if db.execute(live, {"now": time.time()}).fetchall():
        raise sqlite3.OperationalError("the store was written to while it was being emptied")
    # In this order a crash does no harm: SQLite discards the log of an empty file.
    os.truncate(path, 0)
    os.truncate(_log(path), 0)
    raise Emptied


def _delete_expired(db: sqlite3.Connection, most: int) -> bool:
    with db:
        db.execute("begin immediate")
        bounds = (time.time(), most)
        expired = db.execute("select key from keys where expires <= ? limit ?", bounds).fetchall()
        delete_keys(db, expired)
        statements = _EXPIRE_HISTORY if _has_history(db) else ()
        of_history = sum(db.execute(statement, bounds).rowcount for statement in statements)
    return bool(expired or of_history)


def _has_history(db: sqlite3.Connection) -> bool:
    return _pragma(db, "user_version") > 1


def delete_keys(db: sqlite3.Connection, keys: list[tuple[str]]) -> None:
    db.executemany("delete from fields where key = ?", keys)
    db.executemany("delete from keys where key = ?", keys)


def _shrink(db: sqlite3.Connection, path: Path, pages: int) -> bool:
    free = _bytes(db, "freelist_count")
    if free <= _SPARE_BYTES:
        return False
    if _pragma(db, "auto_vacuum") == _INCREMENTAL:
        db.executescript(f"pragma incremental_vacuum({pages})")
    else:
        # A file that was made without that setting has to be rewritten once, which copies what it holds twice.
        used = _bytes(db, "page_count") - free
        if used > free or 2 * used > shutil.disk_usage(path).free + _log_size(path):
            return False
        db.executescript("pragma auto_vacuum = incremental; vacuum")
    if _bytes(db, "freelist_count") <= _SPARE_BYTES:
        _checkpoint(db, "truncate")
    return True


def _room(db: sqlite3.Connection, path: Path) -> int:
    outcome = _checkpoint(db, "restart")
    if outcome == "no space":
        return 0
    # What is added takes space twice: in the log and in the file. Each first uses what it has already.
    disk = shutil.disk_usage(path).free - _RESERVE_BYTES
    log, pages = _log_size(path), _bytes(db, "freelist_count")
    if outcome == "in use":
        # The log can only grow until its reader is done, and then all of it has to fit in the file.
        return (disk - log) // 2
    return min(disk + log, max(disk, 0) + pages, (disk + log + pages) // 2)


def _checkpoint(db: sqlite3.Connection, mode: str) -> Literal["done", "in use", "no space"]:
    """Copy the log into the file. Never passive: that does not catch up with a second process."""
    wait_ms = _pragma(db, "busy_timeout")
    db.execute(f"pragma busy_timeout = {_CHECKPOINT_WAIT_MS}")
    try:
        ((is_busy, _, _),) = db.execute(f"pragma wal_checkpoint({mode})")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode not in _OUT_OF_SPACE:
            raise
        return "no space"
    finally:
        db.execute(f"pragma busy_timeout = {wait_ms}")
    return "in use" if is_busy else "done"


def _log(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def _log_size(path: Path) -> int:
    return _log(path).stat().st_size if _log(path).exists() else 0


def _bytes(db: sqlite3.Connection, count: str) -> int:
    return _pragma(db, count) * _pragma(db, "page_size")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"pragma {name}").fetchone()[0])
