"""Reads the server entries of a config, each on its own, so that a bad one does not stop the others.

An entry is first rewritten into our spelling (`respelling`). Its variables are filled in after that.
"""

import glob
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from toolbridge.config.bundled import bundled_command, serving_api
from toolbridge.config.checking import check
from toolbridge.config.client_formats import OURS, Format, Keys, entries_in
from toolbridge.config.client_rules import Restrictions, Rule, restrictions_for
from toolbridge.config.documents import texts_at
from toolbridge.config.model import ServerEntry
from toolbridge.config.respelling import SYNONYMS, map_text, respell
from toolbridge.config.variables import Scope, expand
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, digest
from toolbridge.core.masking import Secrets, credentials_in

CLIENT = "TOOLBRIDGE_CLIENT"
"""Names the IDE that started the bridge. A server entry with `CLIENTS_KEY` is only for the IDEs that it lists."""
CLIENTS_KEY = "clients"
BRIDGE = "toolbridge"
"""The name of the bridge's entry in an IDE's file."""

# Covers the script, `python -m`, `uvx toolbridge@1.0` and a line for `sh -c`.
_COMMAND = re.compile(
    r"""(?:^|[\s/\\"'])toolbridge(?:_server|\.exe|[@=\[]\S*)?["']?\s+stdio\b""", re.IGNORECASE
)
_LOCAL_ENDPOINT = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/mcp/?")


def bundled_servers() -> dict[str, ServerEntry]:
    return {name: ServerEntry(**bundled_command(name)) for name in ("calc", "clock")}


def policy_patterns(server: str, tools: list[str]) -> list[str]:
    return [f"{glob.escape(server)}__{pattern}" for pattern in tools]


@dataclass
class ServerList:
    """The servers of one file. Those that are read later replace those of the same name."""

    document: Json
    format: Format
    rules: list[Rule]
    entries: dict[str, ServerEntry] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """What is wrong with each entry that cannot be used."""
    ask: list[str] = field(default_factory=list)
    """The file's own rules that ask before a call, as patterns for `policy`."""

    def read(self, scope: Scope, within: Keys = (), *, is_project: bool = False) -> None:
        for keys, written in entries_in(self.document, within, self.format):
            name, key = keys[-1], ".".join(keys)
            self.entries.pop(name, None)
            self.broken.pop(name, None)
            restrictions = restrictions_for(name, self.rules)
            if is_switched_off(written) or restrictions.switched_off_by or is_the_bridge(name, written):
                continue
            if not is_for(os.environ.get(CLIENT), written):
                continue
            try:
                spelled = in_plugin(respell(written, key, self.format), scope.folder)
                if self.format is not OURS or is_project:
                    spelled = start_in_workspace(spelled, always=is_project)
                entry = _narrow(build_entry(spelled, key, scope), restrictions)
                self.entries[name] = entry.with_origin(_origin(spelled, entry, scope, is_project=is_project))
            except ConfigError as error:
                self.broken[name] = _as_written(str(error), key, written)
            self.ask += policy_patterns(name, restrictions.ask)


def is_switched_off(written: Any) -> bool:
    return str(dig(written, "disabled")).lower() == "true" or str(dig(written, "enabled")).lower() == "false"


def is_for(client: str | None, written: Any) -> bool:
    return not client or dig(written, CLIENTS_KEY) is None or client in texts_at(written, CLIENTS_KEY)


def in_plugin(entry: Json, folder: Path) -> Json:
    """A Claude Code plug-in names its own folder, which is the one that holds its `.mcp.json`."""
    root = "${CLAUDE_PLUGIN_ROOT}"
    filled = os.environ.get("CLAUDE_PLUGIN_ROOT") or str(folder)
    return {name: map_text(value, lambda text: text.replace(root, filled)) for name, value in entry.items()}


def start_in_workspace(entry: Json, *, always: bool) -> Json:
    """An IDE counts a server's paths from the open folder, where we count from the config's."""
    anchored = {
        key: f"${{workspaceFolder}}/{path}"
        for key in ("cwd", "env_file")
        if isinstance(path := entry.get(key), str) and path[:1] not in "$~" and not Path(path).is_absolute()
    }
    if always and "command" in entry and "cwd" not in entry:
        anchored["cwd"] = "${workspaceFolder}"
    return entry | anchored


def build_entry(spelled: Json, key: str, scope: Scope) -> ServerEntry:
    """Fill in and check an entry that is in our spelling."""
    fields = expand(spelled, key, replace(scope, has_user=str(spelled.get("per_user")).lower() == "true"))
    for name in ("cwd", "env_file"):
        if isinstance(fields.get(name), str):
            fields[name] = scope.folder / os.path.expanduser(fields[name])  # noqa: PTH111
    if (env_file := fields.pop("env_file", None)) and isinstance(fields.setdefault("env", {}), dict):
        fields["env"] = _read_env_file(env_file, f"{key}.env_file") | fields["env"]
    return check(ServerEntry, serving_api(fields, key, scope.folder) if "openapi" in fields else fields, key)


def _origin(spelled: Json, entry: ServerEntry, scope: Scope, *, is_project: bool) -> str:
    """The command or URL as it is written, less any token, and the folder where that decides what it means."""
    words = [
        word for key in ("command", "args", "url", "openapi", "base_url") for word in texts_at(spelled, key)
    ]
    tokens = Secrets(credentials_in({}, words))
    is_of_workspace = is_project or any("${workspaceFolder" in word for word in words)
    # `node server.js` is another server in each folder.
    is_local = any(os.path.isfile(word) and not Path(word).is_absolute() for word in words)  # noqa: PTH113
    folder = entry.cwd or (Path.cwd() if is_local else "")
    return digest(list(map(tokens.mask, words)), str(scope.workspace) if is_of_workspace else "", str(folder))


def _read_env_file(path: Any, key: str) -> dict[str, str]:
    from toolbridge.config.env_files import read_env_file

    if not isinstance(path, Path):
        raise ConfigError(f"{key}: must be text; put it in quotes")
    try:
        return read_env_file(path)
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None


def _narrow(entry: ServerEntry, restrictions: Restrictions) -> ServerEntry:
    included, denied = entry.include_tools, restrictions.deny
    if "*" in denied and restrictions.exceptions and included == ("*",):
        included, denied = tuple(restrictions.exceptions), denied[denied.index("*") + 1 :]
    return entry.model_copy(
        update={"include_tools": included, "exclude_tools": (*entry.exclude_tools, *denied)}
    )


def _as_written(problem: str, key: str, written: Any) -> str:
    """Name the key that the file has, not our word for it."""
    for ours, synonyms in SYNONYMS.items():
        if isinstance(written, dict) and (
            theirs := next((name for name in synonyms if name in written), None)
        ):
            problem = problem.replace(f"{key}.{ours}:", f"{key}.{theirs}:")
            problem = problem.replace(f"{key}.{ours}.", f"{key}.{theirs}.")
    return problem


def command_line(written: Any) -> list[str]:
    written = dig(written, "transport") if isinstance(dig(written, "transport"), dict) else written
    return texts_at(written, "command") + texts_at(written, "args")


def is_the_bridge(name: str, written: Any) -> bool:
    """Whether an entry is the bridge itself, which must never be loaded as one of its own servers."""
    words = command_line(written)
    urls = [url for key in SYNONYMS["url"] for url in texts_at(written, key)]
    return bool(_COMMAND.search(" ".join(words))) or (
        name == BRIDGE and any(map(_LOCAL_ENDPOINT.fullmatch, urls + words))
    )
