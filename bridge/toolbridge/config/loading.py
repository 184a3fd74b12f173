"""Makes a `Config` from a file or a mapping, and from the environment."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from toolbridge.config.checking import check
from toolbridge.config.client_formats import (
    OURS,
    SECTION,
    entries_in,
    format_of,
    is_comment,
    is_flat,
    project_of,
)
from toolbridge.config.documents import (
    find_config,
    is_in_config_folder,
    is_toml,
    parse_document,
    read_text,
    repeated_keys,
)
from toolbridge.config.model import Config, PolicySettings
from toolbridge.config.secret_sources import SecretSources
from toolbridge.config.servers import ServerList, bundled_servers, policy_patterns
from toolbridge.config.strays import refuse_strays
from toolbridge.config.variables import Scope, expand
from toolbridge.config.workspace import current_workspace
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at

log = logging.getLogger(__name__)

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None

MASTER_KEY = "TOOLBRIDGE_KEY"
SKIPPED_SERVERS = "TOOLBRIDGE_SKIP"
"""Servers to leave out, with commas between them: those that the IDE which started the bridge keeps to itself."""
TRUSTED_SERVERS = "TOOLBRIDGE_TRUSTED"
"""Set where the IDE runs the bridge's tools unasked: the servers that its user trusted. Others need approval."""
PINNED_TOOLS = "TOOLBRIDGE_PINNED"
"""Tools to pin for this IDE alone. It has approved them by name, which holds only while they are listed."""
SCRIPTS = "TOOLBRIDGE_SCRIPTS"
"""`off` where the IDE has a hook or a rule for each call, which would not see the calls within a script."""
PROJECTS = "projects"
_SECTIONS = [name for name in Config.model_fields if name not in ("servers", "path", "broken_servers")]


def load_config(
    source: ConfigSource = None,
    *,
    working_folder: bool = True,
    tools_only: bool = False,
    workspace: Path | None = None,
    secrets: SecretSources | None = None,
) -> Config:
    """Load `source`. With none, take the first config file found, or else the bundled servers.

    `tools_only` leaves out the sidecar's sections, whose variables an IDE has no reason to pass on.
    `workspace` is the folder that the IDE has open, where its roots tell and the environment does not.
    `secrets` are those of an earlier load of the same file.
    """
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return config_from(dict(source), None, tools_only=tools_only, workspace=workspace)
    named = None if source is None else Path(os.path.expanduser(source)).absolute()  # noqa: PTH111
    path = named or find_config(working_folder=working_folder)
    if path is None:
        return config_from({}, None, tools_only=tools_only).model_copy(update={"servers": bundled_servers()})
    text = read_text(path)
    if not text.strip():
        raise ConfigError(f'{path}: is empty; list your servers under "{SECTION}"')
    document = parse_document(text, path)
    secrets = secrets or SecretSources(is_users_own=named is not None or is_in_config_folder(path))
    config = config_from(document, path, tools_only=tools_only, workspace=workspace, secrets=secrets)
    if not is_toml(path) and format_of(path, document) is OURS:
        _refuse_repeats(text, document, path)
    return config


def config_from(
    document: Json,
    path: Path | None,
    *,
    tools_only: bool = False,
    workspace: Path | None = None,
    secrets: SecretSources | None = None,
) -> Config:
    """The config that `document` would be if it were saved at `path`."""
    origin, folder = (path, path.parent) if path else ("config", Path.cwd())
    file_format = format_of(path, document)
    settings = {} if is_flat(document, file_format) else without_sidecar(document) if tools_only else document
    own_project = project_of(path, file_format) if path else None
    secrets = secrets or SecretSources()
    scope = Scope(
        folder, own_project or workspace or current_workspace(), secrets, is_ides=file_format is not OURS
    )
    try:
        if not is_flat(document, file_format):
            refuse_strays(document, path, file_format, _SECTIONS, PROJECTS)
        servers = ServerList(document, file_format, list(file_format.rules(document)))
        projects = projects_around(scope.workspace, document)
        for project in projects:
            servers.rules += file_format.rules(document[PROJECTS][project])
        servers.read(scope, is_project=own_project is not None)
        sections = {name: expand(settings[name], name, scope) for name in _SECTIONS if name in settings}
        config = check(Config, sections if tools_only else _with_environment(sections))
        _refuse_shared_keys(config)
        policy = _add_rules(config.policy, PolicySettings(ask=tuple(servers.ask)))
        for project, root in projects.items():
            servers.read(replace(scope, workspace=root), (PROJECTS, project), is_project=True)
            key = f"{PROJECTS}.{project}.policy"
            written = expand(document[PROJECTS][project].get("policy", {}), key, scope)
            policy = _add_rules(policy, check(PolicySettings, written, key))
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None
    store = config.store
    if store and "://" not in store:
        if (expanded := os.path.expanduser(store)).startswith("~"):  # noqa: PTH111
            raise ConfigError(f"{origin}: store: {store} starts in an unknown home folder; write a full path")
        store = str(folder / expanded)
    skipped = _listed_in(SKIPPED_SERVERS)
    entries = {name: entry for name, entry in servers.entries.items() if name not in skipped}
    broken = {name: f"{origin}: {problem}" for name, problem in servers.broken.items() if name not in skipped}
    config = config.model_copy(
        update={"servers": entries, "broken_servers": broken, "policy": policy, "path": path, "store": store}
    )
    return _with_trust_of_ide(_with_secrets(config, secrets))


