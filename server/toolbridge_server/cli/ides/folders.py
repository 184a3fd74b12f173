"""The folders in which IDEs keep their settings, on each system."""

import glob
import os
import sys
from collections.abc import Iterable
from pathlib import Path


def named_folders(platform: str = sys.platform) -> dict[str, Path]:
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
