"""Vectors on disk, keyed by model and text. The cache only saves time: nothing fails because of it."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from toolbridge.core.json import digest
from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.vectors import Floats, Halves

log = logging.getLogger(__name__)

# About 200 MB.
_MAX_ROWS = 200_000
_BATCH = 64
_LOCK_WAIT_S = 2.0


class VectorCache:
    """`checkpoint` is called often, and may raise to stop the work."""

    def __init__(self, path: Path, checkpoint: Callable[[], None]) -> None:
        self._path = path
        self._checkpoint = checkpoint
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect(path)
        except (OSError, sqlite3.Error) as error:
            self._fall_back(error)

    def embed(self, encoder: Encoder, texts: Sequence[str]) -> Halves:
        return self._cached(encoder, "text", texts, encoder.encode_each)

    def embed_words(self, encoder: Encoder, words: Sequence[str]) -> Floats:
        return self._cached(encoder, "word", words, encoder.encode_together).astype(np.float32)

    def _cached(
        self, encoder: Encoder, kind: str, items: Sequence[str], encode: Callable[[list[str]], Floats]
    ) -> Halves:
        # Half precision from the start, so that a ranking is the same whether or not it came from the cache.
        vectors = np.empty((len(items), encoder.width), np.float16)
        for start in range(0, len(items), _BATCH):
            self._checkpoint()
            missing = {}
            for place, item in enumerate(items[start : start + _BATCH], start):
                key = digest(encoder.fingerprint, kind, item)
                if (vector := self._read(key, encoder.width)) is None:
                    missing[place] = key
                else:
                    vectors[place] = vector
            if missing:
                vectors[list(missing)] = encode([items[place] for place in missing])
                self._write([(key, vectors[place].tobytes()) for place, key in missing.items()])
        return vectors

    def _read(self, key: str, width: int) -> Halves | None:
        with self._lock:
            try:
                row = self._database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone()
            except sqlite3.Error as error:
                self._fall_back(error)
                return None
        if row is None or not isinstance(row[0], bytes) or len(row[0]) != 2 * width:
            return None
        vector = np.frombuffer(row[0], np.float16)
        return vector if abs(np.linalg.norm(vector.astype(np.float32)) - 1) < 0.01 else None

    def _write(self, rows: list[tuple[str, bytes]]) -> None:
        with self._lock:
            try:
                _insert(self._database, rows)
            except sqlite3.Error as error:
                self._fall_back(error)
                _insert(self._database, rows)

    def _fall_back(self, error: Exception) -> None:
        log.info("tool vectors are kept in memory, as %s cannot be used: %s", self._path, error)
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            # The next start makes a new one.
            with suppress(OSError):
                self._path.unlink()
        self._database = _connect(":memory:")


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=_LOCK_WAIT_S, check_same_thread=False)
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT UNIQUE, vector BLOB)")
    return database


def _insert(database: sqlite3.Connection, rows: list[tuple[str, bytes]]) -> None:
    with database:
        database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)
        database.execute("DELETE FROM vectors WHERE rowid <= last_insert_rowid() - ?", (_MAX_ROWS,))
