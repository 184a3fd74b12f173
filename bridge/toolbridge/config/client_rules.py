"""IDEs' rules about MCP tools.

Each client has a function that reads its settings into `Rule`s. `restrictions_for` adds them up for one server.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from toolbridge.config.documents import list_at, texts_at
from toolbridge.core.json import Json, dig, object_at

Decision = Literal["allow", "ask", "deny", "on", "off", "other"]
"""`on` and `off` switch a whole server. `other` is a rule that `policy` cannot express."""

# For rules that name the server and the tool apart. No server's name holds the separator.
_APART = "{}\0"


@dataclass(frozen=True)
class Rule:
    """One rule of an IDE about MCP tools or servers, in a form that all clients share."""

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
class Restrictions:
    """What a client's rules make of one server. Patterns are over the server's own names for its tools."""

    deny: list[str] = field(default_factory=list)
    ask: list[str] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    """Tools that a later rule lets through again."""
    switched_off_by: str | None = None
    untranslatable: str | None = None


def restrictions_for(server: str, rules: Iterable[Rule]) -> Restrictions:
    restrictions = Restrictions()
    for rule in sorted(rules, key=lambda rule: rule.rank):
        for tools in rule.tools_of(server):
            if rule.decision in ("on", "off"):
                restrictions.switched_off_by = rule.origin if rule.decision == "off" else None
            elif rule.decision == "other":
                restrictions.untranslatable = rule.origin
            else:
                _overlay(restrictions, rule, tools)
    return restrictions


def name_forms(name: str) -> set[str]:
    """A name, and what clients make of it to fit a provider's alphabet."""
    return {name, re.sub(r"[^A-Za-z0-9_-]", "_", name), re.sub(r"[^A-Za-z0-9_]", "_", name)}


def only_servers(names: list[str], origin: str) -> Iterator[Rule]:
    yield Rule.of("off", origin, "*")
    yield from (Rule.of("on", origin, name) for name in names)


def _overlay(restrictions: Restrictions, rule: Rule, tools: str) -> None:
    stricter = {"allow": [restrictions.deny, restrictions.ask], "ask": [restrictions.deny], "deny": []}[
        rule.decision
    ]
    for patterns in stricter:
        patterns[:] = [pattern for pattern in patterns if not _covers(tools, pattern)]
        # In `policy` the stricter rule always wins, so it has no way to say "all of these but that one".
        if any(_may_overlap(tools, pattern) for pattern in patterns):
            restrictions.exceptions.append(tools)
            restrictions.untranslatable = f"{rule.origin}, an exception to a wider rule"
    if rule.decision == "deny" and tools == "*":
        restrictions.exceptions.clear()
    own = {"deny": restrictions.deny, "ask": restrictions.ask}.get(rule.decision)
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


_ACTIONS: dict[str, Decision] = {"allow": "allow", "ask": "ask", "deny": "deny"}
_CODEX_MODES: dict[str, Decision] = {"auto": "allow", "approve": "allow", "prompt": "ask"}
_GEMINI_DECISIONS: dict[str, Decision] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_GEMINI_PLAIN_KEYS = {"toolName", "mcpName", "decision", "priority", "denyMessage", "deny_message"}
# Where Gemini CLI's settings rank among the priorities of its policy files, which end at 999.
_GEMINI_LISTS: dict[str, tuple[Decision, int]] = {
    "tools.confirmationRequired": ("ask", 350),
    "tools.exclude": ("deny", 400),
    "excludeTools": ("deny", 400),
}
_GEMINI_ADMIN_RANK = 1000


def permission_rule(action: Decision, text: str) -> Iterator[Rule]:
    """One line of `permissions`, as Claude Code and Qwen Code write it."""
    pattern, _, arguments = text.partition("(")
    decision = action if arguments in ("", ")", "*)") else "other"
    origin, rank = f'the {action} rule "{text}"', action == "deny"
    yield Rule(decision, origin, pattern, "mcp__{}__", rank)
    if pattern.startswith("mcp__"):
        # `mcp__git` stands for every tool of the server.
        yield Rule.of(decision, origin, pattern.removeprefix("mcp__"), rank=rank)


def _permissions(settings: Json) -> Iterator[Rule]:
    for action in ("ask", "deny"):
        for text in texts_at(settings, "permissions", action):
            yield from permission_rule(_ACTIONS[action], text)


def claude_code(settings: Json) -> Iterator[Rule]:
    yield from _permissions(settings)
    if isinstance(allowed := settings.get("allowedMcpServers"), list):
        names = [name for each in allowed for name in texts_at(each, "serverName")]
        yield from only_servers(names, "allowedMcpServers")
    for each in list_at(settings, "deniedMcpServers"):
        name = dig(each, "serverName")
        yield Rule.of("off" if name else "other", "deniedMcpServers", str(name or "*"), rank=1)
    for key in ("disabledMcpServers", "disabledMcpjsonServers"):
        yield from (Rule.of("off", key, name, rank=1) for name in texts_at(settings, key))


def cursor(settings: Json) -> Iterator[Rule]:
    for text in texts_at(settings, "permissions", "deny"):
        yield from cursor_rule("deny", text)


