"""Saves a change to an IDE's file with a backup and a record, and takes such changes back."""

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ValidationError

from toolbridge.config.client_formats import Keys
from toolbridge.config.documents import read_text
from toolbridge.config.servers import BRIDGE, is_the_bridge
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import dig, digest
from toolbridge_server.cli.ides.clients import CLIENTS, Client
from toolbridge_server.cli.ides.editing import EditedFile, write_privately


class SavedEdit(BaseModel):
    """One save of one file."""

    path: Path
    before: str | None
    digest_after: str
    moved: list[Keys]


class MovedServer(BaseModel):
    """One server that went behind the bridge."""

    name: str
    """Its name in the user's config."""
    known_as: str
    """Its name in the client, and so in the client's rules."""
    project: Path | None
    tools: list[str]


class UndoRecord(BaseModel):
    """What is stored for one client. Its field names are a file format."""

    steps: list[SavedEdit] = []
    servers: list[MovedServer] = []
    """Oldest first."""


class UndoLog:
    """The changes that `connect` made to one client's files, kept on disk for `--undo`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._path = _record_path(client)
        try:
            self._record = (
                UndoRecord.model_validate_json(read_text(self._path)) if self._path.exists() else UndoRecord()
            )
        except ValidationError:
            raise ConfigError(
                f"{self._path}: is damaged; delete it, and undo by hand from the backups"
            ) from None

    @property
    def is_empty(self) -> bool:
        return not self._record.steps

    @property
    def moved_servers(self) -> list[MovedServer]:
        return list(self._record.servers)

    def add_servers(self, servers: list[MovedServer]) -> None:
        """They are stored with the next `save`."""
        self._record.servers += servers

    def save(self, file: EditedFile, moved: list[Keys], *, is_in_project: bool) -> Path | None:
        """Write `file`, and return its backup."""
        file, backup = file.rebased(), None
        if file.original is not None:
            # A copy inside a project could be committed, tokens and all.
            backup = _backup_path(self._path.parent if is_in_project else file.path.parent, file.path.name)
            write_privately(backup, file.original)
        step = SavedEdit(path=file.path, before=file.original, digest_after=digest(file.content), moved=moved)
        self._record.steps.append(step)
        self._write_record()
        write_privately(file.path, file.content, keep_mode=True)
        return backup

    def undo(self) -> Iterator[str]:
        """Take back every step, newest first, and say what each did."""
        while self._record.steps:
            yield from self._undo(self._record.steps[-1])
            self._record.steps.pop()
            self._write_record()
        self._path.unlink(missing_ok=True)

    def _undo(self, step: SavedEdit) -> Iterator[str]:
        now, before = EditedFile.open(step.path), EditedFile(step.path, step.before)
        if now.original is None and not step.moved:
            return
        lines = []
        for section in dict.fromkeys(keys[:-1] for keys in step.moved):
            written, restored = before.members(section), {}
            for name in (keys[-1] for keys in step.moved if keys[:-1] == section):
                if dig(now.data, *section, name) is None:
                    restored[name] = written[name]
                    lines.append(f"{name} is back in {step.path}")
                else:
                    lines.append(f"{name} is in {step.path} already, and is left as it is")
            now.update(section, restored)
        section = self._client.format.section
        if is_the_bridge(BRIDGE, dig(now.data, *section, BRIDGE)):
            earlier = before.members(section).get(BRIDGE)
            now.update(section, {BRIDGE: earlier})
            lines += [] if earlier else [f"{BRIDGE} is removed from {step.path}"]
        if digest(now.original) != step.digest_after:
            write_privately(step.path, now.rebased().content, keep_mode=True)
        elif step.before is None:
            step.path.unlink()
        else:
            # Nothing has changed since, so the entries can also have their old order and layout.
            write_privately(step.path, step.before, keep_mode=True)
        yield from lines

    def _write_record(self) -> None:
        write_privately(self._path, self._record.model_dump_json())


def connected_clients(but: Client) -> list[Client]:
    return [each for each in CLIENTS.values() if each is not but and _record_path(each).exists()]


def _record_path(client: Client) -> Path:
    return platformdirs.user_state_path("toolbridge", appauthor=False) / "connections" / f"{client.name}.json"


def _backup_path(folder: Path, name: str) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    paths = (folder / f"{name}.toolbridge-{stamp}{f'-{number}' if number else ''}.bak" for number in count())
    return next(path for path in paths if not path.exists())
