"""The ways in which clients note the tools that may run without a question. `clients` says who uses which."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from toolbridge.config import client_rules
from toolbridge.config.client_formats import Keys
from toolbridge.config.client_rules import Rule, name_forms
from toolbridge.config.documents import texts_at
from toolbridge.config.servers import BRIDGE
from toolbridge.core.json import Json, dig, object_at


@dataclass(frozen=True)
class EntryApprovals:
    """Approvals that stand in a server's own entry."""

    key: str
    has: Callable[[Any, str], bool]
    """Whether an entry approves the tool of this name."""
    change: Callable[[Json, list[str], bool], Json]
    """The keys that make an entry approve these tools, or no longer approve them."""
    is_by_name: bool = True
    """If not, it holds for all of a server's tools or for none."""


def _codex_has(entry: Any, tool: str) -> bool:
    mode = dig(entry, "tools", tool, "approval_mode") or dig(entry, "default_tools_approval_mode")
    return str(mode) == "approve"


def _codex_change(entry: Json, tools: list[str], is_approved: bool) -> Json:
    mode = {"approval_mode": "approve" if is_approved else "auto"}
    changed = {tool: object_at(entry, "tools", tool) | mode for tool in tools}
    return {"tools": object_at(entry, "tools") | changed}


def _cline_change(entry: Json, tools: list[str], is_approved: bool) -> Json:
    others = [tool for tool in texts_at(entry, "autoApprove") if tool not in tools]
    return {"autoApprove": others + tools if is_approved else others}


APPROVAL_MODE = EntryApprovals("approval_mode", _codex_has, _codex_change)
AUTO_APPROVE = EntryApprovals(
    "autoApprove", lambda entry, tool: tool in texts_at(entry, "autoApprove"), _cline_change
)
TRUST = EntryApprovals(
    "trust",
    lambda entry, _: dig(entry, "trust") is True,
    lambda _, __, is_approved: {"trust": is_approved},
    is_by_name=False,
)


class SettingApprovals(ABC):
    """Approvals that stand among a client's settings, and name the server."""

    key: str

    @abstractmethod
    def patterns(self, settings: Json, server: str) -> Iterable[str]:
        """Patterns over the server's own names for the tools that are approved."""

    def approved(self, settings: Json, server: str, tools: Iterable[str]) -> list[str]:
        patterns = list(self.patterns(settings, server))
        return [
            tool
            for tool in (tools if patterns else ())
            if any(fnmatchcase(form, pattern) for form in name_forms(tool) for pattern in patterns)
        ]


class AllowList(SettingApprovals):
    """A list of tools' names, to which the new names can be added."""

    def __init__(
        self, key: str, spelling: str, read: Callable[[str], Iterable[Rule]], max_length: int = 1000
    ) -> None:
        self.key = key
        self._spelling, self._read, self._max_length = spelling, read, max_length

    @property
    def keys(self) -> Keys:
        return tuple(self.key.split("."))

    def patterns(self, settings: Json, server: str) -> Iterable[str]:
        rules = (rule for text in texts_at(settings, *self.keys) for rule in self._read(text))
        return (pattern for rule in rules if rule.decision == "allow" for pattern in rule.tools_of(server))

    def holding(self, line: str) -> Json:
        """Settings whose list has only this line."""
        settings: Any = [line]
        for key in reversed(self.keys):
            settings = {key: settings}
        return dict(settings)

    def line_for(self, tool: str, server: str = BRIDGE) -> str | None:
        """What approves one tool. None if the client would shorten its name."""
        line = self._spelling.format(server, tool)
        if line.startswith("mcp_"):
            # This is the name that the model sees, which has to fit a provider's alphabet.
            line = re.sub(r"[^A-Za-z0-9_-]", "_", line)
        return line if len(line) <= self._max_length else None


class FixedApprovals(SettingApprovals):
    """Approvals that `connect` can read but does not write."""

    def __init__(self, key: str, patterns: Callable[[Json, str], Iterable[str]]) -> None:
        self.key, self._patterns = key, patterns

    def patterns(self, settings: Json, server: str) -> Iterable[str]:
        return self._patterns(settings, server)


def _gemini_line(text: str) -> Iterable[Rule]:
    """It takes a tool's whole name, or `*` in place of all of a tool's or a server's."""
    if text in ("*", "mcp_*"):
        yield Rule.of("allow", text, "*")
    elif text.startswith("mcp_") and text.endswith("_*"):
        yield Rule.of("allow", text, text[4:-2])
    elif "*" not in text:
        yield Rule("allow", text, text, "mcp_{}_")


def _gemini_policies(settings: Json, server: str) -> Iterable[str]:
    rules = (rule for rule in client_rules.gemini_allowances(settings) if rule.prefix or rule.pattern == "*")
    return (pattern for rule in rules for pattern in rule.tools_of(server))


def _gemini_servers(settings: Json, server: str) -> Iterable[str]:
    return ["*"] if {server, "*"} & set(texts_at(settings, "mcp", "allowed")) else []


def _opencode_exceptions(settings: Json, server: str) -> Iterable[str]:
    """opencode asks about nothing until it is told to, so only an exception to "ask about all" approves anything."""
    rules = list(client_rules.opencode(settings))
    if not any(rule.decision == "ask" and rule.tools_of(BRIDGE) == ["*"] for rule in rules):
        return []
    allowing = (rule for rule in rules if rule.decision == "allow" and rule.origin.startswith("permission"))
    return (pattern for rule in allowing for pattern in rule.tools_of(server))


def permissions(key: str) -> AllowList:
    return AllowList(key, "mcp__{}__{}", lambda text: client_rules.permission_rule("allow", text))


CURSOR = (
    AllowList("permissions.allow", "Mcp({}:{})", lambda text: client_rules.cursor_rule("allow", text)),
    AllowList("mcpAllowlist", "{}:{}", lambda text: client_rules.cursor_rule("allow", f"Mcp({text})")),
)
GEMINI = (
    TRUST,
    AllowList("tools.allowed", "mcp_{}_{}", _gemini_line, max_length=63),
    AllowList("tools.core", "mcp_{}_{}", _gemini_line, max_length=63),
    FixedApprovals("mcp.allowed", _gemini_servers),
    FixedApprovals("a policy rule", _gemini_policies),
)
OPENCODE = (FixedApprovals("permission", _opencode_exceptions),)
