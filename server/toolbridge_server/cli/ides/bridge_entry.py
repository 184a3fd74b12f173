"""The entry that starts the bridge, in one client's spelling."""

import math
import os
import shutil
import sys
import sysconfig
from collections.abc import Collection
from pathlib import Path

from toolbridge.config.documents import table_at, texts_at
from toolbridge.config.loading import PROJECTS, SKIPPED_SERVERS, without_sidecar
from toolbridge.config.servers import CLIENT, command_line
from toolbridge.config.variables import variables_in
from toolbridge.config.workspace import WORKSPACE
from toolbridge.core.json import Json
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.user_config import UserConfig

# Logins, the store and the ranking model must be found where the terminal's `toolbridge` put them.
_FOLDER_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
# The bridge's own time-out should come first, since its message says what happened.
_MARGIN_S = 10


def bridge_entry(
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
    passed = sorted(variables - {WORKSPACE, *env, *table_at(old, client.env_key)})
    if client.passes_variables == "by name" and passed:
        entry["env_vars"] = sorted({*texts_at(old, "env_vars"), *passed})
    elif "{}" in client.passes_variables:
        env |= {name: client.passes_variables.format(name) for name in passed}

    for key in client.timeout_keys:
        needed = math.ceil((wait_s + _MARGIN_S) / (client.format.timeout_unit_s or 1))
        if not isinstance(old.get(key), int | float) or old[key] < needed:
            entry[key] = needed
    return entry | {client.env_key: env}


def merge_entry(old: Json, new: Json, client: Client) -> Json:
    """The entry to write: `new`, with whatever the user has added to the one before."""
    kept = {name: value for name, value in table_at(old, client.env_key).items() if name != SKIPPED_SERVERS}
    return old | new | {client.env_key: kept | new[client.env_key]}


def config_of(entry: Json) -> Path | None:
    """The config that an existing entry gives the bridge."""
    words = [
        part for word in command_line(entry) for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    return Path(words[words.index("--config") + 1]) if "--config" in words[:-1] else None


def _bridge_command() -> list[str]:
    script = shutil.which("toolbridge", path=sysconfig.get_path("scripts"))
    return [str(Path(script).absolute())] if script else [sys.executable, "-P", "-m", "toolbridge_server"]
