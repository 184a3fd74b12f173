"""Embeddings: the arithmetic on them, the model that makes them, and their cache on disk."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from toolbridge.core.json import digest

Floats = npt.NDArray[np.float32]
Halves = npt.NDArray[np.float16]
Indices = npt.NDArray[np.intp]
OnProgress = Callable[[float], None]
"""Is told what share of some work is done. It may raise to stop the work."""

_MAX_TOKENS = 126
# The model's time grows with its input, and a user is waiting.
_REQUEST_END_TOKENS = 32
# Each pass reads all the weights from memory, which for one short text takes as long as the arithmetic.
# Much larger passes save no more, and blur the vectors.
_PASS_TOKENS = 112
_THREADS = min(os.cpu_count() or 1, 4)

log = logging.getLogger(__name__)

# About 200 MB.
_MAX_ROWS = 200_000
_ROWS_A_WRITE = 256
# Texts that are encoded one by one get the very same vectors on every replica. Up to here that costs under a second.
_MOST_ONE_BY_ONE = 1500
_LOCK_WAIT_S = 2.0


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


def dots(first: Floats, second: Floats) -> Floats:
    """Dot products along the last axis. `@` would wake the BLAS threads, which then spin on every core."""
    products: Floats = np.vecdot(first, second)
    return products


def best(scores: Floats, count: int) -> Indices:
    """The places of the highest scores, best first. Ties go to the earlier place, on every machine."""
    cut = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= cut)
    return places[np.argsort(-scores[places], kind="stable")[:count]]


class Encoder:
    """Turns text into the mean of its token vectors, on ONNX Runtime. Safe to share between threads."""

    def __init__(self, graph: Path, tokenizer: Path) -> None:
        # This is read when the runtime starts, so it comes before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        self._opening, self._closing = self._tokenizer.encode("", padding=None).ids
        probe = self.encode("Which model is this?")
        self.width = len(probe)
        self.fingerprint = digest(probe.round(5).tolist())
        """Names the model by what it computes, so that cached vectors never outlive its weights."""

    def tokenize(self, text: str) -> list[int]:
        # A lone surrogate is legal in JSON, but not in the UTF-8 that the tokenizer takes.
        text = text.encode(errors="ignore").decode()
        return self._tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None).ids

    def common_words(self, count: int) -> list[str]:
        """The first whole words of the vocabulary, which lists them by frequency."""
        vocabulary = self._tokenizer.get_vocab()
        pieces = sorted(vocabulary, key=vocabulary.__getitem__)
        return [piece for piece in pieces if len(piece) > 1 and piece.isascii() and piece.isalpha()][:count]

    def encode(self, text: str) -> Floats:
        return unit(self._run([self.tokenize(text)])[0].mean(axis=0))

    def encode_each(self, texts: Sequence[str]) -> Floats:
        """What `encode` gives for each text, on several cores."""
        with ThreadPoolExecutor(_THREADS, "toolbridge-encoding") as threads:
            return np.array([*threads.map(self.encode, texts)])

    def encode_together(self, texts: Sequence[str]) -> Floats:
        """Quicker, as texts of one length share a pass, but a quantised model's vectors then vary a little."""
        tokens = [self.tokenize(text)[:_MAX_TOKENS] for text in texts]
        order = sorted(range(len(texts)), key=lambda place: len(tokens[place]))
        passes = []
        for length, group in groupby((tokens[place] for place in order), key=len):
            rows, size = list(group), max(_PASS_TOKENS // (length + 2), 1)
            passes += [rows[start : start + size] for start in range(0, len(rows), size)]
        vectors = np.empty((len(texts), self.width), np.float32)
        with ThreadPoolExecutor(_THREADS, "toolbridge-encoding") as threads:
            vectors[order] = np.vstack([*threads.map(lambda rows: self._run(rows).mean(axis=1), passes)])
        return unit(vectors)

    def token_vectors(self, request: str) -> Floats:
        """A row for each token and for the two marks around them. A long request is read at its ends."""
        tokens = self.tokenize(request)
        del tokens[_REQUEST_END_TOKENS:-_REQUEST_END_TOKENS]
        vectors: Floats = self._run([tokens])[0]
        return vectors

    def _run(self, rows: list[list[int]]) -> Floats:
        ids = np.array([[self._opening, *row[:_MAX_TOKENS], self._closing] for row in rows], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors: Floats = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        return vectors


class VectorCache:
    """Vectors on disk, keyed by model and text. It only saves time: nothing fails because of it."""

    def __init__(self, path: Path, on_progress: OnProgress) -> None:
        self._path = path
        self._on_progress = on_progress
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect(path)
        except (OSError, sqlite3.Error) as error:
            self._fall_back(error)

    def embed(self, encoder: Encoder, texts: Sequence[str]) -> Halves:
        return self._cached(encoder, "text", texts)

    def embed_words(self, encoder: Encoder, words: Sequence[str]) -> Floats:
        return self._cached(encoder, "word", words).astype(np.float32)

    def _cached(self, encoder: Encoder, kind: str, items: Sequence[str]) -> Halves:
        keys = {item: digest(encoder.fingerprint, kind, item) for item in items}
        vectors = {item: self._read(key, encoder.width) for item, key in keys.items()}
        missing = [item for item, vector in vectors.items() if vector is None]
        missing.sort(key=lambda item: (len(encoder.tokenize(item)), item))
        is_exact = kind == "text" and len(missing) <= _MOST_ONE_BY_ONE
        encode = encoder.encode_each if is_exact else encoder.encode_together
        done, total = 0, sum(map(len, missing)) or 1
        for start in range(0, len(missing), _ROWS_A_WRITE):
            self._on_progress(done / total)
            part = missing[start : start + _ROWS_A_WRITE]
            # Half precision from the start, so that a ranking is the same whether or not it came from the cache.
            made = dict(zip(part, encode(part).astype(np.float16), strict=True))
            self._write([(keys[item], vector.tobytes()) for item, vector in made.items()])
            vectors |= made
            done += sum(map(len, part))
        return np.array([vectors[item] for item in items], np.float16).reshape(-1, encoder.width)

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
