"""Reads the secrets that a config names by `${file:…}`, `${keyring:…}` and `${cmd:…}`, and again when stale."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from toolbridge.config import keychain
from toolbridge.config.documents import FileVersion, read_text, version_of
from toolbridge.core.errors import ConfigError

# A password manager may be waiting for its user's fingerprint.
_COMMAND_TIMEOUT_S = 30
_PIPE_TIMEOUT_S = 1
_MAX_PIPE_BYTES = 2**20
# A secret that is refused again and again is read less and less often.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1, 300

sounds_like_refusal = re.compile(
    r"\b40[13]\b|unauthori[sz]ed|unauthenticated|authentication|forbidden|credentials"
    r"|(?:invalid|expired|bad|revoked|wrong)[ _-](?:\w+[ _-])?(?:token|key|auth)"
    r"|(?:token|key)[ _](?:\w+ )?(?:expired|invalid)",
    re.IGNORECASE,
).search
"""Whether a server's error may be about its credentials. A wrong guess only has them read once more."""


@dataclass(frozen=True)
class NamedSecret:
    """A value that was read from outside the config."""

    value: str = field(repr=False)
    renew: Callable[[], Awaitable[None]] = field(repr=False, compare=False)
    """To be awaited when it is refused. If it has changed, the config with the new value is then in force."""


class SecretSources:
    """Where one config's secrets come from. It is handed from each load of the file to the next."""

    def __init__(self, *, is_users_own: bool = False) -> None:
        self.is_users_own = is_users_own
        """Whether the user chose the file. One that came with a repository gets no keyring and no command."""
        self._reload: Callable[[], Awaitable[None]] | None = None
        self._values: dict[str, str] = {}
        """By source, as in `cmd:gh auth token`."""
        self._fresh_commands: set[str] = set()
        self._files: dict[Path, FileVersion | None] = {}
        self._renewals: dict[str, tuple[float, float]] = {}
        """When each source was last renewed, and the pause before the next time."""

    def from_file(self, path: Path) -> str:
        source = f"file:{path}"
        if not path.is_fifo():
            self._watch(path)
            self._values[source] = read_text(path).strip()
        elif written := _read_pipe(path):
            self._values[source] = written
        elif source not in self._values:
            raise ConfigError(f"{path}: is a pipe, and nothing was written to it in {_PIPE_TIMEOUT_S} s")
        return self._values[source]

    def from_keyring(self, name: str) -> str:
        self._watch(keychain.change_marker())
        if (value := keychain.look_up(name)) is None:
            raise ConfigError(f"the keyring has no secret {name}; run `toolbridge secret set {name}`")
        self._values[f"keyring:{name}"] = value
        return value

    def from_command(self, command: str, folder: Path) -> str:
        """A command may give a new token each time, and its server must not restart for another's sake."""
        source = f"cmd:{command}"
        if source not in self._fresh_commands:
            self._values[source] = _run(command, folder)
            self._fresh_commands.add(source)
        return self._values[source]

    def forget_commands(self) -> None:
        """Have the next load run them all again."""
        self._fresh_commands.clear()

    def within(self, texts: Iterable[str]) -> tuple[NamedSecret, ...]:
        """The secrets that were filled into `texts`."""
        joined = "\n".join(texts)
        return tuple(
            NamedSecret(value, partial(self._renew, source))
            for source, value in self._values.items()
            if value and value in joined
        )

    def changed_files(self) -> dict[Path, FileVersion | None]:
        """The files that are not as they were read, as they are now."""
        now = {path: version_of(path) for path in list(self._files)}
        return {path: version for path, version in now.items() if version != self._files.get(path)}

    def note_files(self, versions: Mapping[Path, FileVersion | None]) -> None:
        """These changes have been seen to."""
        self._files |= versions

    @contextmanager
    def renewing_by(self, reload: Callable[[], Awaitable[None]]) -> Iterator[None]:
        """A secret is read again by loading its config again, so only while that is watched."""
        self._reload = reload
        try:
            yield
        finally:
            self._reload = None

    def _watch(self, path: Path) -> None:
        self._files.setdefault(path, version_of(path))

    async def _renew(self, source: str) -> None:
        now = time.monotonic()
        last, pause = self._renewals.get(source, (now, 0))
        if self._reload is None or now < last + pause:
            return
        is_repeat = now < last + 2 * _LONGEST_PAUSE_S
        pause = min(max(2 * pause, _FIRST_PAUSE_S), _LONGEST_PAUSE_S) if is_repeat else _FIRST_PAUSE_S
        self._renewals[source] = now, pause
        self._fresh_commands.discard(source)
        await self._reload()


def _run(command: str, folder: Path) -> str:
    """Errors name only the program, since its arguments may hold a secret."""
    named = f"the command {''.join(command.split()[:1])!r} of ${{cmd:…}}"
    with subprocess.Popen(
        command,
        shell=True,
        cwd=folder,
        # Under `toolbridge stdio`, our own input is the client's messages.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=_COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill() if sys.platform == "win32" else os.killpg(process.pid, signal.SIGKILL)
            raise ConfigError(f"{named} did not end within {_COMMAND_TIMEOUT_S} s") from None
    if process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise ConfigError(f"{named} exited with code {process.returncode}{last_line and ': '}{last_line}")
    if not (value := output.decode(errors="replace").strip()):
        raise ConfigError(f"{named} printed nothing")
    return value


def _read_pipe(path: Path) -> str:
    """What a writer gives at once. Opening a pipe in the usual way would wait for one for ever."""
    written, deadline = b"", time.monotonic() + _PIPE_TIMEOUT_S
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
            while len(written) < _MAX_PIPE_BYTES and (left := deadline - time.monotonic()) > 0:
                if select.select([pipe], [], [], left)[0]:
                    if (more := pipe.read(_MAX_PIPE_BYTES)) == b"":
                        return written.decode("utf-8-sig", "replace").strip()
                    written += more or b""
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    return ""
