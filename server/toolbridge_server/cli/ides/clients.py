"""Where each IDE keeps its servers, rules and hooks, and how it wants the bridge's entry. One row a client.

A place, such as `home/.cursor/mcp.json`, starts with the name of a folder from `named_folders`, or with `project`.
"""

import glob
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from toolbridge.config import client_formats, client_rules
from toolbridge.config.client_rules import Rule
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge_server.cli.ides import approvals
from toolbridge_server.cli.ides.approvals import EntryApprovals, SettingApprovals


@dataclass(frozen=True)
class Client:
    """An IDE or other MCP client that `import` and `connect` support."""

    name: str
    title: str
    format: client_formats.Format
    files: tuple[str, ...]
    """Its user-wide lists of servers, in the order that it reads them."""
    old_files: tuple[str, ...] = ()
    """Where its earlier versions kept them. It has copied these once, and no longer reads them."""
    file_variable: str | None = None
    """A variable that names its one list, in place of all those."""
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By a file's name, the fields of this row that are different for that file."""
    new_file: str | None = None
    """The one to make if there is none. Default: the first."""
    settings: tuple[str, ...] = ()
    """Other files that hold rules or hooks."""
    switches: Mapping[str, Callable[[Json], Iterable[Rule]]] = field(default_factory=dict)
    """Files of rules that need a reader of their own."""
    rule_paths: tuple[str, ...] = ()
    """Settings that list further files, or folders, of rules."""
    scripts: tuple[str, ...] = ()
    """Hooks and plug-ins that are programs, and can only be searched for a server's name."""
    agents: tuple[str, ...] = ()
    """Markdown files whose front matter may name tools."""
    tool_prefix: str | None = None
    """What its hooks see before a tool's own name, with `{}` for the server's."""
    hides_tool_switches: bool = False
    """Whether tools can be switched off in its window, with no trace in these files."""
    hides_project_trust: bool = False
    """Whether it asks before it starts a project's server, and keeps the answer out of these files."""

    entry: Json = field(default_factory=dict)
    """What the bridge's entry starts with."""
    remote: Json | None = field(default_factory=dict)
    """The same for a shared bridge, or None if its file cannot hold a URL."""
    url_key: str = "url"
    headers_key: str = "headers"
    fills_in_headers: bool = True
    """Whether a placeholder in a header works in all its editions."""
    has_command_list: bool = False
    env_key: str = "env"
    placeholder: str | None = "${{env:{}}}"
    """How its file names a variable."""
    takes_defaults: bool = False
    """Whether it reads `${NAME:-default}`."""
    own_words: tuple[str, ...] = ()
    """The placeholders other than variables that it fills in as the bridge does."""
    passes_variables: Literal["all", "none", "by name", "by placeholder", "by either"] = "by placeholder"
    """How a variable of the client's own environment reaches a server.

    `by either`: one edition passes all and fills in no placeholder, and another needs the placeholder.
    """
    inherits: bool = False
    """Whether a server also gets variables that its entry does not list."""
    withholds: tuple[str, ...] = ()
    """Variables that have one of these in their names are not inherited."""
    workspace: str | None = None
    """Its placeholder for the open folder, if it neither starts servers there nor names it as a root."""
    can_ask: bool = True
    """Whether it can show a server's question to its user, as `policy.ask` needs."""
    shows_apps: bool = True
    """Whether it may show the pages of MCP Apps."""
    approvals: tuple[EntryApprovals | SettingApprovals, ...] = ()
    timeout_keys: tuple[str, ...] = ()
    call_timeout_s: float | None = None
    """What a call gets through the bridge, where the client by default waits longer than the bridge does."""

    def for_file(self, path: Path) -> "Client":
        return replace(self, **self.variants[path.name]) if path.name in self.variants else self


_CLINE_FILE = "User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"
_EDITORS_WORDS = ("workspaceFolder", "workspaceFolderBasename", "userHome", "pathSeparator", "/")

