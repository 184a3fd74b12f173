"""The bridge's end of a worker process."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path
from typing import Self

from toolbridge.sandbox.frames import HEADER, STOPPED, frame

LARGEST_FRAME_MB = 32
"""The bridge parses each frame whole, and does nothing else meanwhile."""

# What Python needs to start and to find its packages. A worker is given none of the bridge's secrets.
_KEPT_VARIABLES = ("PYTHON", "HOME", "APPDATA", "USERPROFILE", "SYSTEMROOT", "LD_LIBRARY_PATH")


async def start_worker(*arguments: str | Path, stderr: int | None = None) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        # Without -P, a file in the working folder could stand in for any module.
        *(sys.executable, "-P", "-m", "toolbridge.sandbox.worker", *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
        env={name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)},
        # Ctrl-C is for the bridge, which ends its workers itself.
        start_new_session=True,
    )


def kill(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()


class WorkerProcess:
    """A running worker, to which frames are sent and from which they are read."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout

    @classmethod
    async def start(cls, compiled: Path) -> Self:
        return cls(await start_worker("serve", compiled))

    @property
    def is_alive(self) -> bool:
        return not self._output.at_eof()

    def send(self, kind: bytes, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(frame(kind, data))

    async def receive(self) -> tuple[bytes, bytes]:
        try:
            kind, length = HEADER.unpack(await self._output.readexactly(HEADER.size))
            if length > LARGEST_FRAME_MB << 20:
                return STOPPED, b"output"
            return kind, await self._output.readexactly(length)
        except (asyncio.IncompleteReadError, ConnectionError):
            return STOPPED, b"the process ended"

    def kill(self) -> None:
        kill(self._process)

    async def wait_ended(self) -> None:
        # A process counts as ended only once its pipes are empty.
        while await self._output.read(1 << 20):
            pass
        self._input.close()
        await self._process.wait()
