"""Cycle detection: keeps bridges that are each other's servers from listing, or starting, each other without end."""

import os
import secrets
from pathlib import Path

from toolbridge.config import Config
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, digest, object_at

THIS_BRIDGE = secrets.token_hex(8)
META_BRIDGES = "toolbridge/bridges"
"""In the `_meta` of a list of tools: the bridge that sent it, and all that are behind that one."""
CONFIGS_ABOVE = "TOOLBRIDGE_CONFIGS_ABOVE"
"""Servers inherit this variable, which stands for the configs of the bridges that started them."""


class CycleDetected(Exception):
    """A server turned out to be this bridge, or to have it as a server."""

    def __init__(self) -> None:
        super().__init__("it is this bridge, or a bridge that has this one as a server; take one entry out")


def bridges_behind(tool_list: Json) -> set[str]:
    """Raises `CycleDetected` if this one is among them."""
    named = object_at(tool_list, "_meta").get(META_BRIDGES)
    bridges = set(map(str, named)) if isinstance(named, list) else set()
    if THIS_BRIDGE in bridges:
        raise CycleDetected
    return bridges


def refuse_own_config(path: Path | None) -> None:
    """Refuse to run on the config of a bridge that started this one, as through a wrapper script."""
    *above, own = _lineage(path)
    if own in above:
        raise ConfigError(
            f"{path} has a server that starts the bridge on the same config; take that entry out"
        )


def with_lineage(config: Config) -> Config:
    """`config`, with `CONFIGS_ABOVE` set for each process that it starts."""
    lineage = {CONFIGS_ABOVE: " ".join(_lineage(config.path))}
    servers = {
        name: entry.model_copy(update={"env": lineage | entry.env}) for name, entry in config.servers.items()
    }
    return config.model_copy(update={"servers": servers})


def _lineage(path: Path | None) -> list[str]:
    return [*os.environ.get(CONFIGS_ABOVE, "").split(), digest(str(path and path.resolve()))]
