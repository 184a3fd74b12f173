"""Saves a change to an IDE's file with a backup and a record, and takes such changes back."""

import glob
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from toolbridge.config import keychain
from toolbridge.config.client_formats import OURS, Keys
from toolbridge.config.documents import list_at, read_text, user_state_folder
from toolbridge.config.respelling import respell
from toolbridge.config.servers import BRIDGE, is_for, is_switched_off, is_the_bridge
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, digest, object_at
from toolbridge_server.cli.ides.bridge_entry import config_of, entry_in
from toolbridge_server.cli.ides.changed_approvals import BridgedApprovals, Listed
from toolbridge_server.cli.ides.clients import CLIENTS, Client, existing_files, named_folders, server_files
from toolbridge_server.cli.ides.editing import EditedFile, write_privately
from toolbridge_server.cli.ides.portable_entries import portable_entry
from toolbridge_server.cli.ides.restoring import Surroundings, bring_up_to_date, is_filled_in
from toolbridge_server.cli.ides.survey import Survey
from toolbridge_server.cli.ides.token_moving import (
    Tokens,
    into_file,
    is_in_file,
    look_up_tokens,
    out_of_file,
    with_placeholders,
)
from toolbridge_server.cli.ides.user_config import Limit, UserConfig


class SavedEdit(BaseModel):
    """One save of one file."""

    path: Path
    before: str | None
    digest_after: str
    moved: list[Keys]
    bridge: Json | None = None
    """The bridge's entry as it was saved."""
    approved: list[tuple[Keys, list[str]]] = []
    """What was added to each allow-list."""
    secrets: list[str] = []
    """The tokens that `before` names, where the file had them spelled out."""


class MovedServer(BaseModel):
    """One server that went behind the bridge."""

    name: str
    """Its name in the user's config."""
    known_as: str
    """Its name in the client, and so in the client's rules."""
    project: Path | None
    tools: list[str]
    entry: Json | None = None
    """Its entry in the user's config just after the move."""
    approved_in_entry: dict[str, list[str]] = {}
    approved_in_lists: list[Listed] = []
    """These two are its `BridgedApprovals` just after the move."""


def latest_versions(servers: Iterable[MovedServer]) -> list[MovedServer]:
    """A server that was added to the client again replaces the one before."""
    return list({(each.project, each.known_as): each for each in servers}.values())


class UndoRecord(BaseModel):
    """What is stored for one client. Its field names are a file format."""

    steps: list[SavedEdit] = []
    servers: list[MovedServer] = []
    """Oldest first."""
    config: Path | None = None
    known: list[str] | None = None
    """The servers and rules of the config that the user has not added since."""
    limits: list[Limit] = []
    """The client's rules that were added to the config."""
    former: list[MovedServer] = []
    """The servers that `--undo` gave back. The config keeps its copies, which the next `connect` takes up again."""
    former_limits: list[Limit] = []
    """The `limits` that stayed with those copies, and that the client has not been seen to have since."""


