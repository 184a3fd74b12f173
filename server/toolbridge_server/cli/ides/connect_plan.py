"""Decides which of an IDE's servers can move behind the bridge, and prepares the edits that move them.

In their place goes the entry that starts the bridge, in that client's spelling.
"""

import math
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from toolbridge.config import ServerEntry
from toolbridge.config.client_formats import Keys
from toolbridge.config.documents import texts_at
from toolbridge.config.loading import PROJECTS, SKIPPED_SERVERS, config_from, without_sidecar
from toolbridge.config.servers import (
    BRIDGE,
    CLIENT,
    build_entry,
    bundled_servers,
    command_line,
    is_switched_off,
    is_the_bridge,
    start_in_workspace,
)
from toolbridge.config.variables import Scope, variables_in
from toolbridge.config.workspace import WORKSPACE
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at
from toolbridge.core.tools import public_names
from toolbridge_server.cli.ides.clients import Approvals, Client
from toolbridge_server.cli.ides.editing import EditedFile, refuse_read_only
from toolbridge_server.cli.ides.rule_migration import (
    OtherClients,
    has_rules_for,
    limits_by_project,
    reason_to_stay_direct,
    rule_against_bridge,
)
from toolbridge_server.cli.ides.survey import ListedServer, Survey
from toolbridge_server.cli.ides.undo import MovedServer, UndoLog
from toolbridge_server.cli.ides.user_config import UserConfig

# Logins, the store and the ranking model must be found where the terminal's `toolbridge` put them.
_FOLDER_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
# The bridge's own time-out should come first, since its message says what happened.
_MARGIN_S = 10


@dataclass
class Move:
    """A server that is to move behind the bridge, with the tools that it listed."""

    server: ListedServer
    name: str
    """Its name in the user's config."""
    tools: list[str]

    @property
    def record(self) -> MovedServer:
        return MovedServer(
            name=self.name, known_as=self.server.name, project=self.server.project, tools=self.tools
        )

    def approved_tools(self, approvals: Approvals) -> list[str]:
        """The public names of those that the client ran without asking."""
        names = public_names([(self.name, tool) for tool in self.tools], unprefixed=())
        return [name for (_, tool), name in names.items() if approvals.has(self.server.written, tool)]


