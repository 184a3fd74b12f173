"""Keeps the tools that a user approved in advance approved, for clients that note this in a server's entry.

Codex with nobody at the keyboard refuses any other tool that is not marked read-only.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolbridge.config.documents import dig, table_at, texts_at
from toolbridge.core.json import Json


@dataclass(frozen=True)
class Approvals:
    has: Callable[[Any, str], bool]
    """Whether an entry approves the tool of this name."""
    add: Callable[[Json, list[str]], Json]
    """The keys that make an entry approve these tools as well."""


def _codex_has(entry: Any, tool: str) -> bool:
    mode = dig(entry, "tools", tool, "approval_mode") or dig(entry, "default_tools_approval_mode")
    return str(mode) == "approve"


CODEX = Approvals(
    _codex_has,
    lambda entry, tools: {
        "tools": {tool: {"approval_mode": "approve"} for tool in tools} | table_at(entry, "tools")
    },
)
CLINE = Approvals(
    lambda entry, tool: tool in texts_at(entry, "autoApprove"),
    lambda entry, tools: {"autoApprove": list(dict.fromkeys(texts_at(entry, "autoApprove") + tools))},
)
