"""Reloads a config file when it is saved."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from toolbridge.config.loading import load_config
from toolbridge.config.model import Config
from toolbridge.core.errors import ConfigError

log = logging.getLogger(__name__)

_POLL_S = 0.25
_STARTED_NS = time.time_ns()


class _Version(NamedTuple):
    inode: int
    changed_ns: int
    touched_ns: int
    """Moves also when a copy keeps its source's time, or when a file is made readable."""
    size: int


async def watch_config(
    path: Path,
    apply: Callable[[Config], None],
    *,
    tools_only: bool = False,
    workspace: Path | None = None,
    report: Callable[[str | None], None] = lambda problem: None,
) -> None:
    """Hand each new version to `apply`, which may refuse it with a `ConfigError`. Runs until cancelled.

    `report` is told why each version was refused, or None if it was not.
    """
    # Polling one file follows editors that rename over it, swapped symlinks and container mounts alike.
    seen = _version(path)
    # The file was loaded a while ago, as the program started, and may have been saved since.
    loaded = None if seen and _STARTED_NS <= seen.changed_ns <= time.time_ns() else seen
    while True:
        await asyncio.sleep(_POLL_S)
        previous, seen = seen, _version(path)
        # A file that changed between two looks may be half written.
        if seen == loaded or seen != previous:
            continue
        loaded = seen
        try:
            apply(load_config(path, tools_only=tools_only, workspace=workspace))
        except Exception as error:
            # Whatever one version does, the next must still be read: it may revoke a key.
            problem = (
                str(error) if isinstance(error, ConfigError) else f"{path}: {type(error).__name__}: {error}"
            )
            report(problem)
            log.error("keeping the last good config: %s", problem)
        else:
            report(None)
            log.info("reloaded %s", path)


def _version(path: Path) -> _Version | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Version(status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