def _with_secrets(config: Config, sources: SecretSources) -> Config:
    servers = {name: entry.with_secrets_from(sources) for name, entry in config.servers.items()}
    upstreams = {name: entry.with_secrets_from(sources) for name, entry in config.upstreams.items()}
    return config.model_copy(update={"servers": servers, "upstreams": upstreams}).with_sources(sources)


def without_sidecar(document: Json) -> Json:
    sidecars = ("upstreams", "keys", "auth", "groups", "http")
    return {name: section for name, section in document.items() if name not in sidecars}


def _listed_in(variable: str) -> list[str]:
    return [name for name in os.environ.get(variable, "").split(",") if name]


def _with_trust_of_ide(config: Config) -> Config:
    """The config is shared, so what one IDE trusts comes in the environment that its entry gives the bridge."""
    policy, trusted = config.policy, _listed_in(TRUSTED_SERVERS)
    if trusted:
        allow = [each for name in trusted for each in policy_patterns(name, ["*"])]
        ask = [
            each for name in config.servers if name not in trusted for each in policy_patterns(name, ["*"])
        ]
        policy = _add_rules(policy, PolicySettings(allow=tuple(allow), ask=tuple(ask)))
    pinned = (*config.selection.pinned, *_listed_in(PINNED_TOOLS))
    selection = config.selection.model_copy(update={"pinned": pinned})
    loop = config.loop.model_copy(
        update={"scripts": config.loop.scripts and os.environ.get(SCRIPTS) != "off"}
    )
    return config.model_copy(update={"policy": policy, "selection": selection, "loop": loop})


def _refuse_repeats(text: str, document: Json, path: Path) -> None:
    """A second, pasted `policy` or `mcpServers` would replace the first without a word."""
    servers = {keys for keys, _ in entries_in(document)}
    for keys, line in repeated_keys(text):
        problem = f"{path}: {'.'.join(keys)}: is given again at line {line}"
        if any(map(is_comment, keys)):
            continue
        if not any(keys[:length] in servers for length in range(len(keys) + 1)):
            raise ConfigError(f"{problem}; join the two")
        log.warning("%s, and only that one counts", problem)


def projects_around(workspace: Path, document: Json) -> dict[str, Path]:
    """The keys of `projects` that hold the workspace, with their folders, outermost first."""
    listed = object_at(document, PROJECTS)
    roots = {
        name: Path(os.path.expanduser(name))  # noqa: PTH111
        for name in sorted(listed, key=len)
        if isinstance(listed[name], dict)
    }
    here = workspace.resolve()
    return {
        name: root
        for name, root in roots.items()
        if root.is_absolute() and here.is_relative_to(root.resolve())
    }


def _add_rules(policy: PolicySettings, more: PolicySettings) -> PolicySettings:
    lists = {
        name: getattr(policy, name) + getattr(more, name) for name in ("allow", "ask", "ask_admin", "deny")
    }
    on_change = "hide" if "hide" in (policy.on_change, more.on_change) else "report"
    return policy.model_copy(update={**lists, "on_change": on_change})


def _with_environment(sections: Json) -> Json:
    if not sections.get("upstreams"):
        sections["upstreams"] = _upstreams_from_environment()
    if (key := os.environ.get(MASTER_KEY, "").strip()) and isinstance(sections.setdefault("keys", {}), dict):
        sections["keys"][MASTER_KEY] = {"key": key, "admin": True}
    return sections


def _upstreams_from_environment() -> Json:
    """What a config with no `upstreams` gets."""
    openai, anthropic = _upstream_of("OPENAI"), _upstream_of("ANTHROPIC")
    if token := os.environ.get("ANTHROPIC_AUTH_TOKEN"):
        anthropic |= {"api_key": token, "like": ["bearer"]}
    if not anthropic:
        return {"openai": openai}
    lines = (line.partition(":") for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())
    anthropic["headers"] = {name.strip(): value.strip() for name, colon, value in lines if colon}
    # Anthropic's SDK takes its base URL without the version.
    root = anthropic.get("base_url", "https://api.anthropic.com").strip().rstrip("/").removesuffix("/v1")
    anthropic |= {"base_url": f"{root}/v1", "api": "messages"}
    return (
        {"anthropic": anthropic | {"models": ["claude*"]}, "openai": openai}
        if openai
        else {"anthropic": anthropic}
    )


def _upstream_of(vendor: str) -> Json:
    variables = {"base_url": f"{vendor}_BASE_URL", "api_key": f"{vendor}_API_KEY"}
    return {field: os.environ[name] for field, name in variables.items() if os.environ.get(name)}


def _refuse_shared_keys(config: Config) -> None:
    owners: dict[str, str] = {}
    for name, entry in config.keys.items():
        owner = owners.setdefault(entry.key.get_secret_value(), name)
        if owner != name:
            raise ConfigError(f"keys.{owner}.key: is the same as that of {name}; give each its own")
