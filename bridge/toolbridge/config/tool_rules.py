"""An IDE's rules about MCP tools, and what they come to for one server."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

Decision = Literal["allow", "ask", "deny", "on", "off", "other"]
"""`on` and `off` switch a whole server. `other` is a rule that `policy` cannot express."""

# For rules that name the server and the tool apart. No server's name holds the separator.
_APART = "{}\0"


@dataclass(frozen=True)
class Rule:
    decision: Decision
    origin: str
    """The rule as its user would know it."""
    pattern: str
    """A pattern, with `*` and `?`, over the client's names for tools."""
    prefix: str = _APART
    """What the client puts before a tool's own name, with `{}` for the server's."""
    rank: float = 0
    """Of two rules, the one of higher rank wins, and then the later one."""

    @classmethod
    def of(cls, decision: Decision, origin: str, server: str, tool: str = "*", rank: float = 0) -> "Rule":
        return cls(decision, origin, _APART.format(server) + tool, rank=rank)

    def tools_of(self, server: str) -> list[str]:
        """Patterns over the server's own names for the tools that this rule covers."""
        if self.prefix == _APART:
            servers, _, tools = self.pattern.partition("\0")
            # A rule that switches a server on must not reach one that only looks like it.
            forms = {server} if self.decision in ("on", "allow") else name_forms(server)
            return [tools] if any(name == servers or fnmatchcase(name, servers) for name in forms) else []
        found = {
            rest for name in name_forms(server) for rest in _after(self.pattern, self.prefix.format(name))
        }
        return ["*"] if "*" in found else sorted(found)


@dataclass
class Limits:
    """What a client's rules make of one server. Patterns are over the server's own names for its tools."""

    deny: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    """Tools that a later rule lets through again."""
    switched_off_by: str | None = None
    untranslatable: str | None = None


def limits_for(server: str, rules: Iterable[Rule]) -> Limits:
    limits = Limits()
    for rule in sorted(rules, key=lambda rule: rule.rank):
        for tools in rule.tools_of(server):
            if rule.decision in ("on", "off"):
                limits.switched_off_by = rule.origin if rule.decision == "off" else None
            elif rule.decision == "other":
                limits.untranslatable = rule.origin
            else:
                _overlay(limits, rule, tools)
    return limits


def name_forms(name: str) -> set[str]:
    """A name, and what clients make of it to fit a provider's alphabet."""
    return {name, re.sub(r"[^A-Za-z0-9_-]", "_", name), re.sub(r"[^A-Za-z0-9_]", "_", name)}


def only_servers(names: list[str], origin: str) -> Iterator[Rule]:
    yield Rule.of("off", origin, "*")
    yield from (Rule.of("on", origin, name) for name in names)


def _overlay(limits: Limits, rule: Rule, tools: str) -> None:
    stricter = {"allow": [limits.deny, limits.ask], "ask": [limits.deny], "deny": []}[rule.decision]
    for patterns in stricter:
        patterns[:] = [pattern for pattern in patterns if not _covers(tools, pattern)]
        # In `policy` the stricter rule always wins, so it has no way to say "all of these but that one".
        if any(_may_overlap(tools, pattern) for pattern in patterns):
            limits.exceptions.append(tools)
            limits.untranslatable = f"{rule.origin}, an exception to a wider rule"
    if rule.decision == "deny" and tools == "*":
        limits.exceptions.clear()
    own = {"deny": limits.deny, "ask": limits.ask}.get(rule.decision)
    if own is not None and tools not in own:
        own.append(tools)


def _covers(wide: str, narrow: str) -> bool:
    return wide == narrow or ("?" not in wide and fnmatchcase(narrow, wide))


def _may_overlap(one: str, other: str) -> bool:
    if not all(re.search("[*?]", pattern) for pattern in (one, other)):
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    short, long = sorted((re.split("[*?]", pattern)[0] for pattern in (one, other)), key=len)
    return long.startswith(short)


def _after(pattern: str, prefix: str) -> set[str]:
    """The patterns that the rest of a name must match, for `pattern` to match a name that starts with `prefix`."""
    rests = {re.sub(r"\*+", "*", pattern)}
    for character in prefix:
        starred = {rest for rest in rests if rest.startswith("*")}
        unstarred = (rest.removeprefix("*") for rest in rests)
        rests = starred | {rest[1:] for rest in unstarred if rest[:1] in (character, "?")}
    return {rest for rest in rests if rest and f"*{rest}" not in rests}