class UndoLog:
    """The changes that `connect` made to one client's files, kept on disk for `--undo`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._path = _record_path(client)
        self._tokens: Tokens = {}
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

    def has_written(self, path: Path, entry: Json) -> bool:
        """Whether this entry of the bridge's name came from `connect`."""
        steps = (step for step in self._record.steps if step.path == path)
        return any(_is_ours(entry, step, self._client) for step in steps)

    def earlier_version(self, known_as: str, project: Path | None) -> MovedServer | None:
        """How a server of the client last went behind the bridge, even if that has been undone."""
        ever = latest_versions(self._record.former + self._record.servers)
        return next((each for each in ever if (each.known_as, each.project) == (known_as, project)), None)

    def former_limits(self, config: UserConfig) -> list[Limit]:
        return list(self._record.former_limits) if self._record.config == config.path else []

    def add_servers(self, servers: list[MovedServer], config: UserConfig) -> None:
        """They are stored with the next `save` or `store`."""
        record = self._record
        record.servers += servers
        former = list(filter(config.has_limit, self.former_limits(config)))
        kept = record.limits if record.config == config.path else []
        record.limits = [
            *kept,
            *config.added_limits,
            *(each for each in former if each in config.wanted_limits),
        ]
        record.former_limits = [each for each in former if each not in config.wanted_limits]
        by_user = set() if record.known is None else set(config.contents_at_start) - set(record.known)
        record.config, record.known = config.path, [each for each in config.contents() if each not in by_user]

    def keep_out(self, tokens: Tokens) -> None:
        """From now on, write the names of these tokens in their place."""
        self._tokens = tokens

    def clean_copies(self) -> None:
        """Take the tokens that are kept out from every earlier record and backup too, whichever client's."""
        if not self._tokens:
            return
        for client in CLIENTS.values():
            if _record_path(client).exists():
                UndoLog(client).take_out(self._tokens)

    def take_out(self, tokens: Tokens) -> None:
        self.keep_out(tokens)
        self.store()
        for path in dict.fromkeys(step.path for step in self._record.steps):
            pattern = f"{glob.escape(path.name)}.toolbridge-*.bak"
            for backup in (*path.parent.glob(pattern), *self._path.parent.glob(pattern)):
                text = read_text(backup, "utf-8")
                if (cleaned := out_of_file(text, tokens)) != text:
                    write_privately(backup, cleaned)

    def save(
        self,
        file: EditedFile,
        moved: Iterable[Keys] = (),
        approved: Iterable[tuple[Keys, list[str]]] = (),
        *,
        is_in_project: bool = False,
    ) -> Path | None:
        """Write `file`, and return its backup."""
        file = file.rebased()
        # A copy inside a project could be committed, tokens and all.
        backup = _back_up(file, self._path.parent if is_in_project else file.path.parent, self._tokens)
        step = SavedEdit(
            path=file.path,
            before=file.original,
            digest_after=digest(file.content),
            moved=list(moved),
            bridge=entry_in(file, self._client) or None,
            approved=list(approved),
        )
        self._record.steps.append(step)
        self.store()
        write_privately(file.path, file.content, keep_mode=True)
        return backup

    def undo(self) -> Iterator[str]:
        """Take back every step, newest first, and say what each did."""
        named = {name for step in self._record.steps for name in step.secrets}
        tokens = look_up_tokens(named)
        reversal = _Reversal(self._client, self._record)
        yield from reversal.warnings()
        for name in sorted(named - tokens.keys()):
            yield f"Warning: the keyring no longer has {name}; replace {keychain.placeholder(name)} by hand"
        for name in sorted(name for name, token in tokens.items() if is_filled_in(token, self._client)):
            yield f"Warning: {self._client.title} takes a part of the token {name} for a variable; set it another way"
        yield from reversal.update_allow_lists()
        self.store()
        while self._record.steps:
            step = self._record.steps[-1]
            own = {name: tokens[name] for name in step.secrets if name in tokens}
            before = step.before and into_file(step.before, own)
            yield from reversal.take_back(step.model_copy(update={"before": before}))
            self._record.steps.pop()
            self.store()
        done = self._record
        for server in done.servers:
            server.entry = reversal.given_back.get((server.project, server.known_as), server.entry)
        self._record = UndoRecord(
            config=done.config,
            former=latest_versions(done.former + done.servers),
            former_limits=list(dict.fromkeys(done.former_limits + done.limits)),
        )
        self.store()
        yield from reversal.left_behind()

    def store(self) -> None:
        for step in self._record.steps:
            held = {
                name: token for name, token in self._tokens.items() if is_in_file(token, step.before or "")
            }
            step.before, step.secrets = step.before and out_of_file(step.before, held), [*step.secrets, *held]
        for server in self._record.servers + self._record.former:
            server.entry = with_placeholders(server.entry, self._tokens)
        write_privately(self._path, self._record.model_dump_json())


