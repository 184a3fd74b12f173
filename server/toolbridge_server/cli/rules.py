"""Finds the config's patterns that match no tool. A misspelt one in `deny` or `ask` leaves that tool open."""

import difflib
import logging
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from toolbridge.core.caller import Caller
from toolbridge.core.patterns import matcher
from toolbridge.engine import Engine

log = logging.getLogger(__name__)


class Unmatched(NamedTuple):
    """A pattern that matches no tool, and what to do about it."""

    problem: str
    fix: str
    is_precaution: bool
    """It opens with a star, as `*__drop_*` does, and so may guard against tools yet to come."""


def unmatched_rules(engine: Engine) -> Iterator[Unmatched]:
    config, servers = engine.config, engine.servers
    for name, server in servers.items():
        if server.tools is not None:
            own = [str(tool.get("name")) for tool in server.known("tools")]
            for field in ("include_tools", "exclude_tools", "tool_descriptions"):
                yield from _unmatched(f"mcpServers.{name}.{field}", getattr(server.entry, field), own)
    names = {
        *engine.catalogue(Caller()),
        *(f"{name}__{tool.get('name')}" for name in servers for tool in servers[name].known("tools")),
    }
    unlisted = [*config.broken_servers, *(name for name, server in servers.items() if server.tools is None)]
    rules = {
        f"policy.{field}": getattr(config.policy, field) for field in ("allow", "ask", "ask_admin", "deny")
    }
    rules |= {f"keys.{name}.tools": entry.tools for name, entry in config.keys.items()}
    rules |= {f"groups.{name}.tools": entry.tools for name, entry in config.groups.items()}
    for key, patterns in (rules | {"selection.pinned": config.selection.pinned}).items():
        # A rule for a server that is down cannot be judged.
        judged = [each for each in patterns if not any(map(matcher((each.partition("__")[0],)), unlisted))]
        yield from _unmatched(key, judged, names)


async def log_unmatched_rules(engine: Engine) -> None:
    """Log each once, as reloads and servers' lists bring it about. Runs until cancelled."""
    logged: set[str] = set()
    while True:
        await engine.wait_for_servers()
        rules = {rule.problem: rule for rule in unmatched_rules(engine)}
        for problem, rule in rules.items():
            if problem not in logged:
                log.log(logging.INFO if rule.is_precaution else logging.WARNING, "%s %s", problem, rule.fix)
        logged = set(rules)
        await engine.toolbox(Caller()).next_change()


def _unmatched(key: str, patterns: Iterable[str], names: Collection[str]) -> Iterator[Unmatched]:
    for pattern in patterns:
        if pattern == "*" or any(map(matcher((pattern,)), names)):
            continue
        problem = f'"{pattern}" in {key} matches no tool.'
        if pattern.startswith("*"):
            yield Unmatched(problem, "It still holds for tools to come.", is_precaution=True)
            continue
        meant = [name for name in names if name.endswith(f"__{pattern}") or pattern.endswith(f"__{name}")]
        meant = sorted(meant) or difflib.get_close_matches(pattern, names, n=1)
        fix = (
            f'Did you mean "{meant[0]}"?'
            if meant
            else "Remove it, or look the name up with `toolbridge tools`."
        )
        yield Unmatched(problem, fix, is_precaution=False)
