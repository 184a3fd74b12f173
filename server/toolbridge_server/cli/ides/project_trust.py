"""Whether a client would start a server that a project's file lists. Whoever wrote the repository chose it.

What cannot be shown to be approved counts as not approved, since the server then only stays direct.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolbridge.config.documents import texts_at
from toolbridge.config.loading import PROJECTS
from toolbridge.config.respelling import map_text
from toolbridge.core.json import Json, dig, object_at
from toolbridge_server.cli.ides.clients import locate, named_folders
from toolbridge_server.cli.ides.editing import EditedFile
from toolbridge_server.cli.ides.survey import ListedServer, Survey

_FOLDER = "trusted this folder"
_SERVER = "approved it"


def missing_consent(survey: Survey, server: ListedServer) -> str | None:
    """What the user has yet to do in the client before it starts this server."""
    check = _CHECKS.get(survey.client.name)
    # What the user-wide file lists for a project, the user has added.
    if not (check and server.project) or server.file in survey.files:
        return None
    missing = check(survey, server, server.project)
    return missing and f"you have not {missing} in {survey.client.title}"


def _claude_code(survey: Survey, server: ListedServer, project: Path) -> str | None:
    state = _state_of(survey, project)
    # Until the folder is trusted, a repository's own settings approve nothing.
    places = (None, project) if state.get("hasTrustDialogAccepted") is True else (None,)
    settings = [state, *(each for each in _settings(survey, *places) if each is not server.file.data)]
    is_named = any(server.name in texts_at(each, "enabledMcpjsonServers") for each in settings)
    return None if is_named or _in_force(settings, "enableAllProjectMcpServers") is True else _SERVER


def _codex(survey: Survey, _: ListedServer, project: Path) -> str | None:
    root = next((each for each in (project, *project.parents) if (each / ".git").exists()), project)
    level = _in_force([_state_of(survey, root), _state_of(survey, project)], "trust_level")
    return None if level == "trusted" else _FOLDER


def _gemini(survey: Survey, _: ListedServer, project: Path) -> str | None:
    if (told := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return None if told == "true" else _FOLDER
    if _in_force(_settings(survey, None), "security", "folderTrust", "enabled") is False:
        return None
    folders = _read("GEMINI_CLI_TRUSTED_FOLDERS_PATH", "gemini/trustedFolders.json")
    return None if _is_trusted(project, folders) else _FOLDER


def _qwen(survey: Survey, server: ListedServer, project: Path) -> str | None:
    if _in_force(_settings(survey, None), "security", "folderTrust", "enabled") and not _is_trusted(
        project, _read("QWEN_CODE_TRUSTED_FOLDERS_PATH", "qwen/trustedFolders.json")
    ):
        return _FOLDER
    choices = _for_folder(_read("QWEN_CODE_MCP_APPROVALS_PATH", "qwen/mcpApprovals.json"), project)
    choice = object_at(choices, server.name)
    is_approved = choice.get("status") == "approved" and choice.get("hash") == _qwen_hash(server.written)
    return None if is_approved else f"{_SERVER} as it now is"


_CHECKS: dict[str, Callable[[Survey, ListedServer, Path], str | None]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
    "qwen": _qwen,
}


def _qwen_hash(written: Any) -> str:
    """Qwen Code ties an approval to the entry, with its variables filled in."""

    def filled(text: str) -> str:
        return re.sub(r"\$(\w+)|\$\{([^}]+)\}", lambda at: os.environ.get(at[1] or at[2], at[0]), text)

    entry = {key: value for key, value in object_at(written).items() if key not in ("description", "scope")}
    text = json.dumps(map_text(entry, filled), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _is_trusted(project: Path, folders: Json) -> bool:
    """By a `trustedFolders.json`. The nearest folder decides, and of two rules for it, the one against."""
    rules = [
        ((Path(name).parent if level == "TRUST_PARENT" else Path(name)).resolve(), level)
        for name, level in folders.items()
    ]
    for folder in (project.resolve(), *project.resolve().parents):
        if levels := [level for each, level in rules if each == folder]:
            return all(level in ("TRUST_FOLDER", "TRUST_PARENT") for level in levels)
    return False


def _settings(survey: Survey, *projects: Path | None) -> list[Json]:
    """Those that win come last."""
    files = (each for each in survey.settings if each.project in projects)
    return [each.file.data for each in sorted(files, key=lambda each: each.is_managed)]


def _in_force(settings: list[Json], *keys: str) -> Any:
    return next((value for each in reversed(settings) if (value := dig(each, *keys)) is not None), None)


def _state_of(survey: Survey, project: Path) -> Json:
    """What the client's user-wide file notes about a project."""
    return _for_folder(object_at(survey.files[0].data, PROJECTS), project)


def _for_folder(table: Json, folder: Path) -> Json:
    return next((object_at(own) for name, own in table.items() if Path(name) == folder), {})


def _read(variable: str, place: str) -> Json:
    return EditedFile.open(Path(os.environ.get(variable) or locate(place, named_folders()))).data
