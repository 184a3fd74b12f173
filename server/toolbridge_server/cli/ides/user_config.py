"""Edits the user's config for `add`, `remove`, `import` and `connect`."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from toolbridge.config import ServerEntry
from toolbridge.config.client_formats import OURS, SECTION, Keys, entries_in, format_of
from toolbridge.config.client_rules import Restrictions
from toolbridge.config.documents import (
    CONFIG_NAMES,
    find_config,
    is_in_config_folder,
    list_at,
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
from toolbridge.core.tools import public_names
from toolbridge_server.cli.ides.editing import EditedFile, write_privately
from toolbridge_server.cli.ides.portable_entries import passed_on
from toolbridge_server.cli.ides.token_moving import tokens_named_in, with_placeholders, with_tokens

# Two entries that agree on these are one server, whatever the user has tuned in either.
_IDENTITY = ("command", "args", "env_file", "cwd", "url", "headers", "exclude_tools")
# What a client's entry decides. The other settings are the user's own.
_OF_CLIENT = (*_IDENTITY, "env", "include_tools", "type", "oauth")
_TIMEOUTS = ("start_timeout_s", "call_timeout_s")


class Limit(NamedTuple):
    """One pattern of `policy` that denies a server's tools or asks before them."""

    server: str
    project: Path | None
    action: str
    pattern: str

    @property
    def keys(self) -> Keys:
        return (*_within(self.project), "policy", self.action)

    def __str__(self) -> str:
        return _in_project(f"policy.{self.action} {self.pattern}", self.project)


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
        self.changes: list[str] = []
        """The same for what has been replaced (`~`) or removed (`-`)."""
        self.wanted_limits: set[Limit] = set()
        """What `add_rules` was given, and in `added_limits` those that were new."""
        self.added_limits: list[Limit] = []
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

    def replacement(self, name: str, entry: Json, project: Path | None, as_moved: Json | None) -> Json | None:
        """The server's entry here, brought into line with a client's new `entry`.

        None if that would overwrite what the user has changed since it was `as_moved`.
        """
        present = self.servers(project).get(name)
        now, then = _resolved(present), _resolved(as_moved)
        if not (present and then) or (_identity(now), now.get("oauth")) != (
            _identity(then),
            then.get("oauth"),
        ):
            return None
        wanted = {key: value for key, value in entry.items() if key in _OF_CLIENT}
        if env := passed_on(present) | object_at(wanted, "env") if "command" in entry else None:
            wanted["env"] = env
        # A login that was set up here still holds at the same address.
        kept = ("type", "oauth") if now.get("url") == entry.get("url") else ()
        own = {key: value for key, value in present.items() if key in kept or key not in _OF_CLIENT}
        replaced: Json = own | with_placeholders(wanted, tokens_named_in(present))
        return replaced if _is_same(replaced, entry) else None

    def replace_server(self, name: str, replacement: Json, project: Path | None) -> None:
        keys, present = next(
            each for each in entries_in(self.file.data, _within(project)) if each[0][-1] == name
        )
        if changed := [key for key in _OF_CLIENT if present.get(key) != replacement.get(key)]:
            self.file.set_members(keys, replacement)
            self.changes.append(
                _in_project(f"~ server {name} gets the client's {', '.join(changed)}", project)
            )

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
            for pattern in policy_patterns(server, tools):
                limit = Limit(server, project, action, as_plain_text(pattern))
                self.wanted_limits.add(limit)
                if self._add_limit(limit):
                    self.added_limits.append(limit)

    def limits_on(self, server: str, project: Path | None, tools: list[str]) -> list[Limit]:
        """Those that name a server, or cover one of its tools."""
        projects = [project] if project else list(map(Path, object_at(self.file.data, PROJECTS)))
        limits = (
            Limit(server, each, action, pattern)
            for each in (None, *projects)
            for action in ("deny", "ask", "ask_admin")
            for pattern in texts_at(self.file.data, *_within(each), "policy", action)
        )
        return [limit for limit in limits if _own_patterns(limit.pattern, server, tools)]

    def copy_limit(self, limit: Limit, server: str, tools: list[str]) -> None:
        """Make it hold for another version of its server too."""
        covered = _own_patterns(limit.pattern, server, tools)
        missing = [each for each in _own_patterns(limit.pattern, limit.server, tools) if each not in covered]
        for pattern in policy_patterns(server, missing):
            self._add_limit(limit._replace(server=server, pattern=pattern))

    def has_limit(self, limit: Limit) -> bool:
        return limit.pattern in texts_at(self.file.data, *limit.keys)

    def remove_limit(self, limit: Limit) -> None:
        if self.has_limit(limit):
            kept = [each for each in list_at(self.file.data, *limit.keys) if each != limit.pattern]
            self.file.update(limit.keys[:-1], {limit.action: kept})
            self.changes.append(f"- {limit}")

    def save(self, *, keep_mode: bool = False) -> None:
        """Without `keep_mode`, only its owner may read it afterwards."""
        if self.file.is_changed:
            # Only TOML is ever left blank, by its last table going, and a blank config is taken for a mistake.
            content = self.file.rebased().content
            write_privately(self.path, content if content.strip() else f"[{SECTION}]\n", keep_mode=keep_mode)

    def _add_limit(self, limit: Limit) -> bool:
        if is_new := bool(self.file.extend(limit.keys, [limit.pattern])):
            self.additions.append(str(limit))
        return is_new

    def _note(self, addition: str, project: Path | None) -> None:
        self.additions.append(_in_project(addition, project))


def _in_project(words: str, project: Path | None) -> str:
    return f"{words}, only in {project}" if project else words


def _own_patterns(pattern: str, server: str, tools: list[str]) -> list[str]:
    """What a pattern of `policy` covers of one server, over the server's own names for its tools."""
    (prefix,) = policy_patterns(server, [""])
    if pattern.startswith(prefix):
        return [pattern.removeprefix(prefix)]
    names = public_names([(server, tool) for tool in tools], unprefixed=())
    return [
        tool
        for (_, tool), public in names.items()
        if fnmatchcase(public, pattern) or fnmatchcase(f"{server}__{tool}", pattern)
    ]


def _within(project: Path | None) -> Keys:
    return (PROJECTS, str(project)) if project else ()


def _names_for(name: str, client: str) -> Iterator[str]:
    yield name
    yield f"{name}-{client}"
    yield from (f"{name}-{client}-{number}" for number in count(2))


def _is_same(written: Any, entry: Json) -> bool:
    present = _resolved(written)
    return bool(present) and _identity(present) == _identity(entry)


def _resolved(written: Any) -> Json:
    """An entry in our spelling, with its tokens from the keyring. Empty if it cannot be used."""
    with suppress(ConfigError):
        present = respell({**written, "timeout": None} if isinstance(written, dict) else written, "", OURS)
        return dict(with_tokens(present, tokens_named_in(present)))
    return {}


def _identity(entry: Json) -> list[Any]:
    env = {name: value for name, value in object_at(entry, "env").items() if name not in passed_on(entry)}
    return [env, entry.get("include_tools"), *(entry.get(key) or None for key in _IDENTITY)]
