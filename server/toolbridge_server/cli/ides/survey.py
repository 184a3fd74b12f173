"""Reads what one IDE has: its servers, and the rules and hooks that bear on them."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbridge.config.client_formats import OURS, Keys, entries_in
from toolbridge.config.client_rules import Rule, restrictions_for
from toolbridge.config.documents import texts_at
from toolbridge.config.loading import PROJECTS
from toolbridge.config.servers import is_switched_off, is_the_bridge
from toolbridge.config.variables import expressions_in
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at
from toolbridge_server.cli.ides.clients import Client, existing_files, named_folders, server_files
from toolbridge_server.cli.ides.editing import EditedFile
from toolbridge_server.cli.ides.hooks import Hook, agent_hook, hooks_in, script_hook
from toolbridge_server.cli.ides.portable_entries import portable_entry, says_something, with_inherited


@dataclass(eq=False)
class ListedServer:
    """One server as a client lists it."""

    file: EditedFile
    keys: Keys
    written: Any
    project: Path | None

    @property
    def name(self) -> str:
        return self.keys[-1]


@dataclass(frozen=True)
class SettingsFile:
    """A file that may hold a client's rules."""

    file: EditedFile
    project: Path | None
    is_managed: bool
    """Whether it is an administrator's."""


class Survey:
    """The servers, rules and hooks of one client, read from its user-wide files and its projects' files.

    Raises `ConfigError` if a user-wide file cannot be read. A project's is noted in `unreadable`.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self.servers: list[ListedServer] = []
        self.rules: dict[Path | None, list[Rule]] = defaultdict(list)
        """By project, with the user-wide ones under None."""
        self.hooks: list[Hook] = []
        self.settings: list[SettingsFile] = []
        self.unreadable: dict[Path, str] = {}
        """What is wrong, by project."""
        folders = named_folders()
        self.files = [EditedFile.open(path) for path in server_files(client)]
        in_use = [
            file for file in self.files if object_at(file.data, *client.for_file(file.path).format.section)
        ]
        self.entry_files = in_use or self.files[:1]
        """The files that get the bridge's entry."""
        self._read(self.files, folders, None)
        self.project = self._current_project()
        projects = [self.project] if self.project else []
        for file in self.files:
            # Claude Code and Codex list the projects that they have been used in.
            for name, own in object_at(file.data, PROJECTS).items():
                projects.append(Path(name))
                self._take_servers(file, Path(name), (PROJECTS, name))
                self.rules[Path(name)] += client.format.rules(object_at(own))
        for project in dict.fromkeys(projects):
            if project.is_absolute() and project != Path.home():
                self._read_project(project)

    def rules_in(self, project: Path | None) -> list[Rule]:
        return self.rules[None] + (self.rules[project] if project else [])

    def settings_for(self, project: Path | None) -> list[EditedFile]:
        """The files that bear on a server of this project, or on a user-wide one, but for an administrator's."""
        own = (each for each in self.settings if not each.is_managed)
        return [each.file for each in own if project is None or each.project in (None, project)]

    def entry_of(self, server: ListedServer) -> Json:
        """The entry as the user's config would hold it. Raises `ConfigError` with the reason if it cannot."""
        if is_switched_off(server.written):
            raise ConfigError("it is switched off")
        if rule := restrictions_for(server.name, self.rules_in(server.project)).switched_off_by:
            raise ConfigError(f"it is switched off by {rule}")
        path = server.file.path
        entry = portable_entry(
            server.written, ".".join(server.keys), self.client.for_file(path).format, path.parent
        )
        if "command" not in entry and "url" not in entry:
            raise ConfigError('it has no "command" and no "url"')
        for expression in expressions_in(entry):
            if expression.startswith(("input:", "command:", "config:")):
                raise ConfigError(f"only {self.client.title} can fill in ${{{expression}}}")
        if self.client.inherits:
            entry = with_inherited(server.name, entry, self.client.withholds)
        return {key: value for key, value in entry.items() if says_something(key, value)}

    def _current_project(self) -> Path | None:
        client, here = self.client, Path.cwd()
        places = (*self._project_files, *client.settings, *client.scripts, *client.agents)
        for folder in (here, *here.parents):
            if folder == Path.home():
                break
            if (folder / ".git").exists() or existing_files(places, {"project": folder}):
                return folder
        return None if here == Path.home() else here

    @property
    def _project_files(self) -> list[str]:
        return [f"project/{name}" for name in self.client.format.project_files]

    def _read_project(self, project: Path) -> None:
        folders = {"project": project}
        own = {file.path for file in self.files}
        try:
            paths = [path for path in existing_files(self._project_files, folders) if path not in own]
            self._read([EditedFile.open(path) for path in paths], folders, project)
        except ConfigError as error:
            self.unreadable[project] = str(error)

    def _read(self, files: list[EditedFile], folders: dict[str, Path], project: Path | None) -> None:
        client = self.client
        for file in files:
            self._take_servers(file, project)
        files = files + [EditedFile.open(path) for path in existing_files(client.settings, folders)]
        managed = existing_files(
            client.settings, {name: path for name, path in folders.items() if "_admin" in name}
        )
        named = [name for file in files for key in client.rule_paths for name in texts_at(file.data, key)]
        for file in files + [EditedFile.open(path) for name in named for path in _rule_files(name)]:
            self.settings.append(SettingsFile(file, project, file.path in managed))
            self.rules[project] += client.format.rules(file.data)
            self.hooks += hooks_in(file.data, file.path, project)
        for place, read in client.switches.items():
            for path in existing_files([place], folders):
                self.rules[project] += read(EditedFile.open(path).data)
        self.hooks += map(script_hook, existing_files(client.scripts, folders))
        self.hooks += map(agent_hook, existing_files(client.agents, folders))

    def _take_servers(self, file: EditedFile, project: Path | None, within: Keys = ()) -> None:
        known = self.client.for_file(file.path).format
        section = (*within, *known.section)
        try:
            entries = list(entries_in(file.data, within, known if project else OURS))
        except ConfigError as error:
            raise ConfigError(f"{file.path}: {error}") from None
        self.servers += [
            ListedServer(file, keys, written, project)
            for keys, written in entries
            if (keys[: len(section)] == section or len(keys) == 1) and not is_the_bridge(keys[-1], written)
        ]


def _rule_files(name: str) -> list[Path]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    return sorted(path.glob("*.toml")) if path.is_dir() else [path]