class _Reversal:
    """One run of `--undo`. Each server goes back as it now is behind the bridge, not as it was when it moved."""

    def __init__(self, client: Client, record: UndoRecord) -> None:
        self._client, self._record = client, record
        edited = dict.fromkeys(step.path for step in record.steps)
        self._files = {path: EditedFile.open(path, check=False) for path in edited}
        """As they were before this run."""
        self._copies = []
        """Files to which the client has since copied the entries, as Cline does from its old file."""
        if edited.keys() & set(existing_files(client.old_files, named_folders())):
            others = (
                EditedFile.open(path, check=False) for path in server_files(client) if path not in edited
            )
            self._copies = [file.path for file in others if is_the_bridge(BRIDGE, entry_in(file, client))]
        entries = (entry_in(file, client) for file in self._files.values())
        self._config_path = next(filter(None, map(config_of, entries)), record.config)
        self._config = _readable_config(self._config_path)
        self._done: set[tuple[Path, Keys]] = set()
        self.given_back: dict[tuple[Path | None, str], Json] = {}
        """The config's entries whose every change the client now has, by project and name."""

    def warnings(self) -> Iterator[str]:
        if self._record.servers and self._config is None:
            yield "Your toolbridge config cannot be read, so the servers go back as they were when they moved."
        for path, saved in {step.path: step.bridge for step in self._record.steps}.items():
            if saved and entry_in(self._files[path], self._client) not in ({}, saved):
                backup = _back_up(self._files[path], _record_path(self._client).parent, {})
                yield f"You had changed the entry of {BRIDGE}. It is kept in {backup}"

    def left_behind(self) -> Iterator[str]:
        if self._config and self._record.known is not None:
            for added in (each for each in self._config.contents() if each not in self._record.known):
                yield f"{added} was added to {self._config.path} since, and {self._client.title} no longer has it"
            for limit in (each for each in self._record.limits if not self._config.has_limit(each)):
                yield f"{limit} was removed from {self._config.path} since, but not from {self._client.title}"

    def take_back(self, step: SavedEdit) -> Iterator[str]:
        for path in (step.path, *self._copies):
            now = EditedFile.open(path, check=False)
            if now.original is not None or step.moved:
                yield from self._take_back(step, now)

    def _take_back(self, step: SavedEdit, now: EditedFile) -> list[str]:
        path, before = now.path, EditedFile(step.path, step.before, check=False)
        section = self._client.for_file(path).format.section
        present = [keys for keys in step.moved if dig(now.data, *keys) is not None]
        lines = [f"{keys[-1]} is in {path} already, and is left as it is" for keys in present]
        returning = [keys for keys in step.moved if keys not in present and (path, keys) not in self._done]
        self._done.update((path, keys) for keys in returning)
        is_ours = _is_ours(entry_in(now, self._client), step, self._client)
        # If nothing has changed since, the entries can also have their old order and layout.
        is_untouched = digest(now.original) == step.digest_after
        file = before if is_untouched else now
        if is_untouched:
            for keys in set(step.moved) - set(returning):
                file.update(keys[:-1], {keys[-1]: None})
        else:
            for within in dict.fromkeys(keys[:-1] for keys in returning):
                written = before.members(within)
                file.update(
                    within, {keys[-1]: written[keys[-1]] for keys in returning if keys[:-1] == within}
                )
            if is_ours:
                file.update(section, {BRIDGE: before.members(section).get(BRIDGE)})
            for keys, added in step.approved:
                if listed := list_at(file.data, *keys):
                    file.update(keys[:-1], {keys[-1]: [line for line in listed if line not in added]})
        for keys in returning:
            lines += self._bring_up_to_date(file, keys, step)
        if is_ours and not entry_in(file, self._client):
            lines.append(f"{BRIDGE} is removed from {path}")
        if not is_untouched:
            write_privately(path, file.rebased().content, keep_mode=True)
        elif step.before is None:
            path.unlink()
        else:
            write_privately(path, file.content if file.is_changed else step.before, keep_mode=True)
        return lines

    def _bring_up_to_date(self, file: EditedFile, keys: Keys, step: SavedEdit) -> list[str]:
        name, client, written = keys[-1], self._client.for_file(file.path), object_at(file.data, *keys)
        moved, back = self._moved_from(step.path, keys), f"{name} is back in {file.path}"
        if moved is None or self._config is None:
            return [back]
        current = self._config.servers(moved.project).get(moved.name)
        if current is None or is_switched_off(current) or not is_for(client.name, current):
            file.update(keys[:-1], {name: None})
            change = "switched off in" if current else "removed from"
            return [f"{name} is not put back, since it was {change} {self._config.path}"]
        try:
            now = respell(current, name, OURS)
            then = (
                respell(moved.entry, name, OURS)
                if moved.entry
                else portable_entry(written, name, client.format, step.path.parent)
                | {"call_timeout_s": now.get("call_timeout_s")}
            )
        except ConfigError as error:
            return [f"{back} as it was when it moved, since its entry in your config cannot be used: {error}"]
        around = Surroundings(None if moved.project else self._config.path.parent, moved.tools)
        entry, carried, left = bring_up_to_date(written, then, now, client, around)
        if approvals := self._approvals_of(moved, step.path):
            entry = approvals.update_entry(entry, moved.approved_in_entry)
        file.set_members(keys, entry)
        lines = [f"{back}, with your changes to {', '.join(carried)}" if carried else back]
        if not left:
            self.given_back[moved.project, moved.known_as] = current
        else:
            lines.append(
                f"Warning: {client.title} cannot take your changes to {', '.join(left)} as they are written in "
                f"{self._config.path}, so {name} has the earlier values; set them by hand"
            )
        return lines

    def update_allow_lists(self) -> Iterator[str]:
        """Must come before any step is taken back, which would look like the user's withdrawing its lines."""
        survey = None
        with suppress(ConfigError):
            survey = Survey(self._client)
        for moved in latest_versions(self._record.servers):
            if moved.approved_in_lists and (approvals := self._approvals_of(moved)):
                paths = [file.path for file in survey.settings_for(moved.project)] if survey else []
                yield from approvals.update_lists(moved.known_as, moved.approved_in_lists, paths)
            moved.approved_in_lists = []

    def _approvals_of(self, moved: MovedServer, path: Path | None = None) -> BridgedApprovals | None:
        """None if the bridge's entry is gone. A project's file has none, so there the user-wide one counts."""
        files = sorted(self._files.values(), key=lambda file: file.path != path)
        bridge = next(filter(None, (entry_in(file, self._client) for file in files)), None)
        return BridgedApprovals(self._client, bridge, moved.name, moved.tools) if bridge else None

    def _moved_from(self, path: Path, keys: Keys) -> MovedServer | None:
        namesakes = [each for each in reversed(self._record.servers) if each.known_as == keys[-1]]
        of_project = (
            each
            for each in namesakes
            if each.project and (str(each.project) in keys or path.is_relative_to(each.project))
        )
        return next(of_project, None) or next((each for each in namesakes if each.project is None), None)


