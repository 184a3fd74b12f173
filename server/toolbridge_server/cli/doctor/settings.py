"""Checks of the config that loading it cannot make: they need the store, or the servers' lists."""

import difflib
import secrets
from collections.abc import Collection, Iterable, Iterator

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.patterns import matcher
from toolbridge.engine import Engine
from toolbridge.store import Entry, Store, StoreError
from toolbridge_server.cli.doctor.findings import Finding


def check_file(config: Config) -> Iterator[Finding]:
    if config.path is None:
        fix = "Run `toolbridge import` to bring in your IDEs' servers, or write a toolbridge.json."
        yield Finding("note", "config", "There is no config file, so the bundled servers run.", fix)
    else:
        yield Finding("ok", "config", f"{config.path} loads.")
    if not config.servers and not config.broken_servers:
        fix = 'Add one to "mcpServers", or run `toolbridge import`.'
        yield Finding("warning", "no_servers", "The config has no servers.", fix)


async def check_store(store: Store) -> Finding:
    try:
        await store.add([Entry(f"doctor:{secrets.token_hex(8)}", "probe", b"")])
    except StoreError as error:
        message = f"The store cannot be written, so the sidecar has no memory and takes no approvals: {error}"
        return Finding("failure", "store", message, 'Start its server, or point "store" at a writable file.')
    return Finding("ok", "store", "The store can be written.")


def check_rules(engine: Engine) -> Iterator[Finding]:
    """A misspelt rule fails in silence, and in `deny` or `ask` it leaves a tool open."""
    config, servers = engine.config, engine.pool.servers
    for name, server in servers.items():
        if server.tools is not None:
            own = [str(tool.get("name")) for tool in server.known("tools")]
            for field in ("include_tools", "exclude_tools", "tool_descriptions"):
                yield from _unmatched(f"mcpServers.{name}.{field}", getattr(server.entry, field), own)
    tools = engine.pool.catalogue(Caller())
    names = {
        *tools,
        *(f"{name}__{tool.get('name')}" for name in servers for tool in servers[name].known("tools")),
    }
    unlisted = [*config.broken_servers, *(name for name, server in servers.items() if server.tools is None)]
    rules = {f"policy.{field}": getattr(config.policy, field) for field in ("allow", "ask", "deny")}
    rules |= {f"keys.{name}.tools": entry.tools for name, entry in config.keys.items()}
    for key, patterns in (rules | {"selection.pinned": config.selection.pinned}).items():
        # A rule for a server that is down cannot be judged.
        judged = [each for each in patterns if not any(map(matcher((each.partition("__")[0],)), unlisted))]
        yield from _unmatched(key, judged, names)
    pinned = engine.selector.pinned(tools)
    cost, budget = sum(tools[name].tokens for name in pinned), config.selection.budget_tokens
    if cost > budget:
        message = f"The pinned tools take {cost:,} tokens of a budget of {budget:,}, which leaves none to select with."
        yield Finding("warning", "pinned", message, "Pin fewer, or raise selection.budget_tokens.", pinned)


def _unmatched(key: str, patterns: Iterable[str], names: Collection[str]) -> Iterator[Finding]:
    for pattern in patterns:
        # One that opens with a star, such as `*__drop_*`, guards against tools yet to come.
        if not pattern.startswith("*") and not any(map(matcher((pattern,)), names)):
            meant = [name for name in names if name.endswith(f"__{pattern}") or pattern.endswith(f"__{name}")]
            meant = sorted(meant) or difflib.get_close_matches(pattern, names, n=1)
            fix = (
                f'Did you mean "{meant[0]}"?'
                if meant
                else "Remove it, or look the name up with `toolbridge tools`."
            )
            yield Finding("warning", "unmatched_rule", f'"{pattern}" in {key} matches no tool.', fix)
