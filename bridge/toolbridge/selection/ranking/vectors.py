"""Embeddings: the arithmetic on them, the model that makes them, and their cache on disk."""

import logging
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from toolbridge.core.json import digest

Floats = npt.NDArray[np.float32]
Halves = npt.NDArray[np.float16]
Indices = npt.NDArray[np.intp]

_MAX_TOKENS = 126
# The model's time grows with its input, and a user is waiting.
_REQUEST_END_TOKENS = 32
_THREADS = min(os.cpu_count() or 1, 4)

log = logging.getLogger(__name__)

# About 200 MB.
_MAX_ROWS = 200_000
_BATCH = 64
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
        distinct = list(dict.fromkeys(texts))
        with ThreadPoolExecutor(_THREADS, "toolbridge-encoding") as threads:
            vectors = dict(zip(distinct, threads.map(self.encode, distinct), strict=True))
        return np.array([vectors[text] for text in texts])

    def encode_together(self, texts: Sequence[str]) -> Floats:
        """Much quicker for single words, but a quantised model's vectors then vary with the batch."""
        tokens = [self.tokenize(text) for text in texts]
        by_length = defaultdict(list)
        for place, row in enumerate(tokens):
            by_length[len(row)].append(place)
        vectors = np.empty((len(texts), self.width), np.float32)
        for places in by_length.values():
            vectors[places] = self._run([tokens[place] for place in places]).mean(axis=1)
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
    """Vectors on disk, keyed by model and text. It only saves time: nothing fails because of it.

    `checkpoint` is called often, and may raise to stop the work.
    """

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
