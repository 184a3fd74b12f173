"""The parts that live as long as the bridge does, shared by all its doors."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.execution.toolbox import Toolbox
from toolbridge.memory.archive import Archive
from toolbridge.selection import Selector
from toolbridge.servers.pool import ServerPool
from toolbridge.store import open_store
from toolbridge.telemetry import Telemetry

log = logging.getLogger(__name__)

_INDEX_DELAY_S = 1.0


class Engine:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.activity = Telemetry()
        self.store = open_store(config)
        self.archive = Archive(self.store)
        self.selector = Selector(config.selection)
        self._indexing: asyncio.TimerHandle | None = None
        self.pool = ServerPool(on_change=self._index_soon)

    @classmethod
    @asynccontextmanager
    async def running(cls, config: Config) -> AsyncIterator["Engine"]:
        """Start the servers without waiting for them, and stop them on the way out."""
        engine = cls(config)
        try:
            engine.reload(config)
            yield engine
        finally:
            with anyio.CancelScope(shield=True):
                await engine.pool.close()
                if engine._indexing:
                    engine._indexing.cancel()
                await engine.store.close()
                engine.selector.close()

    @property
    def ready(self) -> bool:
        return self.pool.settled and self.selector.ready

    async def wait_ready(self) -> None:
        await self.pool.wait_settled()
        await self.selector.wait_ready()

    def toolbox(self, caller: Caller, client_tools: frozenset[str] = frozenset()) -> Toolbox:
        return Toolbox(lambda: self.config, self.pool, self.selector, self.store, caller, client_tools)

    def reload(self, config: Config) -> None:
        """Switch to `config`. Servers whose entries are unchanged, or newly broken, keep running."""
        before = self.config
        if (config.store, config.retention_days) != (before.store, before.retention_days):
            log.warning("a change to `store` or `retention_days` takes effect at the next start")
        if config.selection != before.selection:
            self.selector.close()
            self.selector = Selector(config.selection)
        kept = {name: entry for name, entry in before.servers.items() if name in config.broken_servers}
        for name, problem in config.broken_servers.items():
            log.error(
                "%s (server %s %s)",
                problem,
                name,
                "keeps its last good entry" if name in kept else "is left out",
            )
        self.config = config.model_copy(update={"servers": kept | config.servers})
        self.pool.apply(self.config.servers)

    def _index_soon(self) -> None:
        # Servers come up one by one, and a catalogue for each of them would take quadratic time.
        if self.pool.settled:
            self._index()
        elif self._indexing is None:
            self._indexing = asyncio.get_running_loop().call_later(_INDEX_DELAY_S, self._index)

    def _index(self) -> None:
        if self._indexing:
            self._indexing.cancel()
            self._indexing = None
        self.selector.prepare(self.toolbox(Caller()).tools.whole)
