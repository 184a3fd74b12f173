"""Reads the server entries of a config, each on its own, so that a bad one does not stop the others."""

import sys
from pathlib import Path
from typing import Any

from toolbridge.config.checking import check, refuse_misspellings
from toolbridge.config.server_entry import ServerEntry
from toolbridge.config.variables import expand
from toolbridge.errors import ConfigError
from toolbridge.wire import Json

SECTION = "mcpServers"

_TRANSPORTS = {"streamable-http": "http", "streamablehttp": "http", "streamable_http": "http"}


def bundled_servers() -> dict[str, ServerEntry]:
    # -P keeps a stray `toolbridge_tools` in the working folder from being run instead.
    return {
        name: ServerEntry(command=sys.executable, args=("-P", "-m", "toolbridge_tools", name))
        for name in ("calc", "clock")
    }


def read_servers(document: Json, folder: Path) -> tuple[dict[str, ServerEntry], dict[str, str]]:
    """The usable entries, and what is wrong with each of the others."""
    section = document.get(SECTION, {})
    if not isinstance(section, dict):
        raise ConfigError(f'{SECTION}: must be an object, such as {{"git": {{"command": "uvx"}}}}')
    entries, broken = {}, {}
    for name, written in section.items():
        try:
            if entry := _read_entry(written, f"{SECTION}.{name}", folder):
                entries[name] = entry
        except ConfigError as error:
            broken[name] = str(error)
    return entries, broken


def _read_entry(written: Any, key: str, folder: Path) -> ServerEntry | None:
    if not isinstance(written, dict):
        raise ConfigError(f'{key}: must be an object with a "command" or a "url"')
    if written.get("disabled") is True or written.get("enabled") is False:
        return None
    refuse_misspellings(written, [*ServerEntry.model_fields, "disabled", "enabled"], key)
    ours = {
        name: value
        for name, value in written.items()
        if name in ServerEntry.model_fields and value is not None
    }
    fields = expand(ours, key, folder)
    if isinstance(transport := fields.get("type"), str):
        fields["type"] = _TRANSPORTS.get(transport.lower(), transport.lower())
    if isinstance(cwd := fields.get("cwd"), str):
        fields["cwd"] = folder / Path(cwd).expanduser()
    return check(ServerEntry, fields, key)
