"""Refuses settings that are unknown or in the wrong place. Ignored, a rule or a key would leave tools open."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from toolbridge.config.checking import refuse_misspellings
from toolbridge.config.client_formats import (
    OURS,
    SECTION,
    SECTIONS,
    Format,
    is_comment,
    stray_servers,
)
from toolbridge.config.model import Config, PolicySettings
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at

log = logging.getLogger(__name__)

_SERVER_SECTIONS = [*dict.fromkeys(keys[0] for keys in SECTIONS)]
# Editors read these, and they mean nothing to the bridge.
_HARMLESS = ("$schema", "inputs")
# Sections that no IDE has, so that a file with one of them was written for the bridge.
_ONLY_OURS = ("upstreams", "selection", "loop", "policy", "keys")
_MEANT = {
    **dict.fromkeys(("permissions", "permission", "rules", "denylist", "blocklist", "blocked"), "policy"),
    **dict.fromkeys(("apikeys", "apikey", "key", "tokens", "masterkey"), "keys"),
    **dict.fromkeys(("oidc", "sso", "jwt", "issuer", "authentication"), "auth"),
    **dict.fromkeys(("teams", "roles"), "groups"),
    **dict.fromkeys(("providers", "provider", "baseurl"), "upstreams"),
}


def refuse_strays(
    document: Json, path: Path | None, file_format: Format, sections: Collection[str], projects: str
) -> None:
    """An IDE's file keeps its other settings. In one that may be either's, only those that look meant for us count."""
    known = [*_SERVER_SECTIONS, projects, *sections]
    if file_format is OURS:
        refuse_misspellings(document, known)
    if file_format is OURS or all(isinstance(value, dict) for value in document.values()):
        for name in stray_servers(document):
            if name not in known:
                raise ConfigError(f'{name}: looks like a server; put it inside "{SECTION}"')
    if file_format is not OURS and _is_known(path, file_format, document):
        return
    is_ours = path is None or path.name in OURS.files or any(section in document for section in _ONLY_OURS)
    for stray in _strays(document, known):
        advice = _advice(stray, sections)
        if is_ours or (advice and file_format is OURS):
            usable = ", ".join([SECTION, *sections, projects])
            raise ConfigError(f"{stray}: is not a setting here; {advice or f'use one of {usable}'}")
        if advice:
            log.warning("%s: %s is ignored; %s", path, stray, advice)
    if is_ours:
        _refuse_strays_in_projects(document, projects)


def _is_known(path: Path | None, file_format: Format, document: Json) -> bool:
    """Whether more than the section of its servers says that a file is this IDE's."""
    has_settings = any(setting.partition(".")[0] in document for setting in file_format.settings)
    return has_settings or not path or any(map(path.match, file_format.files + file_format.project_files))


def _strays(members: Json, known: Collection[str]) -> Iterator[str]:
    return (name for name in members if name not in known and name not in _HARMLESS and not is_comment(name))


def _advice(name: str, sections: Collection[str]) -> str | None:
    if meant := _MEANT.get(name.lower().replace("_", "").replace("-", "")):
        return f'did you mean "{meant}"?'
    for section in sections:
        default = Config.model_fields[section].default
        if isinstance(default, BaseModel) and name in type(default).model_fields:
            return f'put it inside "{section}"'
    return None


def _refuse_strays_in_projects(document: Json, projects: str) -> None:
    for folder in object_at(document, projects):
        for stray in _strays(object_at(document, projects, folder), (*_SERVER_SECTIONS, "policy")):
            raise ConfigError(
                f'{projects}.{folder}.{stray}: is not a setting here; a project has "{SECTION}" and "policy"'
            )


def refuse_rules_in_entry(written: Json, key: str) -> None:
    for stray in ("policy", "permissions", *PolicySettings.model_fields):
        if stray in written:
            raise ConfigError(f'{key}.{stray}: is not a setting here; write rules in the top-level "policy"')