def _readable_config(path: Path | None) -> UserConfig | None:
    with suppress(ConfigError):
        return UserConfig(path) if path and path.is_file() else None
    return None


def _is_ours(entry: Json, step: SavedEdit, client: Client) -> bool:
    is_shared = client.url_key in entry and entry[client.url_key] == dig(step.bridge, client.url_key)
    return is_shared or is_the_bridge(BRIDGE, entry)


def connected_clients(but: Client) -> list[Client]:
    return [each for each in CLIENTS.values() if each is not but and _is_connected(each)]


def _is_connected(client: Client) -> bool:
    with suppress(ConfigError):
        return not UndoLog(client).is_empty
    return True


def _record_path(client: Client) -> Path:
    return user_state_folder() / "connections" / f"{client.name}.json"


def _back_up(file: EditedFile, folder: Path, kept_out: Tokens) -> Path | None:
    if file.original is None:
        return None
    name, stamp = file.path.name, time.strftime("%Y%m%d-%H%M%S")
    paths = (folder / f"{name}.toolbridge-{stamp}{f'-{number}' if number else ''}.bak" for number in count())
    backup = next(path for path in paths if not path.exists())
    write_privately(backup, out_of_file(file.original, kept_out))
    return backup


def has_bridge(client: Client) -> bool:
    with suppress(ConfigError):
        return any(entry_in(EditedFile.open(path, check=False), client) for path in server_files(client))
    return False
