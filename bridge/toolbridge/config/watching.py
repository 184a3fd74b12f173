"""Reloads a config file when it is saved, or when one of its secrets changes or is refused."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio

from toolbridge.config.documents import version_of
from toolbridge.config.loading import load_config
from toolbridge.config.model import Config
from toolbridge.config.secret_sources import SecretSources
from toolbridge.core.errors import ConfigError

log = logging.getLogger(__name__)

_POLL_S = 0.25
_STARTED_NS = time.time_ns()


async def watch_config(
    path: Path,
    apply: Callable[[Config], None],
    secrets: SecretSources | None = None,
    *,
    tools_only: bool = False,
    workspace: Path | None = None,
    report: Callable[[str | None], None] = lambda problem: None,
) -> None:
    """Hand each new version to `apply`, which may refuse it with a `ConfigError`. Runs until cancelled.

    `secrets` are those of the config in force. `report` is told why each version was refused, or None if it was not.
    """
    sources = secrets or SecretSources()
    one_at_a_time = asyncio.Lock()

    async def reload() -> None:
        async with one_at_a_time:
            try:
                apply(await load_again(path, sources, tools_only=tools_only, workspace=workspace))
            except Exception as error:
                # Whatever one version does, the next must still be read: it may revoke a key.
                problem = (
                    str(error)
                    if isinstance(error, ConfigError)
                    else f"{path}: {type(error).__name__}: {error}"
                )
                report(problem)
                log.error("keeping the last good config: %s", problem)
            else:
                report(None)
                log.info("reloaded %s", path)

    # The server that asks may be stopped by the very reload that it waits for.
    with sources.renewing_by(lambda: asyncio.shield(reload())):
        # Polling follows editors that rename over a file, swapped symlinks and container mounts alike.
        version = version_of(path)
        # The file was loaded a while ago, as the program started, and may have been saved since.
        loaded = None if version and _STARTED_NS <= version.changed_ns <= time.time_ns() else version
        changed_secrets = sources.changed_files()
        while True:
            await asyncio.sleep(_POLL_S)
            previous = version, changed_secrets
            version, changed_secrets = version_of(path), sources.changed_files()
            # A file that changed between two looks may be half written.
            if (version == loaded and not changed_secrets) or (version, changed_secrets) != previous:
                continue
            if version != loaded:
                sources.forget_commands()
            loaded = version
            sources.note_files(changed_secrets)
            await reload()


async def load_again(
    path: Path, secrets: SecretSources | None, *, tools_only: bool, workspace: Path | None
) -> Config:
    """On a thread, since a secret's command or the keyring may take its time."""
    load = partial(load_config, path, tools_only=tools_only, workspace=workspace, secrets=secrets)
    return await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
