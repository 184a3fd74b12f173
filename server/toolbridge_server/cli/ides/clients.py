"""Where each IDE keeps its servers, rules and hooks, and how it wants the bridge's entry. One row a client.

A place, such as `home/.cursor/mcp.json`, starts with the name of a folder from `named_folders`, or with `project`.
"""

import glob
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from toolbridge.config import client_formats, client_rules
from toolbridge.config.client_rules import Rule
from toolbridge.config.documents import texts_at
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at


@dataclass(frozen=True)
class Approvals:
    """How a client notes, in a server's entry, the tools that its user approved in advance.

    These must stay approved behind the bridge: unattended, Codex refuses any other tool that is not read-only.
    """

    has: Callable[[Any, str], bool]
    """Whether an entry approves the tool of this name."""
    add: Callable[[Json, list[str]], Json]
    """The keys that make an entry approve these tools as well."""


def _codex_has(entry: Any, tool: str) -> bool:
    mode = dig(entry, "tools", tool, "approval_mode") or dig(entry, "default_tools_approval_mode")
    return str(mode) == "approve"


_CODEX_APPROVALS = Approvals(
    _codex_has,
    lambda entry, tools: {
        "tools": {tool: {"approval_mode": "approve"} for tool in tools} | object_at(entry, "tools")
    },
)
_CLINE_APPROVALS = Approvals(
    lambda entry, tool: tool in texts_at(entry, "autoApprove"),
    lambda entry, tools: {"autoApprove": list(dict.fromkeys(texts_at(entry, "autoApprove") + tools))},
)


@dataclass(frozen=True)
class Client:
    """An IDE or other MCP client that `import` and `connect` support."""

    name: str
    title: str
    format: client_formats.Format
    files: tuple[str, ...]
    """Its user-wide lists of servers, in the order that it reads them."""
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

    entry: Json = field(default_factory=dict)
    """What the bridge's entry starts with."""
    has_command_list: bool = False
    env_key: str = "env"
    passes_variables: Literal["all", "none", "by name", "${{env:{}}}", "${{{}}}"] = "${{env:{}}}"
    """How a variable of the client's own environment reaches a server."""
    inherits: bool = False
    """Whether a server also gets variables that its entry does not list."""
    workspace: str | None = None
    """Its placeholder for the open folder, if it neither starts servers there nor names it as a root."""
    can_ask: bool = True
    """Whether it can show a server's question to its user, as `policy.ask` needs."""
    approved: Approvals | None = None
    timeout_keys: tuple[str, ...] = ()
    call_timeout_s: float | None = None
    """What a call gets through the bridge, where the client by default waits longer than the bridge does."""


_CLINE_FILE = "User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"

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
        passes_variables="all",
        inherits=True,
        call_timeout_s=600,
    ),
    Client(
        "cursor",
        "Cursor",
        client_formats.CURSOR,
        files=("home/.cursor/mcp.json",),
        settings=(
            "home/.cursor/cli-config.json",
            "home/.cursor/hooks.json",
            "cursor_admin/hooks.json",
            "project/.cursor/cli.json",
            "project/.cursor/hooks.json",
        ),
        hides_tool_switches=True,
        inherits=True,
        workspace="${workspaceFolder}",
    ),
    Client(
        "vscode",
        "VS Code",
        client_formats.VSCODE,
        files=("apps/Code/User/mcp.json", "apps/Code - Insiders/User/mcp.json"),
        settings=(
            "apps/Code/User/settings.json",
            "apps/Code - Insiders/User/settings.json",
            "home/.copilot/hooks/*.json",
            "project/.github/hooks/*.json",
        ),
        hides_tool_switches=True,
        entry={"type": "stdio"},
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
    ),
    Client(
        "cline",
        "Cline",
        client_formats.CLINE,
        files=(
            f"apps/Code/{_CLINE_FILE}",
            f"apps/*/{_CLINE_FILE}",
            "cline/data/settings/cline_mcp_settings.json",
        ),
        scripts=(
            "home/Documents/Cline/Hooks/*ToolUse*",
            "cline/hooks/*ToolUse*",
            "project/.clinerules/hooks/*ToolUse*",
            "project/.cline/hooks/*ToolUse*",
        ),
        approved=_CLINE_APPROVALS,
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
        passes_variables="${{{}}}",
        inherits=True,
        can_ask=False,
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
        passes_variables="by name",
        approved=_CODEX_APPROVALS,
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
        env_key="environment",
        can_ask=False,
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
        return Path(os.environ.get(name) or default).absolute()

    xdg = variable("XDG_CONFIG_HOME", home / ".config")
    roaming = variable("APPDATA", home / "AppData/Roaming")
    program_data = variable("PROGRAMDATA", Path("C:/ProgramData"))
    library = Path("/Library/Application Support")
    by_system = {
        "darwin": {
            "apps": home / "Library/Application Support",
            "claude_admin": library / "ClaudeCode",
            "cursor_admin": library / "Cursor",
            "gemini_admin": library / "GeminiCli",
            "windsurf_admin": library / "Windsurf",
        },
        "win32": {
            "apps": roaming,
            "devin": roaming / "devin",
            "claude_admin": variable("PROGRAMFILES", Path("C:/Program Files")) / "ClaudeCode",
            "codex_admin": program_data / "OpenAI/Codex",
            "cursor_admin": program_data / "Cursor",
            "gemini_admin": program_data / "gemini-cli",
            "windsurf_admin": program_data / "Windsurf",
        },
    }
    return {
        "home": home,
        "apps": xdg,
        "local_apps": variable("LOCALAPPDATA", home / "AppData/Local"),
        "claude": variable("CLAUDE_CONFIG_DIR", home / ".claude"),
        "claude_state": variable("CLAUDE_CONFIG_DIR", home),
        "cline": variable("CLINE_DIR", home / ".cline"),
        "codex": variable("CODEX_HOME", home / ".codex"),
        "devin": xdg / "devin",
        "gemini": variable("GEMINI_CLI_HOME", home) / ".gemini",
        "opencode": xdg / "opencode",
        "claude_admin": Path("/etc/claude-code"),
        "codex_admin": Path("/etc/codex"),
        "cursor_admin": Path("/etc/cursor"),
        "gemini_admin": Path("/etc/gemini-cli"),
        "windsurf_admin": Path("/etc/windsurf"),
    } | by_system.get(platform, {})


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