def cursor_rule(action: Decision, text: str) -> Iterator[Rule]:
    if found := re.fullmatch(r"Mcp\(([^:]+)(?::(.+))?\)", text, re.IGNORECASE):
        yield Rule.of(action, f'the {action} rule "{text}"', found[1], found[2] or "*")


def vscode(settings: Json) -> Iterator[Rule]:
    key = "chat.tools.eligibleForAutoApproval"
    for name, is_eligible in object_at(settings, key).items():
        if is_eligible is False:
            yield Rule("ask", f'{key} "{name}"', name, "{}/" if "/" in name else "")


def _server_lists(settings: Json) -> Iterator[Rule]:
    for keys in (("mcp", "allowed"), ("allowMCPServers",)):
        if names := texts_at(settings, *keys):
            yield from only_servers(names, ".".join(keys))
    for keys in (("mcp", "excluded"), ("excludeMCPServers",)):
        yield from (Rule.of("off", ".".join(keys), name, rank=1) for name in texts_at(settings, *keys))


def qwen(settings: Json) -> Iterator[Rule]:
    yield from _server_lists(settings)
    yield from _permissions(settings)
    for key in ("tools.exclude", "tools.disabled", "excludeTools"):
        for text in texts_at(settings, *key.split(".")):
            yield from permission_rule("deny", text)


def gemini(settings: Json) -> Iterator[Rule]:
    yield from _server_lists(settings)
    for key, (decision, rank) in _GEMINI_LISTS.items():
        for name in texts_at(settings, *key.split(".")):
            yield _gemini_rule(decision, f'{key} "{name}"', name, rank)
    for written in list_at(settings, "rule"):
        yield from _gemini_policy(written) if isinstance(written, dict) else ()


def gemini_allowances(policies: Json) -> Iterator[Rule]:
    """The policy rules that let a call through unasked, whatever conditions they have."""
    for written in list_at(policies, "rule"):
        if dig(written, "decision") == "allow":
            yield from _gemini_policy({key: written[key] for key in written.keys() & _GEMINI_PLAIN_KEYS})


def gemini_admin(policies: Json) -> Iterator[Rule]:
    return (replace(rule, rank=rule.rank + _GEMINI_ADMIN_RANK) for rule in gemini(policies))


def gemini_switches(switches: Json) -> Iterator[Rule]:
    """What `gemini mcp disable` has written."""
    for name in switches:
        if dig(switches, name, "enabled") is False:
            any_case = "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in name)
            yield Rule.of("off", "gemini mcp disable", any_case, rank=1)


def codex(settings: Json) -> Iterator[Rule]:
    for server, entry in object_at(settings, "mcp_servers").items():
        modes = {"*": dig(entry, "default_tools_approval_mode")}
        modes |= {tool: dig(own, "approval_mode") for tool, own in object_at(entry, "tools").items()}
        for tool, mode in modes.items():
            if mode is not None:
                decision = _CODEX_MODES.get(str(mode), "other")
                yield Rule.of(decision, f'the approval mode "{mode}" of "{tool}"', server, tool)
        if list_at(entry, "omit_tools_from"):
            yield Rule.of("other", "omit_tools_from", server)


def codex_requirements(requirements: Json) -> Iterator[Rule]:
    if "mcp_servers" in requirements:
        yield from only_servers(list(object_at(requirements, "mcp_servers")), "requirements.toml")


def opencode(settings: Json) -> Iterator[Rule]:
    yield from _opencode_rules(settings)
    for agent, own in (object_at(settings, "agent") | object_at(settings, "mode")).items():
        for rule in _opencode_rules(own):
            # The bridge cannot tell which agent is calling. A rule for every tool goes on covering the bridge's.
            if rule.pattern != "*":
                yield replace(rule, decision="other", origin=f"{rule.origin} of the agent {agent}")


def _opencode_rules(settings: Any) -> Iterator[Rule]:
    for pattern, is_on in object_at(settings, "tools").items():
        yield Rule("allow" if is_on else "deny", f'tools "{pattern}"', pattern, "{}_")
    permission = dig(settings, "permission")
    actions = {"*": permission} if isinstance(permission, str) else object_at(permission)
    for pattern, action in actions.items():
        if isinstance(action, dict) and list(action) == ["*"]:
            action = action["*"]
        yield Rule(_ACTIONS.get(str(action), "other"), f'permission "{pattern}"', pattern, "{}_")


def _gemini_policy(written: Json) -> Iterator[Rule]:
    decision = _GEMINI_DECISIONS.get(str(written.get("decision")), "other")
    if written.keys() - _GEMINI_PLAIN_KEYS:
        if decision == "allow":
            return
        decision = "other"
    priority, server = written.get("priority"), written.get("mcpName")
    rank = priority if isinstance(priority, int) else 0
    for tool in texts_at(written, "toolName") or ["*"]:
        origin = f'the policy rule for "{tool}"'
        if isinstance(server, str):
            yield Rule.of(decision, origin, server, tool, rank)
        else:
            yield _gemini_rule(decision, origin, tool, rank)


def _gemini_rule(decision: Decision, origin: str, name: str, rank: float) -> Rule:
    # Its names for MCP tools have been `tool`, `server__tool` and `mcp_server_tool`.
    prefix = "mcp_{}_" if name.startswith("mcp_") else "{}__" if "__" in name else ""
    return Rule(decision, origin, name, prefix, rank)
