"""Reads what one IDE has: its servers, the variables that they inherit, and the rules and hooks that bear on them."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from toolbridge.config.client_formats import Keys, entries_in
from toolbridge.config.client_rules import Rule, limits_for
from toolbridge.config.documents import table_at, texts_at
from toolbridge.config.loading import PROJECTS
from toolbridge.config.servers import is_the_bridge, start_in_workspace
from toolbridge.config.spellings import is_switched_off, map_text, respell
from toolbridge.config.variables import PLACEHOLDER, expressions_in
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge_server.cli.ides.clients import Client, existing_files, locate, named_folders
from toolbridge_server.cli.ides.editing import EditedFile
from toolbridge_server.cli.ides.hooks import Hook, agent_hook, hooks_in, script_hook

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# In our spelling, `$${NAME}` is a `${NAME}` that is left for the server's own shell.
_FOR_A_SHELL = re.compile(r"\$(?:\$\{)?([A-Za-z_]\w*)", re.ASCII)
# Words of a command line that say nothing about which product a server is for.
_COMMON_WORDS = set("API BUN CLI LATEST LOCAL MCP NODE NPM NPX PIP PYTHON RUN SERVER TOOLS USER UVX".split())
# The bridge's own keys are never passed on by a guess.
_OWN_WORDS = {"ANTHROPIC", "OPENAI", "TOOLBRIDGE"}
# Variables that a product reads, and that do not start with its name.
_OF_PRODUCTS = {
    "AWSLABS": ("AWS_",),
    "GCLOUD": ("GOOGLE_", "CLOUDSDK_"),
    "GIT": ("SSH_AUTH_SOCK",),
    "GITHUB": ("GH_",),
    "K8S": ("KUBECONFIG",),
    "KUBERNETES": ("KUBECONFIG",),
    "POSTGRES": ("PG",),
}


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
        self.unreadable: dict[Path, str] = {}
        """What is wrong, by project."""
        folders = named_folders()
        paths = existing_files(client.files, folders) or [locate(client.new_file or client.files[0], folders)]
        self.files = [EditedFile.open(path) for path in paths]
        self._read(self.files, folders, None)
        self.project = self._current_project()
        projects = [self.project] if self.project else []
        for file in self.files:
            # Claude Code and Codex list the projects that they have been used in.
            for name, own in table_at(file.data, PROJECTS).items():
                projects.append(Path(name))
                self._take_servers(file, Path(name), (PROJECTS, name))
                self.rules[Path(name)] += client.format.rules(table_at(own))
        for project in dict.fromkeys(projects):
            if project.is_absolute() and project != Path.home():
                self._read_project(project)

    def rules_in(self, project: Path | None) -> list[Rule]:
        return self.rules[None] + (self.rules[project] if project else [])

    def entry_of(self, server: ListedServer) -> Json:
        """The entry as the user's config would hold it. Raises `ConfigError` with the reason if it cannot."""
        if is_switched_off(server.written):
            raise ConfigError("it is switched off")
        if rule := limits_for(server.name, self.rules_in(server.project)).switched_off_by:
            raise ConfigError(f"it is switched off by {rule}")
        entry = respell(server.written, ".".join(server.keys), self.client.format)
        if "command" not in entry and "url" not in entry:
            raise ConfigError('it has no "command" and no "url"')
        for expression in expressions_in(entry):
            if expression.startswith(("input:", "command:", "config:")):
                raise ConfigError(f"only {self.client.title} can fill in ${{{expression}}}")
        entry = map_text(entry, lambda text: _made_portable(text, server.file.path.parent))
        entry = start_in_workspace(entry, always=False)
        if self.client.inherits:
            entry = _with_inherited(server.name, entry)
        return {key: value for key, value in entry.items() if _says_something(key, value)}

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
        named = [name for file in files for key in client.rule_paths for name in texts_at(file.data, key)]
        for file in files + [EditedFile.open(path) for name in named for path in _rule_files(name)]:
            self.rules[project] += client.format.rules(file.data)
            self.hooks += hooks_in(file.data, file.path, project)
        for place, read in client.switches.items():
            for path in existing_files([place], folders):
                self.rules[project] += read(EditedFile.open(path).data)
        self.hooks += map(script_hook, existing_files(client.scripts, folders))
        self.hooks += map(agent_hook, existing_files(client.agents, folders))

    def _take_servers(self, file: EditedFile, project: Path | None, within: Keys = ()) -> None:
        section = (*within, *self.client.format.section)
        try:
            entries = list(entries_in(file.data, within))
        except ConfigError as error:
            raise ConfigError(f"{file.path}: {error}") from None
        self.servers += [
            ListedServer(file, keys, written, project)
            for keys, written in entries
            if keys[: len(section)] == section and not is_the_bridge(keys[-1], written)
        ]


def _rule_files(name: str) -> list[Path]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    return sorted(path.glob("*.toml")) if path.is_dir() else [path]


def _made_portable(text: str, folder: Path) -> str:
    """One spelling for variables, and `${file:}` paths that hold from any folder."""

    def rewrite(found: re.Match[str]) -> str:
        kind, _, rest = found["expression"].partition(":")
        if found["escape"] or kind not in ("env", "file") or rest[:1] in ("", "-"):
            return found[0]
        return f"${{{rest}}}" if kind == "env" else f"${{file:{rest if rest[0] in '~$' else folder / rest}}}"

    return PLACEHOLDER.sub(rewrite, text)


def _says_something(key: str, value: Any) -> bool:
    # An empty `include_tools` lets nothing through.
    return key == "include_tools" or (value not in ([], {}) and (key, value) != ("type", "stdio"))


def _with_inherited(name: str, entry: Json) -> Json:
    """`entry`, with an `env` that passes on the variables that the server probably inherited from its IDE.

    Behind the bridge it gets only its `env`. The guess: those that its arguments name, and those named after it.
    """
    if "command" not in entry:
        return entry
    arguments = texts_at(entry, "args")
    # `docker run -e TOKEN` takes the value from docker's own environment.
    wanted = {value for flag, value in pairwise(arguments) if flag in ("-e", "--env")}
    in_scripts = {found for argument in arguments for found in _FOR_A_SHELL.findall(argument)}
    products = _products(name, [*texts_at(entry, "command"), *arguments])
    starts = tuple(start for each in products for start in (f"{each}_", *_OF_PRODUCTS.get(each, ())))
    wanted |= {each for each in os.environ if each.startswith(starts) or each in in_scripts}
    passed = {each: _passing_on(each) for each in sorted(wanted) if _NAME.fullmatch(each)}
    return entry | {"env": passed | table_at(entry, "env")} if passed else entry


def passed_on(entry: Any) -> Json:
    """The part of an entry's `env` that only passes variables on."""
    return {name: value for name, value in table_at(entry, "env").items() if value == _passing_on(name)}


def _passing_on(name: str) -> str:
    return f"${{{name}?}}"


def _products(name: str, words: list[str]) -> set[str]:
    """The words of the server's name, of its program's, and of any argument that looks like an MCP package."""
    program = [re.split(r"[/\\]", word)[-1] for word in words[:1]]
    packages = [
        word for word in words if re.fullmatch(r"[\w@][\w@/.:-]*", word) and re.search("mcp|server-", word)
    ]
    found = re.findall(r"[A-Z\d]{3,}", " ".join([name, *program, *packages]).upper())
    return set(found) - _COMMON_WORDS - _OWN_WORDS
