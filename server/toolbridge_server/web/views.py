"""Tools as the HTTP API and `--json` show them."""

from toolbridge.config.model import PolicySettings
from toolbridge.core.json import Json
from toolbridge.core.tools import Tool
from toolbridge.policy.access import needs_approval
from toolbridge.selection import Match


def tool_view(tool: Tool, policy: PolicySettings) -> Json:
    return _names(tool) | {
        "description": tool.description,
        "tokens": tool.tokens,
        "effect": tool.effect,
        "needs_approval": needs_approval(policy, tool),
        "parameters": tool.definition["function"]["parameters"],
    }


def match_view(match: Match) -> Json:
    return _names(match.tool) | {"score": round(float(match.score), 4)}


def _names(tool: Tool) -> Json:
    return {"name": tool.name, "server": tool.server, "tool": tool.tool}
