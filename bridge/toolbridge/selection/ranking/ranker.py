"""Loads the models and indexes each live catalogue in the background, and ranks off the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cachetools import LRUCache

from toolbridge.core.tools import Catalogue, Tool
from toolbridge.selection.ranking.background import Job, Stopped
from toolbridge.selection.ranking.need import Match, Query, Ranking

if TYPE_CHECKING:
    from toolbridge.selection.ranking.encoder import Encoder
    from toolbridge.selection.ranking.index import Index
    from toolbridge.selection.ranking.vector_cache import VectorCache

log = logging.getLogger(__name__)

# A conversation keeps its first selection, so a request waits for work that is under way. Both limits count
# from the start of the work, so that a slow download delays only the first requests.
_GRACE_S = 3.0
# A bridge that says it is ready should give its best answer. So a model that is loaded on first need is
# waited for longer, unless the hub has not begun to send it.
_PATIENCE_S = 10.0
# Callers who forward their own credentials may each see a catalogue of their own.
_MAX_INDEXES = 8
# Every ranking goes at least this deep, so that callers with different limits can share one.
_DEPTH = 32


@dataclass
class _Stages:
    """The work on one catalogue. Each stage improves the same index, which is usable after the first."""

    words: "Job[Index]"
    meaning: Job[None]
    languages: Job[None] | None = None
    _recent: LRUCache[object, Ranking] = field(default_factory=lambda: LRUCache(4))

    async def rank(self, tools: Catalogue, need: Query, limit: int) -> Ranking:
        index = self.words.future.result()
        key = (index.models, tools, tuple(need.texts), need.last_reply, tuple(need.used), limit)
        if (ranking := self._recent.get(key)) is None:
            ranking = self._recent[key] = await asyncio.to_thread(index.rank, tools, need, limit)
        return ranking


class Ranker:
    """A model is a hub name or a folder, or None to do without."""

    def __init__(self, model: str | None, multilingual_model: str | None) -> None:
        self._model = model
        self._multilingual_model = multilingual_model
        self._stages: LRUCache[Catalogue, _Stages] = LRUCache(_MAX_INDEXES)
        self._encoders: dict[str, Encoder | None] = {}
        self._found: set[str] = set()
        self._cache: VectorCache | None = None
        self._latest: Catalogue | None = None
        self._waiting: Catalogue | None = None
        self._preparing: Job[None] | None = None
        self._lock = threading.Lock()
        self._stop = threading.Event()
        # One catalogue at a time, so that the next finds the vectors that they share.
        self._english_turn = threading.Lock()
        self._multilingual_turn = threading.Lock()

    def prepare(self, catalogue: Catalogue) -> None:
        """Index a catalogue in the background. Servers start one by one, so only the newest waits its turn."""
        with self._lock:
            if self._latest not in (None, catalogue):
                self._stages.pop(self._latest, None)
            self._latest = self._waiting = catalogue
            self._preparing = self._preparing or Job(self._prepare_waiting, self._stop)

    @property
    def ready(self) -> bool:
        return self._preparing is None

    async def wait_ready(self) -> None:
        while job := self._preparing:
            await job.wait()

    async def rank(self, tools: Catalogue, need: Query, limit: int, *, patient: bool = False) -> list[Match]:
        """A `patient` caller waits for every model that `need` calls for, however long that takes."""
        if not tools or limit < 1:
            return []
        stages, is_ready = self._stages_of(tools), self.ready

        async def rank_after(job: Job[None], model: str | None) -> Ranking:
            await job.wait(None if patient else _GRACE_S)
            if is_ready and model in self._found:
                await job.wait(_PATIENCE_S)
            return await stages.rank(tools, need, max(limit, _DEPTH))

        await stages.words.wait()
        ranking = await rank_after(stages.meaning, self._model)
        if ranking.lacks_translation and self._multilingual_model:
            stages.languages = stages.languages or self._improve(stages.words, self._add_languages)
            ranking = await rank_after(stages.languages, self._multilingual_model)
        return ranking.matches[:limit]

    def close(self) -> None:
        self._stop.set()

    def _prepare_waiting(self) -> None:
        while True:
            with self._lock:
                catalogue, self._waiting = self._waiting, None
                if catalogue is None or self._stop.is_set():
                    self._preparing = None
                    return
            self._stages_of(catalogue).meaning.future.result()

    def _stages_of(self, catalogue: Catalogue) -> _Stages:
        with self._lock:
            if catalogue.whole not in self._stages:
                tools = list(catalogue.whole.values())
                words = Job(lambda: _new_index(tools), self._stop)
                self._stages[catalogue.whole] = _Stages(words, self._improve(words, self._add_meaning))
            return self._stages[catalogue.whole]

    def _improve(self, words: "Job[Index]", add: "Callable[[Index], None]") -> Job[None]:
        def work() -> None:
            try:
                add(words.future.result())
            except Exception:
                if not self._stop.is_set():
                    log.exception("a model could not index the tools; they are ranked without it")

        return Job(work, self._stop)

    def _add_meaning(self, index: "Index") -> None:
        with self._english_turn:
            if english := self._encoder(self._model, "tools are ranked by words alone"):
                index.add_model(english, self._vector_cache())

    def _add_languages(self, index: "Index") -> None:
        with self._multilingual_turn:
            if self._multilingual_model not in self._encoders:
                log.info("a request is not in English: loading %s", self._multilingual_model)
            if encoder := self._encoder(
                self._multilingual_model, "requests in other languages find few tools"
            ):
                index.add_multilingual_model(encoder, self._vector_cache())

    def _encoder(self, source: str | None, otherwise: str) -> "Encoder | None":
        if source and source not in self._encoders:
            self._checkpoint()
            try:
                from toolbridge.selection.ranking.models import load_model

                self._encoders[source] = load_model(source, lambda: self._found.add(source))
            except Exception as error:
                reason = str(error).partition("\n")[0] or type(error).__name__
                log.warning("%s, as the model %s could not be loaded: %s", otherwise, source, reason)
                self._encoders[source] = None
        return self._encoders[source] if source else None

    def _vector_cache(self) -> "VectorCache":
        from toolbridge.selection.ranking.models import open_vector_cache

        self._cache = self._cache or open_vector_cache(self._checkpoint)
        return self._cache

    def _checkpoint(self) -> None:
        if self._stop.is_set():
            raise Stopped


def _new_index(tools: list[Tool]) -> "Index":
    from toolbridge.selection.ranking.index import Index

    return Index(tools)
