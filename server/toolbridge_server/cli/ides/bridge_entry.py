"""The entry by which a client starts the bridge, or reaches a shared one, in that client's spelling."""

import math
import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from toolbridge.config.documents import texts_at
from toolbridge.config.loading import MASTER_KEY, PROJECTS, SKIPPED_SERVERS, without_sidecar
from toolbridge.config.servers import BRIDGE, CLIENT, command_line, is_switched_off, is_the_bridge
from toolbridge.config.variables import PASSED_ON, variables_in
from toolbridge.config.workspace import WORKSPACE
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.editing import EditedFile

# Logins, the store and the ranking model must be found where the terminal's `toolbridge` put them.
_FOLDER_VARIABLES = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")
# The bridge's own time-out should come first, since its message says what happened.
_MARGIN_S = 10


def entry_in(file: EditedFile, client: Client) -> Json:
    """Whatever has the bridge's name in one of the client's files."""
    return object_at(file.data, *client.for_file(file.path).format.section, BRIDGE)


def local_entry_in(file: EditedFile, client: Client) -> Json:
    """The entry that starts the bridge, if there is one. Raises `ConfigError` if another has its name."""
    entry = dig(file.data, *client.for_file(file.path).format.section, BRIDGE)
    if entry is not None and not (is_the_bridge(BRIDGE, entry) and "stdio" in command_line(entry)):
        raise ConfigError(
            f'{file.path}: has a server named "{BRIDGE}" of its own; rename or remove it first '
            "(--undo removes one that --url added)"
        )
    if is_switched_off(entry):
        raise ConfigError(f'{file.path}: "{BRIDGE}" is switched off; switch it on first')
    return object_at(entry)


def local_entry(
    client: Client, config: EditedFile, told: Mapping[str, str], wait_s: float, old: Json
) -> Json:
    """The keys that `connect` sets, with the variables in `told`.

    `old` is the entry of an earlier run, whose PATH and variables are kept.
    """
    words = [*_bridge_command(), "stdio", "--config", str(config.path)]
    entry = {key: old.get(key, value) for key, value in client.entry.items()} | (
        {"command": words} if client.has_command_list else {"command": words[0], "args": words[1:]}
    )
    # A desktop app's PATH lacks what the shell's profile adds, which is where `npx` and `uvx` live.
    known = os.pathsep.join(texts_at(old, client.env_key, "PATH")).split(os.pathsep)
    folders = known + os.get_exec_path()
    env = {"PATH": os.pathsep.join(dict.fromkeys(filter(os.path.isabs, folders))), CLIENT: client.name}
    env |= {name: os.environ[name] for name in _FOLDER_VARIABLES if os.environ.get(name)}
    env |= told

    variables = variables_in(without_sidecar(config.data))
    if client.workspace and (WORKSPACE in variables or PROJECTS in config.data):
        env[WORKSPACE] = client.workspace
    passed = sorted(variables - {WORKSPACE, *env, *object_at(old, client.env_key)})
    if client.passes_variables == "by name" and passed:
        entry["env_vars"] = sorted({*texts_at(old, "env_vars"), *passed})
    elif client.passes_variables in ("by placeholder", "by either") and client.placeholder:
        prefix = PASSED_ON if client.passes_variables == "by either" else ""
        env |= {prefix + name: client.placeholder.format(name) for name in passed}

    for key in client.timeout_keys:
        needed = math.ceil((wait_s + _MARGIN_S) / (client.format.timeout_unit_s or 1))
        if not isinstance(old.get(key), int | float) or old[key] < needed:
            entry[key] = needed
    return entry | {client.env_key: env}


def merge_entry(old: Json, new: Json, client: Client) -> Json:
    """The entry to write: `new`, with whatever the user has added to the one before."""
    kept = {name: value for name, value in object_at(old, client.env_key).items() if name != SKIPPED_SERVERS}
    return old | new | {client.env_key: kept | new[client.env_key]}


def remote_entry(client: Client, url: str, key: str | None) -> Json:
    """The entry for a shared bridge. Where the client can read its key from the environment, the key is not written."""
    if client.remote is None:
        raise ConfigError(
            f"{client.title}'s file cannot hold a URL; add {url} as a connector in its settings"
        )
    entry = client.remote | {client.url_key: url}
    if key is None:
        return entry
    if client.placeholder is None:
        return entry | {"bearer_token_env_var": MASTER_KEY}
    token = client.placeholder.format(MASTER_KEY) if client.fills_in_headers else key
    return entry | {"headers": {"Authorization": f"Bearer {token}"}}


def config_of(entry: Json) -> Path | None:
    """The config that an existing entry gives the bridge."""
    words = [
        part for word in command_line(entry) for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    return Path(words[words.index("--config") + 1]) if "--config" in words[:-1] else None


def _bridge_command() -> list[str]:
    script = shutil.which("toolbridge", path=sysconfig.get_path("scripts"))
    return [str(Path(script).absolute())] if script else [sys.executable, "-P", "-m", "toolbridge_server"]
