"""Loads the models and indexes each live catalogue in the background, and ranks off the event loop."""

import asyncio
import atexit
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

from cachetools import LRUCache

from toolbridge.core.tools import Catalogue, Tool
from toolbridge.selection.ranking.query import Learned, Match, Query, Ranking

if TYPE_CHECKING:
    from toolbridge.selection.ranking.index import Index
    from toolbridge.selection.ranking.vectors import Encoder, VectorCache

log = logging.getLogger(__name__)

# A conversation keeps its first selection, so a request waits for work that is under way. Both limits count
# from the start of the work, so that a slow download delays only the first requests.
_GRACE_S = 3.0
# A bridge that says it is ready should give its best answer. So a model that is loaded on first need is
# waited for longer, unless the hub has not begun to send it.
_PATIENCE_S = 10.0
# Callers share an index, unless their own servers give them very different tools.
_MAX_INDEXES = 8
# Every ranking goes at least this deep, so that callers with different limits can share one.
_DEPTH = 32

T = TypeVar("T")
_AddModel = Callable[["Index"], None]

# Time for a job to leave native code, where being cut off by the interpreter's exit aborts the process.
_EXIT_WAIT_S = 2.0


class _Stopped(Exception):
    """The job's owner has closed."""


class _Job(Generic[T]):
    """Slow work on a daemon thread. On a pool's thread, a stalled download would keep the process from ending."""

    def __init__(self, work: Callable[[], T], stop: threading.Event) -> None:
        self._future: Future[T] = Future()
        self._future.set_running_or_notify_cancel()
        self._started = time.monotonic()
        self._stop = stop
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="toolbridge-ranking", daemon=True
        )
        atexit.register(self._finish)
        self._thread.start()

    def result(self) -> T:
        return self._future.result()

    async def wait(self, until_age_s: float | None = None) -> None:
        """Wait for the job to end, well or badly, or to have run for so long."""
        timeout = None if until_age_s is None else self._started + until_age_s - time.monotonic()
        if not self._future.done() and (timeout is None or timeout > 0):
            waiter = asyncio.wrap_future(self._future)
            try:
                await asyncio.wait([waiter], timeout=timeout)
            finally:
                waiter.cancel()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._future.set_result(work())
        except Exception as error:
            self._future.set_exception(error)
        finally:
            atexit.unregister(self._finish)

    def _finish(self) -> None:
        self._stop.set()
        self._thread.join(_EXIT_WAIT_S)


class _LiveIndex:
    """One catalogue's index while it is built. It is usable after the first job, and each model improves it."""

    def __init__(self, tools: list[Tool], add_model: _AddModel, stop: threading.Event) -> None:
        self._stop = stop
        self._index = _Job(lambda: _new_index(tools), stop)
        self._jobs: dict[_AddModel, _Job[None]] = {}
        self._recent: LRUCache[object, Ranking] = LRUCache(4)
        self.improve(add_model)

    def improve(self, add_model: _AddModel) -> _Job[None]:
        """The job that adds a model. Only the first call starts it."""

        def work() -> None:
            try:
                add_model(self._index.result())
            except Exception:
                if not self._stop.is_set():
                    log.exception("a model could not index the tools; they are ranked without it")

        if add_model not in self._jobs:
            self._jobs[add_model] = _Job(work, self._stop)
        return self._jobs[add_model]

    async def wait_usable(self) -> None:
        await self._index.wait()

    async def rank(self, tools: Catalogue, query: Query, limit: int, learned: Learned | None) -> Ranking:
        index = self._index.result()
        key = (index.revision, tools, tuple(query.texts), query.last_reply, tuple(query.used), limit, learned)
        if (ranking := self._recent.get(key)) is None:
            ranking = self._recent[key] = await asyncio.to_thread(index.rank, tools, query, limit, learned)
        return ranking

    async def vector(self, query: Query) -> bytes | None:
        await self.wait_usable()
        return await asyncio.to_thread(self._index.result().vector, query)


