"""Turns text into vectors with a sentence-embedding model on ONNX Runtime."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from toolbridge.core.json import digest
from toolbridge.selection.ranking.vectors import Floats, unit

_MAX_TOKENS = 126
# The model's time grows with its input, and a user is waiting.
_REQUEST_END_TOKENS = 32
_THREADS = min(os.cpu_count() or 1, 4)


class Encoder:
    """A model whose sentence vector is the mean of its token vectors. Safe to share between threads."""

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