_ROWS = (
    Client(
        "claude-desktop",
        "Claude Desktop",
        client_formats.CLAUDE_DESKTOP,
        files=(
            "apps/Claude/claude_desktop_config.json",
            "local_apps/Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        hides_tool_switches=True,
        remote=None,
        placeholder=None,
        passes_variables="none",
    ),
    Client(
        "claude-code",
        "Claude Code",
        client_formats.CLAUDE_CODE,
        files=("claude_state/.claude.json",),
        settings=(
            "claude/settings.json",
            "claude/settings.local.json",
            "claude/plugins/cache/*/*/*/hooks/hooks.json",
            "claude_admin/managed-settings.json",
            "claude_admin/managed-settings.d/*.json",
            "project/.claude/settings.json",
            "project/.claude/settings.local.json",
        ),
        agents=("claude/agents/**/*.md", "project/.claude/agents/**/*.md"),
        tool_prefix="mcp__{}__",
        entry={"type": "stdio"},
        remote={"type": "http"},
        placeholder="${{{}}}",
        takes_defaults=True,
        passes_variables="all",
        inherits=True,
        approvals=(approvals.permissions("permissions.allow"),),
        call_timeout_s=600,
    ),
    Client(
        "cursor",
        "Cursor",
        client_formats.CURSOR,
        files=("home/.cursor/mcp.json",),
        settings=(
            "home/.cursor/cli-config.json",
            "home/.cursor/permissions.json",
            "home/.cursor/hooks.json",
            "cursor_admin/hooks.json",
            "project/.cursor/cli.json",
            "project/.cursor/permissions.json",
            "project/.cursor/hooks.json",
        ),
        hides_tool_switches=True,
        hides_project_trust=True,
        own_words=_EDITORS_WORDS,
        inherits=True,
        workspace="${workspaceFolder}",
        approvals=approvals.CURSOR,
    ),
    Client(
        "vscode",
        "VS Code",
        client_formats.VSCODE,
        files=("apps/Code/User/mcp.json", "apps/Code - Insiders/User/mcp.json", "copilot/mcp-config.json"),
        variants={
            "mcp-config.json": {
                "format": client_formats.COPILOT,
                "entry": {"type": "stdio", "tools": ["*"]},
                "remote": {"type": "http", "tools": ["*"]},
                "placeholder": "${{{}}}",
                "takes_defaults": True,
                "own_words": (),
                "passes_variables": "by placeholder",
            }
        },
        settings=(
            "apps/Code/User/settings.json",
            "apps/Code - Insiders/User/settings.json",
            "copilot/hooks/*.json",
            "project/.github/hooks/*.json",
        ),
        hides_tool_switches=True,
        hides_project_trust=True,
        own_words=_EDITORS_WORDS,
        entry={"type": "stdio"},
        remote={"type": "http"},
        passes_variables="all",
        inherits=True,
        # No `workspace`: in a user-wide entry that placeholder stops the server wherever it cannot be filled in.
        call_timeout_s=600,
    ),
    Client(
        "windsurf",
        "Windsurf",
        client_formats.WINDSURF,
        files=(
            "home/.codeium/windsurf/mcp_config.json",
            "home/.codeium/mcp_config.json",
            "devin/mcp_config.json",
        ),
        settings=(
            "home/.codeium/windsurf/hooks.json",
            "windsurf_admin/hooks.json",
            "project/.windsurf/hooks.json",
        ),
        url_key="serverUrl",
    ),
    Client(
        "cline",
        "Cline",
        client_formats.CLINE,
        files=("cline_data/settings/cline_mcp_settings.json",),
        old_files=(f"apps/Code/{_CLINE_FILE}", f"apps/*/{_CLINE_FILE}"),
        file_variable="CLINE_MCP_SETTINGS_PATH",
        scripts=(
            "home/Documents/Cline/Hooks/*ToolUse*",
            "cline/hooks/*ToolUse*",
            "project/.clinerules/hooks/*ToolUse*",
            "project/.cline/hooks/*ToolUse*",
        ),
        remote={"type": "streamableHttp"},
        fills_in_headers=False,
        passes_variables="by either",
        inherits=True,
        can_ask=False,
        approvals=(approvals.AUTO_APPROVE,),
        timeout_keys=("timeout",),
    ),
    Client(
        "gemini",
        "Gemini CLI",
        client_formats.GEMINI,
        files=("gemini/settings.json",),
        settings=("gemini/policies/*.toml", "gemini_admin/settings.json"),
        switches={
            "gemini/mcp-server-enablement.json": client_rules.gemini_switches,
            "gemini_admin/policies/*.toml": client_rules.gemini_admin,
        },
        rule_paths=("policyPaths", "adminPolicyPaths"),
        agents=("gemini/agents/*.md", "project/.gemini/agents/*.md"),
        tool_prefix="mcp_{}_",
        url_key="httpUrl",
        placeholder="${{{}}}",
        takes_defaults=True,
        inherits=True,
        withholds=(
            "TOKEN",
            "SECRET",
            "PASSWORD",
            "PASSWD",
            "KEY",
            "AUTH",
            "CREDENTIAL",
            "CREDS",
            "PRIVATE",
            "CERT",
        ),
        can_ask=False,
        shows_apps=False,
        approvals=approvals.GEMINI,
        timeout_keys=("timeout",),
        call_timeout_s=600,
    ),
    Client(
        "qwen",
        "Qwen Code",
        client_formats.QWEN,
        files=("qwen/settings.json",),
        settings=("qwen_admin/system-defaults.json", "qwen_admin/settings.json"),
        agents=("qwen/agents/*.md", "project/.qwen/agents/*.md"),
        tool_prefix="mcp__{}__",
        # Otherwise it hides the bridge's search behind a search of its own.
        entry={"alwaysLoadTools": True},
        remote={"alwaysLoadTools": True},
        url_key="httpUrl",
        placeholder="${{{}}}",
        inherits=True,
        can_ask=False,
        approvals=(approvals.TRUST, *map(approvals.permissions, ("permissions.allow", "tools.allowed"))),
        timeout_keys=("timeout",),
        call_timeout_s=600,
    ),
    Client(
        "codex",
        "Codex",
        client_formats.CODEX,
        files=("codex/config.toml",),
        settings=("codex/hooks.json", "project/.codex/hooks.json"),
        switches={"codex_admin/requirements.toml": client_rules.codex_requirements},
        tool_prefix="mcp__{}__",
        # Codex waits one second for any other server, and then starts the turn without its tools.
        entry={"required": True},
        headers_key="http_headers",
        placeholder=None,
        passes_variables="by name",
        approvals=(approvals.APPROVAL_MODE,),
        timeout_keys=("startup_timeout_sec", "tool_timeout_sec"),
    ),
    Client(
        "opencode",
        "opencode",
        client_formats.OPENCODE,
        files=("opencode/config.json", "opencode/opencode.json", "opencode/opencode.jsonc"),
        new_file="opencode/opencode.json",
        settings=("home/.opencode/opencode.json", "home/.opencode/opencode.jsonc"),
        scripts=("opencode/plugin*/*.[jt]s", "project/.opencode/plugin*/*.[jt]s"),
        agents=("opencode/agent*/**/*.md", "project/.opencode/agent*/**/*.md"),
        tool_prefix="{}_",
        entry={"type": "local"},
        has_command_list=True,
        remote={"type": "remote"},
        env_key="environment",
        placeholder="{{env:{}}}",
        can_ask=False,
        shows_apps=False,
        approvals=approvals.OPENCODE,
        passes_variables="all",
        inherits=True,
        timeout_keys=("timeout",),
    ),
)

CLIENTS = {client.name: client for client in _ROWS}


def client_named(name: str) -> Client:
    """Takes the title too, however it is spaced: `Gemini CLI`, `gemini-cli`, `vs_code`."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalpha, text.lower()))

    for row in _ROWS:
        if letters(name) in (letters(row.name), letters(row.title)):
            return row
    raise ConfigError(f'"{name}" is not a client that toolbridge knows; use one of {", ".join(CLIENTS)}')


def named_folders(platform: str = sys.platform) -> dict[str, Path]:
    """The folders in which clients keep their settings on this system."""
    home = Path.home()

    def variable(name: str, default: Path) -> Path:
        return Path(os.environ.get(name, "").strip() or default).expanduser().absolute()

    xdg = variable("XDG_CONFIG_HOME", home / ".config")
    cline = variable("CLINE_DIR", home / ".cline")
    roaming = variable("APPDATA", home / "AppData/Roaming")
    program_data = variable("PROGRAMDATA", Path("C:/ProgramData"))
    library = Path("/Library/Application Support")
    by_system = {
        "darwin": {
            "apps": home / "Library/Application Support",
            "claude_admin": library / "ClaudeCode",
            "cursor_admin": library / "Cursor",
            "gemini_admin": library / "GeminiCli",
            "qwen_admin": library / "QwenCode",
            "windsurf_admin": library / "Windsurf",
        },
        "win32": {
            "apps": roaming,
            "devin": roaming / "devin",
            "claude_admin": variable("PROGRAMFILES", Path("C:/Program Files")) / "ClaudeCode",
            "codex_admin": program_data / "OpenAI/Codex",
            "cursor_admin": program_data / "Cursor",
            "gemini_admin": program_data / "gemini-cli",
            "qwen_admin": program_data / "qwen-code",
            "windsurf_admin": program_data / "Windsurf",
        },
    }
    return {
        "home": home,
        "apps": xdg,
        "local_apps": variable("LOCALAPPDATA", home / "AppData/Local"),
        "claude": variable("CLAUDE_CONFIG_DIR", home / ".claude"),
        "claude_state": variable("CLAUDE_CONFIG_DIR", home),
        "cline": cline,
        "cline_data": variable("CLINE_DATA_DIR", cline / "data"),
        "copilot": variable("COPILOT_HOME", home / ".copilot"),
        "codex": variable("CODEX_HOME", home / ".codex"),
        "devin": xdg / "devin",
        "gemini": variable("GEMINI_CLI_HOME", home) / ".gemini",
        "opencode": xdg / "opencode",
        "qwen": variable("QWEN_HOME", home / ".qwen"),
        "claude_admin": Path("/etc/claude-code"),
        "codex_admin": Path("/etc/codex"),
        "cursor_admin": Path("/etc/cursor"),
        "gemini_admin": Path("/etc/gemini-cli"),
        "qwen_admin": Path("/etc/qwen-code"),
        "windsurf_admin": Path("/etc/windsurf"),
    } | by_system.get(platform, {})


def server_files(client: Client) -> list[Path]:
    """The user-wide lists of servers that the client reads now, or else the one to make."""
    if named := os.environ.get(client.file_variable or "", "").strip():
        return [Path(named).expanduser().absolute()]
    folders = named_folders()
    return (
        existing_files(client.files, folders)
        or existing_files(client.old_files, folders)
        or [locate(client.new_file or client.files[0], folders)]
    )


def locate(place: str, folders: dict[str, Path]) -> Path:
    """The path for a place such as `home/.cursor/mcp.json`, whose first part names a folder."""
    folder, _, rest = place.partition("/")
    return folders[folder] / rest


def existing_files(places: Iterable[str], folders: dict[str, Path]) -> list[Path]:
    """The files at those of `places` that start in one of `folders`. A place may hold `*`."""
    found = (
        folders[folder] / name
        for folder, _, rest in (place.partition("/") for place in places)
        if folder in folders
        for name in sorted(glob.glob(rest, root_dir=folders[folder], recursive=True))  # noqa: PTH207
    )
    return list(dict.fromkeys(filter(os.path.isfile, found)))
