"""Which tools a caller may see, and which calls wait for the user's approval."""

import re
from dataclasses import dataclass
from functools import lru_cache

from toolbridge.config.model import PolicySettings
from toolbridge.core.json import dig
from toolbridge.core.patterns import Patterns, matcher
from toolbridge.core.sign_in import SIGN_IN, is_sign_in
from toolbridge.core.tools import CALL_READ_TOOL, Catalogue, Effect, Tool

# Twice what any provider takes. Splitting a name at each of its gaps takes quadratic space.
_LONGEST_NAME = 256


def _names(tool: Tool) -> tuple[str, str]:
    # A rule written for `Team Wiki__pages.drop` must hold although the public name had to be cleaned.
    return tool.name, f"{tool.server}__{tool.tool}"


def _named_by(patterns: Patterns, tool: Tool) -> bool:
    return bool(patterns) and any(map(matcher(patterns), _names(tool)))


def is_asked_for(policy: PolicySettings, tool: Tool) -> bool:
    return _named_by(policy.ask, tool)


def needs_admin(policy: PolicySettings, tool: Tool) -> bool:
    return _named_by(policy.ask_admin, tool)


def needs_approval(policy: PolicySettings, tool: Tool) -> bool:
    return (
        is_asked_for(policy, tool)
        or needs_admin(policy, tool)
        or (tool.effect is Effect.DESTRUCTIVE and not _named_by(policy.allow, tool))
    )


def reaches_outside(policy: PolicySettings, tool: Tool) -> bool:
    """Whether the tool says that it deals with the open world, and `policy.allow` does not vouch for it."""
    return dig(tool.listing, "annotations", "openWorldHint") is True and not _named_by(policy.allow, tool)


@dataclass(frozen=True)
class Access:
    """Everything that narrows one request's tools."""

    deny: Patterns = ()
    key_tools: Patterns = ("*",)
    narrowing: str | None = None
    client_tools: frozenset[str] = frozenset()

    def permitted(self, catalogue: Catalogue) -> Catalogue:
        return _permitted(catalogue, self)

    def permits(self, *names: str) -> bool:
        """Judge something by the names that it goes by, whatever it does."""
        patterns = _read_narrowing(self.narrowing)[1]
        is_denied, is_granted, is_wanted = (
            any(map(matcher(rule), names)) for rule in (self.deny, self.key_tools, patterns)
        )
        return is_granted and is_wanted and not is_denied

    def permits_sign_in(self, server: str) -> bool:
        """Whoever may use some tools of a server must be able to get at its list."""
        granted, wanted = (
            matcher(tuple(pattern.partition("__")[0] for pattern in rule))
            for rule in (self.key_tools, _read_narrowing(self.narrowing)[1])
        )
        name = f"{server}__{SIGN_IN}"
        return self.permits(name) or bool(granted(server) and wanted(server) and not matcher(self.deny)(name))

    def could_permit(self, name: str) -> bool:
        """Judge by name alone a tool whose server has not listed it yet."""
        return self.permits(name) and not _read_narrowing(self.narrowing)[0]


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
    read_only = _read_narrowing(access.narrowing)[0]
    taken = _already_with_client(access.client_tools)
    return catalogue.narrow(
        lambda tool: (
            (access.permits_sign_in(tool.server) if is_sign_in(tool) else access.permits(*_names(tool)))
            and (tool.effect is Effect.READ or not read_only)
            and tool.name not in taken
        )
    )


def _already_with_client(client_tools: frozenset[str]) -> set[str]:
    """Our names for the tools that a client has by itself, as when it also uses the MCP endpoint.

    Agents put the name of an MCP server in front, as in `mcp__toolbridge__git__log` or `toolbridge_git__log`. Any
    other prefix is part of the tool's name: `order_search` is not `search`.
    """
    endpoints = {name.removesuffix(CALL_READ_TOOL) for name in client_tools if name.endswith(CALL_READ_TOOL)}
    taken = set(client_tools)
    for name in client_tools:
        if len(name) > _LONGEST_NAME:
            continue
        for gap in re.finditer("_+", name):
            prefix, rest = name[: gap.end()], name[gap.end() :]
            is_ours = prefix in endpoints or prefix.lower().rstrip("_").endswith("toolbridge")
            if is_ours or (gap[0] == "__" and "__" in rest):
                taken.add(rest)
    return taken
