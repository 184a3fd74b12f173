"""Makes a `Config` from a file or a mapping, and from the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from toolbridge.config.checking import check, refuse_misspellings
from toolbridge.config.files import find_config, read_document
from toolbridge.config.model import Config
from toolbridge.config.servers import SECTION, bundled_servers, read_servers
from toolbridge.config.upstream_entry import upstreams_from_environment
from toolbridge.config.variables import expand
from toolbridge.errors import ConfigError
from toolbridge.wire import Json

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None

MASTER_KEY = "TOOLBRIDGE_KEY"
_SECTIONS = [name for name in Config.model_fields if name not in ("servers", "path", "broken_servers")]


def load_config(source: ConfigSource = None, *, working_folder: bool = True) -> Config:
    """Load `source`. With none, take the first config file found, or else the bundled servers."""
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return _build(dict(source), None)
    path = (
        find_config(working_folder=working_folder) if source is None else Path(source).expanduser().absolute()
    )
    if path is None:
        return _build({}, None).model_copy(update={"servers": bundled_servers()})
    return _build(read_document(path), path)


def _build(document: Json, path: Path | None) -> Config:
    origin, folder = (path, path.parent) if path else ("config", Path.cwd())
    try:
        refuse_misspellings(document, [SECTION, *_SECTIONS])
        servers, broken = read_servers(document, folder)
        sections = {name: expand(document[name], name, folder) for name in _SECTIONS if name in document}
        config = check(Config, _with_environment(sections))
        _refuse_shared_keys(config)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None
    store = config.store
    if store and "://" not in store:
        store = str(folder / Path(store).expanduser())
    broken = {name: f"{origin}: {problem}" for name, problem in broken.items()}
    return config.model_copy(
        update={"servers": servers, "broken_servers": broken, "path": path, "store": store}
    )


def _with_environment(sections: Json) -> Json:
    if not sections.get("upstreams"):
        sections["upstreams"] = upstreams_from_environment()
    if (key := os.environ.get(MASTER_KEY, "").strip()) and isinstance(sections.setdefault("keys", {}), dict):
        sections["keys"][MASTER_KEY] = {"key": key, "admin": True}
    return sections


def _refuse_shared_keys(config: Config) -> None:
    owners: dict[str, str] = {}
    for name, entry in config.keys.items():
        owner = owners.setdefault(entry.key.get_secret_value(), name)
        if owner != name:
            raise ConfigError(f"keys.{owner}.key: is the same as that of {name}; give each its own")
