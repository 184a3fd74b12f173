"""A client's hooks, plug-ins and agents, as text that can be searched for a server's name.

One that watches a server by name matters because, behind the bridge, the server's calls would slip past it.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbridge.config.client_rules import name_forms
from toolbridge.config.documents import list_at, texts_at
from toolbridge.config.servers import BRIDGE
from toolbridge.core.json import Json, dig, object_at
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL

_TOOL_EVENT = re.compile("tool|mcp|permission", re.IGNORECASE)
_MAX_SCRIPT_BYTES = 2**20


@dataclass(frozen=True)
class Hook:
    """A hook, plug-in or agent definition of a client, as text that can be searched for a server's name."""

    origin: str
    text: str
    """Its settings, and the programs that it runs."""
    matcher: str = ""
    """A regular expression over the client's names for tools."""

    def names(self, server: str, tools: Iterable[str], tool_prefix: str | None) -> bool:
        prefixes = [(tool_prefix or "{}").format(form) for form in name_forms(server)]
        called = [prefix * bool(tool_prefix) + tool for prefix in prefixes for tool in tools]
        # A matcher that also takes the bridge's own tools goes on firing.
        if any(map(self._matches, called)) and not all(map(self._matches, _call_tool_names(tool_prefix))):
            return True
        # Gemini CLI also gives a hook the server's name by itself.
        if "server_name" in self.text and re.search(rf"\b{re.escape(server)}\b", self.text):
            return True
        if tool_prefix is None:
            mentions = [rf"{re.escape(word)}(?![^\W_])" for word in prefixes + called]
        else:
            mentions = [re.escape(prefix) for prefix in prefixes]
            # `mcp__git` alone stands for the whole server.
            mentions += [
                rf"{re.escape(prefix.rstrip('_'))}(?![\w-])" for prefix in prefixes if tool_prefix[0] != "{"
            ]
        return bool(re.search(rf"(?<![^\W_])(?:{'|'.join(mentions)})", f"{self.matcher}\n{self.text}"))

    def watches_bridge(self, tool_prefix: str | None) -> bool:
        """Whether it is run for calls through the bridge."""
        return any(map(self._matches, _call_tool_names(tool_prefix))) or self.names(BRIDGE, [], tool_prefix)

    def _matches(self, name: str) -> bool:
        if re.fullmatch(r"[\w|-]*", self.matcher):
            return name in self.matcher.split("|")
        with suppress(re.error):
            # Cursor writes `MCP:tool`.
            return bool(re.search(self.matcher, name) or re.search(self.matcher, f"MCP:{name}"))
        return False


def _call_tool_names(tool_prefix: str | None) -> list[str]:
    """The client's names for the bridge's tools through which any other is called."""
    return [(tool_prefix or "").format(BRIDGE) + name for name in (CALL_TOOL, CALL_READ_TOOL)]


def hooks_in(settings: Json, path: Path, project: Path | None) -> Iterator[Hook]:
    for event in filter(_TOOL_EVENT.search, object_at(settings, "hooks")):
        for hook in list_at(settings, "hooks", event):
            commands = [
                command
                for step in (hook, *list_at(hook, "hooks"))
                for key in ("command", "bash", "powershell")
                for command in texts_at(step, key)
            ]
            scripts = [text for command in commands for text in _scripts_of(command, path, project)]
            # Where no script can be read, the hook's own text is all there is to go by.
            text = "\n".join([*_texts(hook), *scripts])
            matcher = str(dig(hook, "matcher") or "*")
            yield Hook(f"the {event} hook in {path}", text, ".*" if matcher == "*" else matcher)


def script_hook(path: Path) -> Hook:
    text = _read(path)
    # Cline names the file for its event, and an opencode plug-in names the event within.
    is_for_tools = "ToolUse" in path.name or "tool.execute." in text
    return Hook(f"the hook {path}", text, ".*" if is_for_tools else "")


def agent_hook(path: Path) -> Hook:
    front_matter = re.match(r"\ufeff?---(.*?)\n---", _read(path), re.DOTALL)
    return Hook(f"the agent {path}", front_matter[1] if front_matter else "")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _scripts_of(command: str, settings: Path, project: Path | None) -> Iterator[str]:
    root = project or Path.cwd()
    with suppress(ValueError):
        for word in shlex.split(command.replace("\\", "/")):
            word = re.sub(r"\$\{?\w+_PROJECT_DIR\}?", lambda _: str(root), word)
            name = os.path.expanduser(os.path.expandvars(word))  # noqa: PTH111
            yield from map(_read, {settings.parent / name, root / name})


def _read(path: Path) -> str:
    """A script's text. What is too large to be one, or is no file, has none."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            return path.read_text(encoding="utf-8", errors="replace")
    return ""
