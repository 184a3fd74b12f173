"""Which tools a caller may see, and which calls wait for the user's approval."""

import fnmatch
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from toolbridge.catalogue import Catalogue, Tool
from toolbridge.config.fields import Patterns
from toolbridge.config.model import PolicySettings
from toolbridge.effects import Effect


@lru_cache(maxsize=1024)
def matcher(patterns: Patterns) -> Callable[[str], object]:
    """A test of names against shell-style patterns."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match


def _named_by(patterns: Patterns, tool: Tool) -> bool:
    # A rule written for `Team Wiki__pages.drop` must hold although the public name had to be cleaned.
    matches = matcher(patterns)
    return bool(matches(tool.name) or matches(f"{tool.server}__{tool.tool}"))


def is_asked_for(policy: PolicySettings, tool: Tool) -> bool:
    return _named_by(policy.ask, tool)


def needs_approval(policy: PolicySettings, tool: Tool) -> bool:
    return is_asked_for(policy, tool) or (
        tool.effect is Effect.DESTRUCTIVE and not _named_by(policy.allow, tool)
    )


@dataclass(frozen=True)
class Access:
    """Everything that narrows one request's tools."""

    deny: Patterns = ()
    key_tools: Patterns = ("*",)
    narrowing: str | None = None
    client_tools: frozenset[str] = frozenset()

    def permitted(self, catalogue: Catalogue) -> Catalogue:
        return _permitted(catalogue, self)

    def could_permit(self, name: str) -> bool:
        """Judge by name alone a tool whose server has not listed it yet."""
        read_only, patterns = _read_narrowing(self.narrowing)
        allowed = matcher(self.key_tools)(name) and matcher(patterns)(name)
        return bool(allowed) and not read_only and not matcher(self.deny)(name)


def is_switched_off(narrowing: str | None) -> bool:
    return not _read_narrowing(narrowing)[1]


def _read_narrowing(narrowing: str | None) -> tuple[bool, Patterns]:
    words = [word.strip() for word in (narrowing or "").split(",") if word.strip()]
    switches = {word.lower() for word in words}
    if "none" in switches:
        return False, ()
    return "read-only" in switches, tuple(word for word in words if word.lower() != "read-only") or ("*",)


@lru_cache(maxsize=128)
def _permitted(catalogue: Catalogue, access: Access) -> Catalogue:
    read_only, patterns = _read_narrowing(access.narrowing)
    # An agent that also uses the MCP endpoint has our tools already, as `mcp__toolbridge__git__git_log`.
    taken = {name[start.end() :] for name in access.client_tools for start in re.finditer("^|_", name)}
    return catalogue.narrow(
        lambda tool: (
            not _named_by(access.deny, tool)
            and _named_by(access.key_tools, tool)
            and _named_by(patterns, tool)
            and (tool.effect is Effect.READ or not read_only)
            and tool.name not in taken
        )
    )
