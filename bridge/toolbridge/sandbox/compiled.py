"""The component as native code, which is made once and kept in the user's cache."""

import asyncio
import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
import tempfile
import time
from pathlib import Path

import platformdirs

from toolbridge.sandbox import component
from toolbridge.sandbox.process import kill, start_worker

_KEPT_UNUSED_S = 14 * 24 * 3600


class UnavailableError(Exception):
    """Scripts cannot run here. The message says why."""


def obstacle() -> str | None:
    """Why this installation cannot run scripts, if it cannot."""
    if importlib.util.find_spec("wasmtime") is None:
        return f"wasmtime is not installed; it may have no wheel for {sys.platform} on {platform.machine()}"
    if not (component.HERE / component.file_name()).exists() and not component.can_build():
        return "the sandbox's component was not built; install toolbridge again, and read what the build says"
    return None


class CompiledComponent:
    """Finds the native code, or makes it, away from the event loop."""

    def __init__(self) -> None:
        self._stand_in: tempfile.TemporaryDirectory[str] | None = None

    def is_worth_making_early(self) -> bool:
        """Whether it takes only the compiler, which can be ended at any time, and will outlast this process."""
        if not (component.HERE / component.file_name()).exists():
            return False
        self._private_folder()
        return self._stand_in is None

    async def make(self) -> Path:
        name = component.file_name()
        versions = f"{name.removesuffix(component.SUFFIX)}-wasmtime-{importlib.metadata.version('wasmtime')}"
        try:
            folder = self._private_folder()
            target = folder / f"{versions}.cwasm"
            if not target.exists():
                await _compile(await _built(name, folder), target)
            target.touch()
            _remove_unused(folder)
        except (OSError, component.BuildError) as error:
            raise UnavailableError(f"the sandbox could not be prepared: {error}") from error
        return target

    def close(self) -> None:
        if self._stand_in:
            self._stand_in.cleanup()

    def _private_folder(self) -> Path:
        """Whoever can write there can run code as this user. If the cache won't do, a temporary folder does."""
        folder = platformdirs.user_cache_path("toolbridge") / "sandbox"
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
            is_private = sys.platform == "win32" or (
                status.st_uid == os.getuid() and not status.st_mode & 0o077
            )
            if is_private and os.access(folder, os.W_OK):
                return folder
        self._stand_in = self._stand_in or tempfile.TemporaryDirectory(prefix="toolbridge-sandbox-")
        return Path(self._stand_in.name)


async def _built(name: str, folder: Path) -> Path:
    """The component that came with the wheel or, in a checkout whose guest has changed since, a new one."""
    if (shipped := component.HERE / name).exists():
        return shipped
    if not (folder / name).exists():
        await asyncio.to_thread(component.build, folder / name)
    return folder / name


async def _compile(source: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".compiling-") as scratch:
        made = Path(scratch, target.name)
        process = await start_worker("compile", source, made, stderr=asyncio.subprocess.PIPE)
        try:
            _, said = await process.communicate()
        finally:
            kill(process)
            await process.wait()
        if process.returncode:
            reason = said.decode(errors="replace").strip()[-500:]
            raise component.BuildError(
                f"the compiler ended with status {process.returncode}. {reason}".strip()
            )
        made.replace(target)


def _remove_unused(folder: Path) -> None:
    """Other versions' files, and the scratch folders of a process that was killed."""
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_UNUSED_S:
                remove = shutil.rmtree if path.is_dir() else os.unlink
                remove(path)
