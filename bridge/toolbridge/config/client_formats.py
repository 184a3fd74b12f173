"""How the MCP files of IDEs differ from a config of ours, as one row a client."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from toolbridge.config import client_rules
from toolbridge.config.client_rules import Rule
from toolbridge.config.documents import CONFIG_NAMES
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at

Keys = tuple[str, ...]

SECTION = "mcpServers"
SECTIONS: tuple[Keys, ...] = ((SECTION,), ("servers",), ("mcp_servers",), ("mcp",), ("mcp", "servers"))


@dataclass(frozen=True)
class Format:
    """Where one client keeps its MCP servers, and how to read what it writes there."""

    section: Keys = (SECTION,)
    """Where the client lists its servers."""
    files: tuple[str, ...] = ()
    """How the paths of its user-wide files end."""
    project_files: tuple[str, ...] = ()
    """Its files in a project, from the project's root."""
    markers: tuple[str, ...] = ()
    """Keys that give away an entry which was copied from this client."""
    settings: tuple[str, ...] = ()
    """Settings that give away a whole file of this client, under whatever name it was saved."""
    variables: Literal["ours", "none", "shell", "opencode"] = "ours"
    timeout_unit_s: float | None = None
    """What a `timeout` of 1 means."""
    timeout_covers_start: bool = False
    """Whether `timeout` also bounds the handshake."""
    may_be_flat: bool = False
    """Whether a file may list its servers at its top level, with no section around them."""
    own_options: tuple[str, ...] = ()
    """Its keys for narrowing a server's tools. It ignores those of other clients."""
    callback: str = "http://localhost:{}/callback"
    """The redirect URI that its `oauth.callbackPort` stands for. A provider wants it letter for letter."""
    rules: Callable[[Json], Iterable[Rule]] = lambda _: ()


OURS = Format(files=CONFIG_NAMES)
CLAUDE_DESKTOP = Format(files=("claude_desktop_config.json",), variables="none")
CLAUDE_CODE = Format(
    files=(".claude.json",),
    project_files=(".mcp.json",),
    settings=("numStartups", "hasCompletedOnboarding", "disabledMcpServers", "disabledMcpjsonServers"),
    timeout_unit_s=0.001,
    may_be_flat=True,
    rules=client_rules.claude_code,
)
CURSOR = Format(project_files=(".cursor/mcp.json",), rules=client_rules.cursor)
VSCODE = Format(
    section=("servers",),
    files=("User/mcp.json", "User/settings.json"),
    project_files=(".vscode/mcp.json", ".vscode/settings.json"),
    rules=client_rules.vscode,
)
COPILOT = Format(
    files=("mcp-config.json",),
    project_files=(".github/mcp.json",),
    timeout_unit_s=0.001,
    may_be_flat=True,
    own_options=("tools",),
)
WINDSURF = Format(files=("mcp_config.json",), own_options=("disabledTools",))
CLINE = Format(files=("cline_mcp_settings.json",), markers=("autoApprove", "alwaysAllow"), timeout_unit_s=1)
GEMINI = Format(
    files=("settings.json",),
    project_files=(".gemini/settings.json",),
    markers=("httpUrl", "trust", "includeTools", "excludeTools"),
    settings=(
        *("mcp.allowed", "mcp.excluded", "allowMCPServers", "excludeMCPServers"),
        *("tools.exclude", "tools.confirmationRequired", "excludeTools", "security.auth", "selectedAuthType"),
    ),
    variables="shell",
    timeout_unit_s=0.001,
    timeout_covers_start=True,
    own_options=("includeTools", "excludeTools"),
    rules=client_rules.gemini,
)
QWEN = replace(
    GEMINI,
    files=(".qwen/settings.json",),
    project_files=(".qwen/settings.json",),
    markers=("alwaysLoadTools",),
    settings=("$version",),
    rules=client_rules.qwen,
)
CODEX = Format(
    section=("mcp_servers",),
    project_files=(".codex/config.toml",),
    variables="none",
    own_options=("enabled_tools", "disabled_tools"),
    rules=client_rules.codex,
)
OPENCODE = Format(
    section=("mcp",),
    files=("opencode/opencode.json", "opencode/opencode.jsonc", "opencode/config.json"),
    project_files=(".opencode/opencode.json", ".opencode/opencode.jsonc", "opencode.json", "opencode.jsonc"),
    markers=("environment",),
    variables="opencode",
    timeout_unit_s=0.001,
    timeout_covers_start=True,
    callback="http://127.0.0.1:{}/mcp/oauth/callback",
    rules=client_rules.opencode,
)
_CLIENTS = (
    CLAUDE_DESKTOP,
    CLAUDE_CODE,
    CURSOR,
    VSCODE,
    COPILOT,
    WINDSURF,
    CLINE,
    QWEN,
    GEMINI,
    CODEX,
    OPENCODE,
)


