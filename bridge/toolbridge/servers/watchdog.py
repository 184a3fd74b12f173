"""Clears up after servers' processes, even if the bridge is killed outright.

One shell waits on a pipe for all of them. Each line tells it which are running, and the pipe's end that we are gone.
"""

import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

TREE_MARK = "TOOLBRIDGE_PROCESS_TREE"
"""A server's descendants inherit this variable. On Linux it finds those that left its group and lost their parent."""

# Both scripts take their trees as GROUP:MARK.
_KILL_STRAYS = f"""
for tree in $trees; do
    for path in $(grep -lzxF "{TREE_MARK}=${{tree#*:}}" /proc/[0-9]*/environ); do
        path=${{path#/proc/}}; kill -s KILL "${{path%/*}}"
    done
done
"""
_WATCH = f"""
while read -r line; do trees=$line; done
[ -n "$trees" ] || exit
for tree in $trees; do kill -s TERM -- "-${{tree%:*}}"; done
sleep 1
for tree in $trees; do kill -s KILL -- "-${{tree%:*}}"; done
{_KILL_STRAYS}
"""
_SWEEP_S = 1.5


class _Watchdog:
    """The shell, which runs only while there is something to watch. Bridges on several threads may share it."""

    def __init__(self) -> None:
        self._trees: set[str] = set()
        self._shell: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def watch(self, tree: str) -> None:
        with self._lock:
            self._trees.add(tree)
            self._report()

    def release(self, tree: str) -> None:
        with self._lock:
            self._trees.remove(tree)
            self._report()

    def _report(self) -> None:
        if self._shell is None or self._shell.poll() is not None:
            self._shell = _start_shell(_WATCH)
        line = f"{' '.join(self._trees)}\n".encode()
        if not self._trees:
            self._shell.communicate(line)
        elif self._shell.stdin:
            with suppress(BrokenPipeError):
                self._shell.stdin.write(line)


_WATCHDOG = _Watchdog()


@asynccontextmanager
async def watched(group: int, mark: str) -> AsyncIterator[None]:
    """Watch a process group, and on the way out kill whatever still has `mark` for its `TREE_MARK`."""
    if sys.platform == "win32":
        yield
        return
    tree = f"{group}:{mark}"
    _WATCHDOG.watch(tree)
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True), suppress(subprocess.TimeoutExpired):
            sweep = _start_shell(f"trees={tree}{_KILL_STRAYS}")
            _WATCHDOG.release(tree)
            await anyio.to_thread.run_sync(sweep.communicate, None, _SWEEP_S)


def _start_shell(script: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", script],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
