"""Turns an IDE's rules for a server into the bridge's policy, and finds the rules and hooks that cannot be moved.

A server must be no less restricted behind the bridge than it was, in this client or in another that shares the config.
"""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from toolbridge.config.client_rules import Restrictions, Rule, name_forms, restrictions_for
from toolbridge.config.servers import BRIDGE
from toolbridge.core.errors import ConfigError
from toolbridge.core.tools import CALL_READ_TOOL, CALL_TOOL, public_names
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.survey import Survey
from toolbridge_server.cli.ides.undo import UndoLog, connected_clients, latest_versions


def restrictions_by_project(
    survey: Survey, server: str, own_project: Path | None, tools: list[str] | None
) -> dict[Path | None, Restrictions]:
    """The server's restrictions where it is listed, and what each project adds to those of a user-wide server."""
    base = _restrictions(survey.rules_in(own_project), server, tools)
    found = {own_project: base}
    for project in () if own_project else filter(None, list(survey.rules)):
        if not any(rule.tools_of(server) for rule in survey.rules[project]):
            continue
        local = _restrictions(survey.rules_in(project), server, tools)
        if set(base.deny) - set(local.deny) or set(base.ask) - set(local.ask):
            local.untranslatable = f"a rule in {project}, an exception to a user-wide one"
        local.deny = (
            ["*"] if local.switched_off_by else [each for each in local.deny if each not in base.deny]
        )
        local.ask = [each for each in local.ask if each not in base.ask]
        found[project] = local
    return found


def reason_to_stay_direct(
    survey: Survey, server: str, tools: list[str], restrictions: Iterable[Restrictions]
) -> str | None:
    """Why the server would be watched less closely behind the bridge."""
    for hook in survey.hooks:
        if hook.names(server, tools, survey.client.tool_prefix):
            return f"{hook.origin} names it"
    rule = next((each.untranslatable for each in restrictions if each.untranslatable), None)
    return rule and f"policy cannot express {rule}"


def limits_under_new_names(
    survey: Survey, project: Path | None, server: str, tools: list[str]
) -> Restrictions:
    """Rules for tools as the bridge names them. Only in `policy` do they hold for `call_tool` and scripts too."""
    restrictions = restrictions_for(BRIDGE, _for_single_tools(survey.rules[project]))
    names = public_names([(server, tool) for tool in tools], unprefixed=())

    def named(patterns: list[str]) -> list[str]:
        return [
            tool
            for (_, tool), name in names.items()
            if _is_named(name, patterns) and not _is_named(name, restrictions.exceptions)
        ]

    return Restrictions(deny=named(restrictions.deny), ask=named(restrictions.ask))


def what_scripts_would_pass(survey: Survey) -> str | None:
    """A hook or a rule that is applied to each call through the bridge. It would not see those within a script."""
    for hook in survey.hooks:
        if hook.watches_bridge(survey.client.tool_prefix):
            return hook.origin
    for rule in _for_single_tools(rule for own in survey.rules.values() for rule in own):
        is_for_call_tool = any(_is_named(name, rule.tools_of(BRIDGE)) for name in (CALL_TOOL, CALL_READ_TOOL))
        if rule.decision == "other" or (rule.decision in ("deny", "ask") and is_for_call_tool):
            return rule.origin
    return None


def _for_single_tools(rules: Iterable[Rule]) -> list[Rule]:
    """The rules that name the bridge, and some of its tools but not all."""
    return [rule for rule in rules if BRIDGE in rule.pattern and rule.tools_of(BRIDGE) not in ([], ["*"])]


def refuse_if_ruled_out(survey: Survey) -> None:
    if rule := _rule_against_bridge(survey):
        raise ConfigError(
            f'{survey.client.title} would not use the bridge, because of {rule}; allow "{BRIDGE}" there first'
        )


def _rule_against_bridge(survey: Survey) -> str | None:
    """A user-wide rule that would keep the client from starting the bridge, or from calling any tool through it."""
    rules = [rule for rule in survey.rules[None] if _applies(rule, BRIDGE, [CALL_TOOL])]
    restrictions = restrictions_for(BRIDGE, rules)
    if "*" in restrictions.deny and not restrictions.exceptions:
        return next(
            rule.origin for rule in rules if rule.decision == "deny" and rule.tools_of(BRIDGE) == ["*"]
        )
    return restrictions.switched_off_by


def rules_left_behind(client: Client) -> list[str]:
    """The client's restrictions on tools under their names behind the bridge, which without it hold for nothing."""
    try:
        rules = [rule for own in Survey(client).rules.values() for rule in own]
    except ConfigError:
        return []
    limiting = (
        rule for rule in rules if rule.decision in ("deny", "ask", "other") and BRIDGE in rule.pattern
    )
    return list(dict.fromkeys(rule.origin for rule in limiting))


def _restrictions(rules: list[Rule], server: str, tools: list[str] | None) -> Restrictions:
    restrictions = restrictions_for(
        server, [_once_bridged(rule) for rule in rules if _applies(rule, server, tools)]
    )
    for patterns in (restrictions.deny, restrictions.ask):
        # The client calls `pages.drop` by the name `pages_drop`, and its rule does too.
        patterns += [
            tool
            for tool in tools or ()
            if not _is_named(tool, patterns) and any(_is_named(form, patterns) for form in name_forms(tool))
        ]
    return restrictions


def _applies(rule: Rule, server: str, tools: list[str] | None) -> bool:
    """A rule with a bare name is mostly about one of the client's own tools."""
    return bool(rule.prefix) or tools is None or any(_is_named(tool, rule.tools_of(server)) for tool in tools)


def _once_bridged(rule: Rule) -> Rule:
    """A rule that asks before every MCP tool goes on asking before the bridge's, so it needs no second prompt."""
    return (
        replace(rule, decision="allow") if rule.decision == "ask" and rule.tools_of(BRIDGE) == ["*"] else rule
    )


def _is_named(tool: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)


def has_rules_for(survey: Survey, server: str, tools: list[str]) -> bool:
    """Whether the client has a rule or a hook for a server of this name."""
    restrictions = restrictions_by_project(survey, server, None, tools).values()
    is_limited = any(own.deny or own.ask or own.switched_off_by for own in restrictions)
    return is_limited or reason_to_stay_direct(survey, server, tools, restrictions) is not None


class OtherClients:
    """The other connected clients. They share the config, so a new server must not get round their rules."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.clients = connected_clients(but=client)

    def audience(self, server: str, name: str, tools: list[str]) -> list[str] | None:
        """The `clients` of a server that joins the config as `name`, or None if every client may have it."""
        # A second version of a server would give its tools again, without the rules of the first.
        is_private = (
            name != server
            or self._surveys is None
            or any(has_rules_for(each, server, tools) for each in self._surveys)
        )
        return [self._client.name] if is_private else None

    def have_moved(self, name: str) -> bool:
        """Whether the config's server of this name stands in for an entry of one of them."""
        return self._moved is None or name in self._moved

    @cached_property
    def _moved(self) -> set[str] | None:
        try:
            logs = list(map(UndoLog, self.clients))
        except ConfigError:
            return None
        return {each.name for log in logs for each in latest_versions(log.moved_servers)}

    @cached_property
    def _surveys(self) -> list[Survey] | None:
        try:
            return [Survey(client) for client in self.clients]
        except ConfigError:
            return None