def format_of(path: Path | None, document: Json) -> Format:
    """Whose file this is: told by its path, or else by its other settings or the section that holds its servers."""
    for known in (OURS, *_CLIENTS):
        if path and any(map(path.match, known.files + known.project_files)):
            # With `QWEN_HOME` set, only its settings tell Qwen Code's file from Gemini CLI's.
            return QWEN if known is GEMINI and _has_settings_of(QWEN, document) else known
    for known in _CLIENTS:
        if _has_settings_of(known, document):
            return known
    sections = {keys[:-1] for keys, _ in entries_in(document)}
    if (SECTION,) in sections:
        return OURS
    return next((known for known in (VSCODE, CODEX, OPENCODE) if known.section in sections), OURS)


def _has_settings_of(known: Format, document: Json) -> bool:
    return any(dig(document, *key.split(".")) is not None for key in known.settings)


def format_of_entry(entry: Json) -> Format:
    return next((known for known in _CLIENTS if not entry.keys().isdisjoint(known.markers)), OURS)


def project_of(path: Path, known: Format) -> Path | None:
    """The project that a client's file belongs to, if it is not the user-wide one."""
    # A checkout of opencode itself is a folder named like opencode's own.
    if any(map(path.match, known.files)) and known is OPENCODE and not (path.parent / ".git").exists():
        return None
    ending = next(filter(path.match, known.project_files), None)
    root = path.parents[ending.count("/")] if ending else None
    return None if root == Path.home() else root


def stray_servers(document: Json) -> list[str]:
    """The top-level members that look like servers, in a document that has no section for them."""
    if any(keys[0] in document for keys in SECTIONS):
        return []
    ways_in = {"command", "url", "httpUrl", "serverUrl"}
    return [name for name, value in document.items() if object_at(value).keys() & ways_in]


def is_flat(document: Json, known: Format) -> bool:
    return known.may_be_flat and bool(stray_servers(document))


def entries_in(document: Json, within: Keys = (), known: Format = OURS) -> Iterator[tuple[Keys, Any]]:
    """Each server entry with its place, from whichever sections the document has."""
    if not within and is_flat(document, known):
        yield from (((name,), document[name]) for name in stray_servers(document))
    for section in SECTIONS:
        keys = (*within, *section)
        listed = dig(document, *keys)
        if section == ("mcp",):
            # Gemini CLI, VS Code and opencode also keep settings here.
            listed = {n: e for n, e in listed.items() if _is_entry(n, e)} if isinstance(listed, dict) else {}
        if listed is not None and not isinstance(listed, dict):
            raise ConfigError(f'{".".join(keys)}: must be an object, such as {{"git": {{"command": "uvx"}}}}')
        for name, entry in (listed or {}).items():
            if isinstance(entry, dict) or not is_comment(name):
                yield (*keys, name), entry


def is_comment(name: str) -> bool:
    """Where a client reads strict JSON, people write their comments as members."""
    return name.startswith(("//", "#", "_", "$comment"))


def _is_entry(name: str, value: Any) -> bool:
    return isinstance(value, dict) and name not in ("servers", "timeout")