class Ranker:
    """Ranks the tools of any catalogue for a query. A model is a hub name or a folder, or None to do without."""

    def __init__(self, model: str | None, multilingual_model: str | None) -> None:
        self._model = model
        self._multilingual_model = multilingual_model
        self._indexes: LRUCache[Catalogue, _LiveIndex] = LRUCache(_MAX_INDEXES)
        self._encoders: dict[str, Encoder | None] = {}
        self._found: set[str] = set()
        self._cache: VectorCache | None = None
        self._latest: Catalogue | None = None
        self._waiting: Catalogue | None = None
        self._preparing: _Job[None] | None = None
        self._activity: str | None = None
        self._lock = threading.Lock()
        self._stop = threading.Event()
        # One catalogue at a time, so that the next finds the vectors that they share.
        self._english_lock = threading.Lock()
        self._multilingual_lock = threading.Lock()

    def prepare(self, catalogue: Catalogue) -> None:
        """Index a catalogue in the background. Servers start one by one, so only the newest waits its turn."""
        with self._lock:
            if self._latest not in (None, catalogue):
                self._indexes.pop(self._latest, None)
            self._latest = self._waiting = catalogue
            self._preparing = self._preparing or _Job(self._prepare_waiting, self._stop)

    @property
    def ready(self) -> bool:
        return self._preparing is None

    @property
    def activity(self) -> str | None:
        """The slow work that is under way, in words for a user who waits."""
        return self._activity

    async def wait_ready(self) -> None:
        while job := self._preparing:
            await job.wait()

    async def rank(
        self,
        tools: Catalogue,
        query: Query,
        limit: int,
        learned: Learned | None = None,
        *,
        patient: bool = False,
    ) -> list[Match]:
        """A `patient` caller waits for every model that `query` calls for, however long that takes."""
        if not tools or limit < 1:
            return []
        index, is_ready = self._index_of(tools), self.ready

        async def rank_after(job: _Job[None], model: str | None) -> Ranking:
            await job.wait(None if patient else _GRACE_S)
            if is_ready and model in self._found:
                await job.wait(_PATIENCE_S)
            return await index.rank(tools, query, max(limit, _DEPTH), learned)

        await index.wait_usable()
        ranking = await rank_after(index.improve(self._add_meaning), self._model)
        if ranking.lacks_translation and self._multilingual_model:
            ranking = await rank_after(index.improve(self._add_languages), self._multilingual_model)
        return [_own(match, tools) for match in ranking.matches[:limit]]

    async def vector(self, tools: Catalogue, query: Query) -> bytes | None:
        """The meaning of a request, for an `Example`. None if no model can read it, or if it has none of its own."""
        return await self._index_of(tools).vector(query)

    def close(self) -> None:
        self._stop.set()

    def _prepare_waiting(self) -> None:
        while True:
            with self._lock:
                catalogue, self._waiting = self._waiting, None
                if catalogue is None or self._stop.is_set():
                    self._preparing = None
                    return
            self._index_of(catalogue).improve(self._add_meaning).result()

    def _index_of(self, catalogue: Catalogue) -> _LiveIndex:
        with self._lock:
            if catalogue.whole not in self._indexes:
                tools = list(catalogue.whole.values())
                self._indexes[catalogue.whole] = _LiveIndex(tools, self._add_meaning, self._stop)
            return self._indexes[catalogue.whole]

    def _add_meaning(self, index: "Index") -> None:
        with self._english_lock, self._working():
            if english := self._encoder(self._model, "tools are ranked by words alone"):
                index.add_model(english, self._vector_cache())

    def _add_languages(self, index: "Index") -> None:
        with self._multilingual_lock, self._working():
            if self._multilingual_model not in self._encoders:
                log.info("a request is not in English: loading %s", self._multilingual_model)
            if encoder := self._encoder(
                self._multilingual_model, "requests in other languages find few tools"
            ):
                index.add_multilingual_model(encoder, self._vector_cache())

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._activity = None

    def _encoder(self, source: str | None, otherwise: str) -> "Encoder | None":
        if source and source not in self._encoders:
            self._checkpoint(f"loading the ranking model {source}")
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

        self._cache = self._cache or open_vector_cache(
            lambda share: self._checkpoint(f"indexing new tools, {share:.0%} done")
        )
        return self._cache

    def _checkpoint(self, activity: str) -> None:
        self._activity = activity
        if self._stop.is_set():
            raise _Stopped


def _own(match: Match, tools: Catalogue) -> Match:
    """The index has one tool of each name, and a caller's own list may define it differently."""
    tool = tools[match.tool.name]
    if tool is match.tool:
        return match
    return replace(
        match, tool=tool, gist=match.gist if tool.description == match.tool.description else tool.description
    )


def _new_index(tools: list[Tool]) -> "Index":
    from toolbridge.selection.ranking.index import Index

    return Index(tools)
