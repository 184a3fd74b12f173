"""Decides which of an IDE's servers can move behind the bridge, and prepares the edits that move them."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbridge.config import ServerEntry
from toolbridge.config.client_formats import Keys
from toolbridge.config.client_rules import Restrictions
from toolbridge.config.literal_tokens import tokens_in_config
from toolbridge.config.loading import SCRIPTS, SKIPPED_SERVERS, config_from
from toolbridge.config.servers import (
    BRIDGE,
    build_entry,
    bundled_servers,
    is_for,
    is_switched_off,
    start_in_workspace,
)
from toolbridge.config.variables import Scope
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at
from toolbridge_server.cli.ides.bridge_entry import (
    config_of,
    entry_in,
    local_entry,
    local_entry_in,
    merge_entry,
)
from toolbridge_server.cli.ides.changed_approvals import BridgedApprovals
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.editing import EditedFile, refuse_read_only
from toolbridge_server.cli.ides.project_trust import missing_consent
from toolbridge_server.cli.ides.rule_migration import (
    OtherClients,
    has_rules_for,
    limits_under_new_names,
    reason_to_stay_direct,
    refuse_if_ruled_out,
    restrictions_by_project,
    what_scripts_would_pass,
)
from toolbridge_server.cli.ides.survey import ListedServer, Survey
from toolbridge_server.cli.ides.token_moving import (
    store_tokens,
    token_places,
    tokens_named_in,
    with_placeholders,
)
from toolbridge_server.cli.ides.trust import TrustPlan
from toolbridge_server.cli.ides.undo import MovedServer, UndoLog, latest_versions
from toolbridge_server.cli.ides.user_config import UserConfig
from toolbridge_server.cli.probing import list_tools


@dataclass
class Move:
    """A server that is to move behind the bridge, with the tools that it listed."""

    server: ListedServer
    name: str
    """Its name in the user's config."""
    tools: list[str]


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
        refuse_if_ruled_out(survey)
        self._old_entries = {file: local_entry_in(file, client) for file in survey.entry_files}
        earlier = next(filter(None, map(config_of, self._old_entries.values())), None)
        self.config = UserConfig(config_path or earlier)
        self.moves: list[Move] = []
        self.direct: dict[ListedServer, str] = {}
        """The servers that stay in the client, each with the reason."""
        self.warnings = list(survey.unreadable.values())
        if not survey.servers and not any(self._old_entries.values()):
            self.warnings.append(f"found no servers in {', '.join(str(file.path) for file in survey.files)}")
        self.new_entries: dict[EditedFile, Json] = {}
        """The files that get the bridge's entry, each with the keys that are set in it."""
        self.approved: dict[EditedFile, list[tuple[Keys, list[str]]]] = defaultdict(list)
        """What is added to the allow-lists of each file."""
        self.becomes_trusted = False
        self.gained: list[str] = []
        """The servers of the config that the client has not had."""

    @property
    def changed_files(self) -> list[EditedFile]:
        files = dict.fromkeys(
            [*self._old_entries, *(move.server.file for move in self.moves), *self.approved]
        )
        return [file for file in files if file.is_changed]

    def is_in_project(self, file: EditedFile) -> bool:
        return any(each.file is file and each.project for each in self._survey.settings)

    @property
    def unvouched(self) -> list[str]:
        """The project's servers that `prepare` would start, though the client may never have."""
        if not (self._project and self.client.hides_project_trust):
            return []
        return [server.name for server, _, _ in self._candidates().values() if server.project]

    @property
    def literal_tokens(self) -> list[str]:
        """Where the config, as it is to be, spells out a token."""
        return token_places(self.config.file.data)

    def move_tokens(self) -> list[str]:
        """Put the `literal_tokens` into the keyring now, and their names into the config. Returns the names."""
        file, moved = self.config.file, dict[str, str]()
        for keys, tokens in list(tokens_in_config(file.data)):
            moved |= store_tokens(keys[-1], tokens, moved)
            file.set_members(keys, with_placeholders(object_at(file.data, *keys), moved))
        return list(moved)

    async def prepare(self) -> None:
        candidates = self._candidates()
        probed = await list_tools({label: entry for label, (_, _, entry) in candidates.items()})
        tools: dict[ListedServer, list[str]] = {}
        for label, (server, spelled, _) in candidates.items():
            if isinstance(listed := probed[label], str):
                self.direct[server] = (
                    f"it does not list its tools through the bridge: {_advice(server, listed)}"
                )
            elif reason := self._obstacle(server, spelled, listed):
                self.direct[server] = reason
            else:
                tools[server] = _names(listed)
        trust = TrustPlan(
            self._survey, next(filter(None, self._old_entries.values()), {}), tools, self._project
        )
        for server, spelled, _ in candidates.values():
            if server in tools:
                self._move(server, spelled, tools[server], trust)
        if self.config.file.original is None and not self.moves:
            # The bridge with no config offers these, and the new file should not take them away.
            for name in bundled_servers():
                self.config.add_server(name, {"command": "toolbridge-tools", "args": [name]}, None)
        skipped = self._skipped()
        self._review_limits(skipped)
        self._point_at_bridge(skipped, trust)

    def save(self) -> list[Path]:
        """Write the config before the client's files, so that a failure loses no server. Returns the backups."""
        files = self.changed_files
        for file in files:
            refuse_read_only(file.path)
        self.config.save()
        self._undo_log.keep_out(tokens_named_in(self.config.file.data))
        self._undo_log.add_servers(list(map(self._record_with_approvals, self.moves)), self.config)
        backups = [
            self._undo_log.save(
                file,
                [move.server.keys for move in self.moves if move.server.file is file],
                self.approved.get(file, ()),
                is_in_project=self.is_in_project(file),
            )
            for file in files
        ]
        if not files:
            self._undo_log.store()
        self._undo_log.clean_copies()
        return list(filter(None, backups))

    def _record_of(self, move: Move) -> MovedServer:
        server, entry = move.server, self.config.servers(move.server.project)[move.name]
        return MovedServer(
            name=move.name, known_as=server.name, project=server.project, tools=move.tools, entry=entry
        )

    def _record_with_approvals(self, move: Move) -> MovedServer:
        """The approvals are known only once the client's files point at the bridge."""
        server, record = move.server, self._record_of(move)
        file = server.file if server.file in self._old_entries else self._survey.entry_files[0]
        approvals = BridgedApprovals(self.client, entry_in(file, self.client), move.name, move.tools)
        record.approved_in_entry = approvals.in_entry()
        record.approved_in_lists = approvals.in_lists(self._survey.settings_for(server.project))
        return record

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
        if reason := missing_consent(self._survey, server):
            raise ConfigError(reason)
        for other in self._survey.servers:
            # The client picks one of the two, or merges them. With one gone, it would do neither.
            is_rival = other.name == server.name and other.written != server.written
            if is_rival and (server.project is None or other.project in (None, server.project)):
                raise ConfigError(f"{other.file.path} has another entry of that name")
        if self.client.call_timeout_s:
            spelled.setdefault("call_timeout_s", self.client.call_timeout_s)
        return spelled

    def _obstacle(self, server: ListedServer, spelled: Json, listed: list[Json]) -> str | None:
        """Why a server that works through the bridge must stay direct all the same."""
        if self.client.shows_apps and any(map(_has_app, listed)):
            return "it is an MCP App, whose pages call its tools by names that the bridge does not offer"
        _, present = self._place_for(server, spelled)
        if is_switched_off(present):
            return f"it is switched off in {self.config.path}"
        restrictions = restrictions_by_project(self._survey, server.name, server.project, _names(listed))
        return reason_to_stay_direct(self._survey, server.name, _names(listed), restrictions.values())

    def _place_for(self, server: ListedServer, spelled: Json) -> tuple[str, Any]:
        """The server's name in the config, and its entry there if it needs no new one.

        One that comes again, as with a new token, keeps its name if it can, since rules and approvals go by that.
        """
        earlier = self._undo_log.earlier_version(server.name, server.project)
        entry = earlier and self.config.replacement(earlier.name, spelled, server.project, earlier.entry)
        if earlier and entry and not self.other_clients.have_moved(earlier.name):
            return earlier.name, entry
        return self.config.place_for(server.name, spelled, server.project, self.client.name)

    def _move(self, server: ListedServer, spelled: Json, tools: list[str], trust: TrustPlan) -> None:
        restrictions = restrictions_by_project(self._survey, server.name, server.project, tools)
        name, present = self._place_for(server, spelled)
        if reason := trust.obstacle(server, name):
            self.direct[server] = reason
            return
        trust.carry(server, name)
        if present is None:
            self.config.add_server(
                name, spelled, server.project, self.other_clients.audience(server.name, name, tools)
            )
        else:
            self.config.replace_server(name, present, server.project)
            self.config.complete(name, spelled, server.project, self.client.name)
        self.moves.append(Move(server, name, tools))
        self._add_rules(self._record_of(self.moves[-1]), restrictions)
        earlier = self._undo_log.earlier_version(server.name, server.project)
        if earlier and earlier.name != name:
            for limit in self.config.limits_on(earlier.name, server.project, tools):
                if limit not in self._undo_log.former_limits(self.config):
                    self.config.copy_limit(limit, name, tools)

    def _review_limits(self, skipped: set[str]) -> None:
        """Drop the rules that the client gave up after `--undo`, and name the others that it does not have."""
        behind = {each.name for each in self._undo_log.moved_servers} - skipped
        behind |= {move.name for move in self.moves}
        read = {None, self._survey.project, *self._survey.rules} - self._survey.unreadable.keys()
        for limit in self._undo_log.former_limits(self.config):
            is_given_up = limit.project in read and limit not in self.config.wanted_limits
            if is_given_up and limit.server in behind and not self.other_clients.have_moved(limit.server):
                self.config.remove_limit(limit)
        foreign = (
            f"{limit} of your config also holds for {self.client.title}"
            for move in self.moves
            for limit in self.config.limits_on(move.name, move.server.project, move.tools)
            if limit not in self.config.wanted_limits
        )
        self.warnings += dict.fromkeys(foreign)

    def _skipped(self) -> set[str]:
        """The servers of the shared config that the bridge must not load for this client."""
        now = list(map(self._record_of, self.moves))
        ever = self._undo_log.moved_servers + now
        latest = latest_versions(ever)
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
        restrictions = restrictions_by_project(self._survey, server.known_as, server.project, server.tools)
        if restrictions[server.project].switched_off_by:
            if server.project is None:
                return False
            restrictions[server.project].deny = ["*"]
        if reason := reason_to_stay_direct(
            self._survey, server.known_as, server.tools, restrictions.values()
        ):
            self.warnings.append(f"{server.name} is behind the bridge, but {reason}; --undo brings it back")
        self._add_rules(server, restrictions)
        return True

    def _add_rules(self, server: MovedServer, restrictions: dict[Path | None, Restrictions]) -> None:
        for project, own in restrictions.items():
            self.config.add_rules(server.name, own, project)
        for project in list(self._survey.rules):
            if server.project is None or project in (None, server.project):
                # A rule may be from the time before the server got a second name.
                for name in dict.fromkeys([server.name, server.known_as]):
                    renamed = limits_under_new_names(self._survey, project, name, server.tools)
                    self.config.add_rules(server.name, renamed, server.project or project)

    def _point_at_bridge(self, skipped: set[str], trust: TrustPlan) -> None:
        leaving: dict[tuple[EditedFile, Keys], dict[str, None]] = defaultdict(dict)
        for move in self.moves:
            leaving[move.server.file, move.server.keys[:-1]][move.server.name] = None
        for (file, section), members in leaving.items():
            file.update(section, members)
        # Loading it now also shows whether the bridge will start on this config at all.
        secrets = self.config.scope.secrets
        servers = config_from(
            self.config.file.data, self.config.path, tools_only=True, secrets=secrets
        ).servers.values()
        wait_s = max((max(each.start_timeout_s, each.call_timeout_s) for each in servers), default=60)
        own = (
            skipped
            | {each.name for each in self._undo_log.moved_servers}
            | {move.name for move in self.moves}
        )
        shared = self.config.servers().items()
        self.gained = [
            name
            for name, entry in shared
            if name not in own and is_for(self.client.name, entry) and not is_switched_off(entry)
        ]
        watcher = what_scripts_would_pass(self._survey)
        for file, old in self._old_entries.items():
            client = self.client.for_file(file.path)
            told = ({SKIPPED_SERVERS: ",".join(sorted(skipped))} if skipped else {}) | trust.variables(old)
            if watcher and SCRIPTS not in object_at(old, client.env_key):
                told[SCRIPTS] = "off"
                self.warnings.append(
                    f"scripts are off, since {watcher} would not see their calls; "
                    f'to have them all the same, set {SCRIPTS} to "on" in {file.path}'
                )
            new = self.new_entries[file] = local_entry(
                client, self.config.file, told, wait_s, old
            ) | trust.entry_keys(old)
            file.update(client.format.section, {BRIDGE: merge_entry(old, new, client)})
        for file, keys, lines in trust.added_lines():
            self.approved[file].append((keys, file.extend(keys, lines)))
        self.becomes_trusted = trust.becomes_trusted


def _names(tools: list[Json]) -> list[str]:
    return [str(tool.get("name")) for tool in tools]


def _advice(server: ListedServer, problem: str) -> str:
    """The server is not in the user's config yet, so its login has to name the client's own file."""
    login = shlex.join(["toolbridge", "login", server.name, "--config", str(server.file.path)])
    return re.sub("`toolbridge login [^`]*`", lambda _: f"`{login}`, then connect again", problem)


def _has_app(tool: Json) -> bool:
    """Whether a tool belongs to an MCP App: it opens a page, or is there for such a page to call."""
    meta, ui = object_at(tool, "_meta"), object_at(tool, "_meta", "ui")
    opens_page = ui.get("resourceUri") or meta.get("ui/resourceUri") or meta.get("openai/outputTemplate")
    return bool(opens_page) or ui.get("visibility") == ["app"]
