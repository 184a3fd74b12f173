"""Where each IDE keeps its servers, rules and hooks, and how it wants the bridge's entry. One row a client.

A place starts with the name of a folder from `folders`, or with `project`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from toolbridge.config import client_formats, client_rules
from toolbridge.config.client_rules import Rule
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge_server.cli.ides import approvals


@dataclass(frozen=True)
class Client:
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
    approved: approvals.Approvals | None = None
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
        approved=approvals.CLINE,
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
        approved=approvals.CODEX,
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
