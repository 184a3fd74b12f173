"""Lines of JSON on standard input and output. Threads do the I/O, which works for pipes, files and consoles alike."""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from toolbridge.core.json import Json, dumps

_FLUSH_S = 2


class Pipes:
    def __init__(self, max_line_bytes: int) -> None:
        self._max_line_bytes = max_line_bytes
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        # Whatever else is printed, by any library, must not be taken for protocol.
        os.dup2(2, 1)
        self._loop = asyncio.get_running_loop()
        self._lines = asyncio.Queue[bytes | None]()
        self._outgoing = queue.SimpleQueue[bytes | None]()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    async def lines(self) -> AsyncIterator[bytes | None]:
        """Each line that is not blank, or `None` for one that is too long."""
        while (line := await self._lines.get()) != b"":
            if line is None or not line.isspace():
                yield line

    def send(self, message: Json) -> None:
        self._outgoing.put(dumps(message) + b"\n")

    def close(self) -> None:
        self._outgoing.put(None)
        self._writer.join(_FLUSH_S)

    def _read(self) -> None:
        with suppress(OSError):
            while line := self._input.readline(self._max_line_bytes + 1):
                if len(line) <= self._max_line_bytes:
                    self._deliver(line)
                    continue
                self._deliver(None)
                while line and not line.endswith(b"\n"):
                    line = self._input.readline(self._max_line_bytes)
        self._deliver(b"")

    def _write(self) -> None:
        try:
            with self._output:
                while line := self._outgoing.get():
                    self._output.write(line)
                    self._output.flush()
        except OSError:
            self._deliver(b"")

    def _deliver(self, line: bytes | None) -> None:
        # The loop is closed if the bridge was stopped by a signal.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
