"""Reads what one IDE has: its servers, the variables that they inherit, and the rules and hooks that bear on them.

A hook or agent that watches a server by name matters because, behind the bridge, the server's calls would slip past it.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from toolbridge.config.client_formats import OURS, Format, Keys, entries_in
from toolbridge.config.client_rules import Rule, name_forms, restrictions_for
from toolbridge.config.documents import list_at, texts_at
from toolbridge.config.loading import PROJECTS
from toolbridge.config.servers import (
    BRIDGE,
    in_plugin,
    is_switched_off,
    is_the_bridge,
    map_text,
    respell,
    start_in_workspace,
)
from toolbridge.config.variables import PLACEHOLDER, expressions_in, without_secret_access
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL
from toolbridge_server.cli.ides.clients import Client, existing_files, named_folders, server_files
from toolbridge_server.cli.ides.editing import EditedFile

_TOOL_EVENT = re.compile("tool|mcp|permission", re.IGNORECASE)
_MAX_SCRIPT_BYTES = 2**20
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


@dataclass(frozen=True)
class Hook:
    """A hook, plug-in or agent definition of a client, as text that can be searched for a server's name."""

    origin: str
    text: str
    """Its settings, and the programs that it runs."""
    matcher: str = ""
    """A regular expression over the client's names for tools."""

    def names(self, server: str, tools: Iterable[str], tool_prefix: str | None) -> bool:
        prefixes = [(tool_prefix or "{}").format(form) for form in name_forms(server)]
        called = [prefix * bool(tool_prefix) + tool for prefix in prefixes for tool in tools]
        # A matcher that also takes the bridge's own tools goes on firing.
        if any(map(self._matches, called)) and not all(map(self._matches, _carriers(tool_prefix))):
            return True
        # Gemini CLI also gives a hook the server's name by itself.
        if "server_name" in self.text and re.search(rf"\b{re.escape(server)}\b", self.text):
            return True
        if tool_prefix is None:
            mentions = [rf"{re.escape(word)}(?![^\W_])" for word in prefixes + called]
        else:
            mentions = [re.escape(prefix) for prefix in prefixes]
            # `mcp__git` alone stands for the whole server.
            mentions += [
                rf"{re.escape(prefix.rstrip('_'))}(?![\w-])" for prefix in prefixes if tool_prefix[0] != "{"
            ]
        return bool(re.search(rf"(?<![^\W_])(?:{'|'.join(mentions)})", f"{self.matcher}\n{self.text}"))

    def watches_bridge(self, tool_prefix: str | None) -> bool:
        """Whether it is run for calls through the bridge."""
        return any(map(self._matches, _carriers(tool_prefix))) or self.names(BRIDGE, [], tool_prefix)

    def _matches(self, name: str) -> bool:
        if re.fullmatch(r"[\w|-]*", self.matcher):
            return name in self.matcher.split("|")
        with suppress(re.error):
            # Cursor writes `MCP:tool`.
            return bool(re.search(self.matcher, name) or re.search(self.matcher, f"MCP:{name}"))
        return False


def _carriers(tool_prefix: str | None) -> list[str]:
    """The client's names for the bridge's tools that carry a call of any other."""
    return [(tool_prefix or "").format(BRIDGE) + name for name in (CALL_TOOL, CALL_READ_TOOL)]


def _hooks_in(settings: Json, path: Path, project: Path | None) -> Iterator[Hook]:
    for event in filter(_TOOL_EVENT.search, object_at(settings, "hooks")):
        for hook in list_at(settings, "hooks", event):
            commands = [
                command
                for step in (hook, *list_at(hook, "hooks"))
                for key in ("command", "bash", "powershell")
                for command in texts_at(step, key)
            ]
            scripts = [text for command in commands for text in _scripts_of(command, path, project)]
            # Where no script can be read, the hook's own text is all there is to go by.
            text = "\n".join([*_texts(hook), *scripts])
            matcher = str(dig(hook, "matcher") or "*")
            yield Hook(f"the {event} hook in {path}", text, ".*" if matcher == "*" else matcher)


def _script_hook(path: Path) -> Hook:
    text = _read(path)
    # Cline names the file for its event, and an opencode plug-in names the event within.
    is_for_tools = "ToolUse" in path.name or "tool.execute." in text
    return Hook(f"the hook {path}", text, ".*" if is_for_tools else "")


def _agent_hook(path: Path) -> Hook:
    front_matter = re.match(r"\ufeff?---(.*?)\n---", _read(path), re.DOTALL)
    return Hook(f"the agent {path}", front_matter[1] if front_matter else "")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _scripts_of(command: str, settings: Path, project: Path | None) -> Iterator[str]:
    root = project or Path.cwd()
    with suppress(ValueError):
        for word in shlex.split(command.replace("\\", "/")):
            word = re.sub(r"\$\{?\w+_PROJECT_DIR\}?", lambda _: str(root), word)
            name = os.path.expanduser(os.path.expandvars(word))  # noqa: PTH111
            yield from map(_read, {settings.parent / name, root / name})


def _read(path: Path) -> str:
    """A script's text. What is too large to be one, or is no file, has none."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            return path.read_text(encoding="utf-8", errors="replace")
    return ""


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
            entry = _with_inherited(server.name, entry, self.client.withholds)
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
        managed = existing_files(
            client.settings, {name: path for name, path in folders.items() if "_admin" in name}
        )
        named = [name for file in files for key in client.rule_paths for name in texts_at(file.data, key)]
        for file in files + [EditedFile.open(path) for name in named for path in _rule_files(name)]:
            self.settings.append(SettingsFile(file, project, file.path in managed))
            self.rules[project] += client.format.rules(file.data)
            self.hooks += _hooks_in(file.data, file.path, project)
        for place, read in client.switches.items():
            for path in existing_files([place], folders):
                self.rules[project] += read(EditedFile.open(path).data)
        self.hooks += map(_script_hook, existing_files(client.scripts, folders))
        self.hooks += map(_agent_hook, existing_files(client.agents, folders))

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


def portable_entry(written: Any, key: str, known: Format, folder: Path) -> Json:
    """A client's entry in our spelling, such that it means the same in another folder's file."""
    entry = in_plugin(respell(written, key, known), folder)
    entry = start_in_workspace(map_text(entry, lambda text: _made_portable(text, folder)), always=False)
    # Last, since each step above may spell such a placeholder. In the user's config it would be obeyed.
    return {name: map_text(value, without_secret_access) for name, value in entry.items()}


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


def _with_inherited(name: str, entry: Json, withheld: tuple[str, ...]) -> Json:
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
    wanted = {each for each in wanted if not any(word in each.upper() for word in withheld)}
    passed = {each: _passing_on(each) for each in sorted(wanted) if _NAME.fullmatch(each)}
    return entry | {"env": passed | object_at(entry, "env")} if passed else entry


def passed_on(entry: Any) -> Json:
    """The part of an entry's `env` that only passes variables on."""
    return {name: value for name, value in object_at(entry, "env").items() if value == _passing_on(name)}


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