class ConnectPlan:
    """The edits that point one client at the bridge. `prepare` works them out, and only `save` writes."""

    def __init__(self, client: Client, config_path: Path | None, *, with_project: bool) -> None:
        self.client = client
        self._survey = survey = Survey(client)
        self._undo_log = UndoLog(client)
        self.other_clients = OtherClients(client)
        self._project = survey.project if with_project else None
        if self._project in survey.unreadable:
            raise ConfigError(survey.unreadable[self._project])
        if rule := rule_against_bridge(survey):
            raise ConfigError(
                f'{client.title} would not use the bridge, because of {rule}; allow "{BRIDGE}" there first'
            )
        in_use = [file for file in survey.files if object_at(file.data, *client.format.section)]
        self._entry_files = in_use or survey.files[:1]
        """The files that get the bridge's entry."""
        earlier = next(filter(None, (_config_of(self._old_entry(file)) for file in self._entry_files)), None)
        self.config = UserConfig(config_path or earlier)
        self.moves: list[Move] = []
        self.direct: dict[ListedServer, str] = {}
        """The servers that stay in the client, each with the reason."""
        self.warnings = list(survey.unreadable.values())
        self.new_entry: Json = {}

    @property
    def changed_files(self) -> list[EditedFile]:
        files = dict.fromkeys([*self._entry_files, *(move.server.file for move in self.moves)])
        return [file for file in files if file.is_changed]

    def is_in_project(self, file: EditedFile) -> bool:
        return file not in self._survey.files

    async def prepare(self) -> None:
        candidates = self._candidates()
        probed = await _list_tools({label: entry for label, (_, _, entry) in candidates.items()})
        for label, (server, spelled, _) in candidates.items():
            if isinstance(tools := probed[label], str):
                self.direct[server] = (
                    f"it does not list its tools through the bridge: {_advice(server, tools)}"
                )
            else:
                self._move(server, spelled, tools)
        if self.config.file.original is None and not self.moves:
            # The bridge with no config offers these, and the new file should not take them away.
            for name in bundled_servers():
                self.config.add_server(name, {"command": "toolbridge-tools", "args": [name]}, None)
        self._point_at_bridge(self._skipped())

    def save(self) -> list[Path]:
        """Write the config before the client's files, so that a failure loses no server. Returns the backups."""
        files = self.changed_files
        for file in files:
            refuse_read_only(file.path)
        self.config.save()
        self._undo_log.add_servers([move.record for move in self.moves])
        backups = [
            self._undo_log.save(
                file,
                [move.server.keys for move in self.moves if move.server.file is file],
                is_in_project=self.is_in_project(file),
            )
            for file in files
        ]
        return list(filter(None, backups))

    def _old_entry(self, file: EditedFile) -> Json:
        entry = dig(file.data, *self.client.format.section, BRIDGE)
        if entry is not None and not (is_the_bridge(BRIDGE, entry) and "stdio" in command_line(entry)):
            raise ConfigError(
                f'{file.path}: has a server named "{BRIDGE}" of its own; rename or remove it first'
            )
        if is_switched_off(entry):
            raise ConfigError(f'{file.path}: "{BRIDGE}" is switched off; switch it on first')
        return object_at(entry)

    def _candidates(self) -> dict[str, tuple[ListedServer, Json, ServerEntry]]:
        """The servers that are worth starting, each under a label of its own."""
        candidates: dict[str, tuple[ListedServer, Json, ServerEntry]] = {}
        for server in self._survey.servers:
            if server.project not in (None, self._survey.project):
                continue
            try:
                spelled = self._entry_to_move(server)
                scope = Scope(self.config.path.parent, server.project or self._survey.project or Path.home())
                anchored = start_in_workspace(spelled, always=server.project is not None)
                entry = build_entry(anchored, ".".join(server.keys), scope)
            except ConfigError as reason:
                self.direct[server] = str(reason)
            else:
                label = f"{server.name} ({len(candidates)})" if server.name in candidates else server.name
                candidates[label] = server, spelled, entry
        return candidates

    def _entry_to_move(self, server: ListedServer) -> Json:
        if server.project not in (None, self._project):
            raise ConfigError("it belongs to this project; --project moves it too")
        spelled = self._survey.entry_of(server)
        for other in self._survey.servers:
            # The client picks one of the two, or merges them. With one gone, it would do neither.
            is_rival = other.name == server.name and other.written != server.written
            if is_rival and (server.project is None or other.project in (None, server.project)):
                raise ConfigError(f"{other.file.path} has another entry of that name")
        if self.client.call_timeout_s:
            spelled.setdefault("call_timeout_s", self.client.call_timeout_s)
        return spelled

    def _move(self, server: ListedServer, spelled: Json, tools: list[str]) -> None:
        limits = limits_by_project(self._survey, server.name, server.project, tools)
        name, present = self.config.place_for(server.name, spelled, server.project, self.client.name)
        reason = reason_to_stay_direct(self._survey, server.name, tools, limits.values())
        if reason or is_switched_off(present):
            self.direct[server] = reason or f"it is switched off in {self.config.path}"
            return
        if present is None:
            self.config.add_server(
                name, spelled, server.project, self.other_clients.audience(server.name, name, tools)
            )
        else:
            self.config.complete(name, spelled, server.project, self.client.name)
        for project, own in limits.items():
            self.config.add_rules(name, own, project)
        self.moves.append(Move(server, name, tools))

    def _skipped(self) -> set[str]:
        """The servers of the shared config that the bridge must not load for this client."""
        now = [move.record for move in self.moves]
        ever = self._undo_log.moved_servers + now
        # A server that was added to the client again, with other settings, replaces the one before.
        latest = {(each.project, each.known_as): each for each in ever}.values()
        shared = self.config.servers().keys()
        # Names are skipped in every folder, so one project's server must not take another's namesake with it.
        needed = {*shared, *(each.name for each in latest)}
        staying = set(self._survey.servers) - {move.server for move in self.moves}
        skipped = {server.name for server in staying if server.project is None or server.name not in needed}
        versions = {name for each in ever if each.project is None for name in (each.name, each.known_as)}
        others = shared - {each.name for each in latest if each.project is None}
        skipped |= {name for name in others if name in versions or has_rules_for(self._survey, name, [])}
        for each in latest:
            if (
                each not in now
                and each.name in self.config.servers(each.project)
                and not self._migrate_new_rules(each)
            ):
                skipped.add(each.name)
        return skipped - {each.name for each in now}

    def _migrate_new_rules(self, server: MovedServer) -> bool:
        """Migrate the rules that were written since a server moved. Returns whether the bridge may load it."""
        limits = limits_by_project(self._survey, server.known_as, server.project, server.tools)
        if limits[server.project].switched_off_by:
            if server.project is None:
                return False
            limits[server.project].deny = ["*"]
        if reason := reason_to_stay_direct(self._survey, server.known_as, server.tools, limits.values()):
            self.warnings.append(f"{server.name} is behind the bridge, but {reason}; --undo brings it back")
        for project, own in limits.items():
            self.config.add_rules(server.name, own, project)
        return True

    def _approvals(self, old: Json) -> Json:
        if (approvals := self.client.approved) is None:
            return {}
        # The bridge's entry is user-wide, and what one project approved must not hold in another.
        tools = [
            tool
            for move in self.moves
            if move.server.project is None
            for tool in move.approved_tools(approvals)
        ]
        return approvals.add(old, tools) if tools else {}

    def _point_at_bridge(self, skipped: set[str]) -> None:
        leaving: dict[tuple[EditedFile, Keys], dict[str, None]] = defaultdict(dict)
        for move in self.moves:
            leaving[move.server.file, move.server.keys[:-1]][move.server.name] = None
        for (file, section), members in leaving.items():
            file.update(section, members)
        # Loading it now also shows whether the bridge will start on this config at all.
        servers = config_from(self.config.file.data, self.config.path, tools_only=True).servers.values()
        wait_s = max((max(each.start_timeout_s, each.call_timeout_s) for each in servers), default=60)
        for file in self._entry_files:
            old = self._old_entry(file)
            self.new_entry = _bridge_entry(self.client, self.config, skipped, wait_s, old)
            self.new_entry |= self._approvals(old)
            file.update(self.client.format.section, {BRIDGE: _merge_entry(old, self.new_entry, self.client)})


