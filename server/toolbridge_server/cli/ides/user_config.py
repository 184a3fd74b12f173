"""Edits the user's config for `add`, `remove`, `import` and `connect`. An addition never replaces what is there."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from toolbridge.config import ServerEntry
from toolbridge.config.client_formats import OURS, SECTION, Keys, entries_in, format_of
from toolbridge.config.client_rules import Restrictions
from toolbridge.config.documents import (
    CONFIG_NAMES,
    find_config,
    is_in_config_folder,
    texts_at,
    user_config_folder,
)
from toolbridge.config.loading import PROJECTS, projects_around
from toolbridge.config.respelling import respell
from toolbridge.config.secret_sources import SecretSources
from toolbridge.config.servers import CLIENTS_KEY, is_for, policy_patterns
from toolbridge.config.variables import Scope, as_plain_text
from toolbridge.config.workspace import current_workspace
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at
from toolbridge_server.cli.ides.editing import EditedFile, write_privately
from toolbridge_server.cli.ides.portable_entries import passed_on
from toolbridge_server.cli.ides.token_moving import tokens_named_in, with_tokens

# Two entries that agree on these are one server, whatever the user has tuned in either.
_IDENTITY = ("command", "args", "env_file", "cwd", "url", "headers", "exclude_tools")
_TIMEOUTS = ("start_timeout_s", "call_timeout_s")


class UserConfig:
    """The user's toolbridge config, with additions that stay in memory until `save`."""

    def __init__(self, path: Path | None, *, working_folder: bool = False) -> None:
        """`path` is the file that `--config` names. With `working_folder`, one there comes before the user's own."""
        found = find_config(working_folder=working_folder) or user_config_folder() / CONFIG_NAMES[0]
        secrets = SecretSources(is_users_own=path is not None or is_in_config_folder(found))
        path = path or found
        self.file = EditedFile.open(path.expanduser().absolute())
        self.path = self.file.path
        if format_of(self.path, self.file.data) is not OURS:
            raise ConfigError(
                f"{self.path}: is an IDE's own file; give --config a file such as toolbridge.json"
            )
        self.scope = Scope(self.path.parent, current_workspace(), secrets)
        self.additions: list[str] = []
        """What has been added, in words that hold no secret."""
        self.contents_at_start = self.contents()

    @property
    def is_changed(self) -> bool:
        return self.file.is_changed

    def servers(self, project: Path | None = None) -> dict[str, Any]:
        try:
            return {keys[-1]: written for keys, written in entries_in(self.file.data, _within(project))}
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}") from None

    def contents(self) -> list[str]:
        """Its user-wide servers and its limiting rules, by name."""
        policy = object_at(self.file.data, "policy")
        rules = [f"policy.{action} {each}" for action in ("deny", "ask") for each in texts_at(policy, action)]
        return [f"server {name}" for name in self.servers()] + rules

    def place_for(self, name: str, entry: Json, project: Path | None, client: str) -> tuple[str, Any]:
        """The name that a server has or would get here, and its entry if it is here already."""
        present = self.servers(project)
        candidates = _names_for(name, client)
        free = next(each for each in candidates if each not in present or _is_same(present[each], entry))
        return free, present.get(free)

    def add_server(
        self, name: str, entry: Json, project: Path | None, clients: list[str] | None = None
    ) -> None:
        self.file.update(
            (*_within(project), SECTION), {name: entry | ({} if clients is None else {CLIENTS_KEY: clients})}
        )
        passed = ", ".join(passed_on(entry))
        audience = "" if clients is None else f" for {', '.join(clients) or 'the sidecar'} alone"
        self._note(f"server {name}{audience}" + (f", passing on {passed}" if passed else ""), project)

    def remove_server(self, name: str) -> Any:
        """Remove the entry that is in force in the working folder, and return it."""
        places = [(), *((PROJECTS, each) for each in projects_around(self.scope.workspace, self.file.data))]
        found = [
            {keys: entry for keys, entry in entries_in(self.file.data, place) if keys[-1] == name}
            for place in places
        ]
        if not (entries := next(filter(None, reversed(found)), None)):
            raise ConfigError(
                f"{self.path} has no server {name}; it has {', '.join(self.servers()) or 'none'}"
            )
        for keys in entries:
            self.file.update(keys[:-1], {name: None})
        return list(entries.values())

    def complete(self, name: str, entry: Json, project: Path | None, client: str) -> None:
        """Give a server that is here already what it lacks to serve `client` as its own `entry` did."""
        keys = (*_within(project), SECTION, name)
        if present := object_at(self.file.data, *keys):
            if not is_for(client, present):
                self.file.extend((*keys, CLIENTS_KEY), [client])
                self._note(f"server {name} for {client} too", project)
            longer = {
                key: entry[key]
                for key in _TIMEOUTS
                if entry.get(key, 0) > ServerEntry.model_fields[key].default
            }
            for key in sorted(longer.keys() - present.keys()):
                self.file.update(keys, {key: longer[key]})
                self._note(f"{key} {longer[key]:g} for {name}", project)
            for variable in sorted(passed_on(entry).keys() - object_at(present, "env").keys()):
                self.file.update((*keys, "env"), {variable: entry["env"][variable]})
                self._note(f"variable {variable} for {name}", project)

    def add_rules(self, server: str, restrictions: Restrictions, project: Path | None) -> None:
        for action, tools in (("deny", restrictions.deny), ("ask", restrictions.ask)):
            patterns = list(map(as_plain_text, policy_patterns(server, tools)))
            added = self.file.extend((*_within(project), "policy", action), patterns)
            for pattern in added:
                self._note(f"policy.{action} {pattern}", project)

    def save(self, *, keep_mode: bool = False) -> None:
        """Without `keep_mode`, only its owner may read it afterwards."""
        if self.file.is_changed:
            # Only TOML is ever left blank, by its last table going, and a blank config is taken for a mistake.
            content = self.file.rebased().content
            write_privately(self.path, content if content.strip() else f"[{SECTION}]\n", keep_mode=keep_mode)

    def _note(self, addition: str, project: Path | None) -> None:
        self.additions.append(f"{addition}, only in {project}" if project else addition)


def _within(project: Path | None) -> Keys:
    return (PROJECTS, str(project)) if project else ()


def _names_for(name: str, client: str) -> Iterator[str]:
    yield name
    yield f"{name}-{client}"
    yield from (f"{name}-{client}-{number}" for number in count(2))


def _is_same(written: Any, entry: Json) -> bool:
    with suppress(ConfigError):
        present = respell({**written, "timeout": None} if isinstance(written, dict) else written, "", OURS)
        return _identity(with_tokens(present, tokens_named_in(present))) == _identity(entry)
    return False


def _identity(entry: Json) -> list[Any]:
    env = {name: value for name, value in object_at(entry, "env").items() if name not in passed_on(entry)}
    return [env, entry.get("include_tools"), *(entry.get(key) or None for key in _IDENTITY)]