def _advice(server: ListedServer, problem: str) -> str:
    """The server is not in the user's config yet, so its login has to name the client's own file."""
    login = shlex.join(["toolbridge", "login", server.name, "--config", str(server.file.path)])
    return re.sub("`toolbridge login [^`]*`", lambda _: f"`{login}`, then connect again", problem)


async def _list_tools(entries: Mapping[str, ServerEntry]) -> dict[str, list[str] | str]:
    """Start the servers as the bridge would. Returns the names of each one's tools, or why it gave none."""
    if not entries:
        return {}
    # The MCP SDK takes a second to import, which a run with nothing to move need not pay.
    from toolbridge.servers.pool import ServerPool

    pool = ServerPool(on_change=lambda: None)
    try:
        pool.apply({name: entry.model_copy(update={"lazy": False}) for name, entry in entries.items()})
        await pool.wait_settled()
        return {
            name: [str(tool.get("name")) for tool in server.tools or ()]
            or server.problem
            or "its list is empty"
            for name, server in pool.servers.items()
        }
    finally:
        await pool.close()


def _bridge_entry(
    client: Client, config: UserConfig, skipped: Collection[str], wait_s: float, old: Json
) -> Json:
    """The keys that `connect` sets. `old` is the entry of an earlier run, whose PATH and variables are kept."""
    words = [*_bridge_command(), "stdio", "--config", str(config.path)]
    entry = {key: old.get(key, value) for key, value in client.entry.items()} | (
        {"command": words} if client.has_command_list else {"command": words[0], "args": words[1:]}
    )
    # A desktop app's PATH lacks what the shell's profile adds, which is where `npx` and `uvx` live.
    known = os.pathsep.join(texts_at(old, client.env_key, "PATH")).split(os.pathsep)
    folders = known + os.get_exec_path()
    env = {"PATH": os.pathsep.join(dict.fromkeys(filter(os.path.isabs, folders))), CLIENT: client.name}
    env |= {name: os.environ[name] for name in _FOLDER_VARIABLES if os.environ.get(name)}
    if skipped:
        env[SKIPPED_SERVERS] = ",".join(sorted(skipped))

    variables = variables_in(without_sidecar(config.file.data))
    if client.workspace and (WORKSPACE in variables or PROJECTS in config.file.data):
        env[WORKSPACE] = client.workspace
    passed = sorted(variables - {WORKSPACE, *env, *object_at(old, client.env_key)})
    if client.passes_variables == "by name" and passed:
        entry["env_vars"] = sorted({*texts_at(old, "env_vars"), *passed})
    elif "{}" in client.passes_variables:
        env |= {name: client.passes_variables.format(name) for name in passed}

    for key in client.timeout_keys:
        needed = math.ceil((wait_s + _MARGIN_S) / (client.format.timeout_unit_s or 1))
        if not isinstance(old.get(key), int | float) or old[key] < needed:
            entry[key] = needed
    return entry | {client.env_key: env}


def _merge_entry(old: Json, new: Json, client: Client) -> Json:
    """The entry to write: `new`, with whatever the user has added to the one before."""
    kept = {name: value for name, value in object_at(old, client.env_key).items() if name != SKIPPED_SERVERS}
    return old | new | {client.env_key: kept | new[client.env_key]}


def _config_of(entry: Json) -> Path | None:
    """The config that an existing entry gives the bridge."""
    words = [
        part for word in command_line(entry) for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    return Path(words[words.index("--config") + 1]) if "--config" in words[:-1] else None


def _bridge_command() -> list[str]:
    script = shutil.which("toolbridge", path=sysconfig.get_path("scripts"))
    return [str(Path(script).absolute())] if script else [sys.executable, "-P", "-m", "toolbridge_server"]
