"""`toolbridge review`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from toolbridge.config import Config, load_config
from toolbridge.core.patterns import matcher
from toolbridge.core.tools import public_names
from toolbridge.engine import Engine
from toolbridge.execution.changed_tools.review import Review
from toolbridge.policy.changes import Change
from toolbridge.policy.differences import difference, visible
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import print_lines
from toolbridge_server.cli.wording import counted

_COLOURS = {"-": "red", "+": "green", " ": "dim"}


def command(pattern: str = "*", /, *, accept: bool = False, config: ConfigOption = None) -> int:
    """
    Parameters
    ----------
    pattern
        Only the tools that match, such as "crm__*".
    accept
        Accept the changes. One that came after the last review is shown, and left for the next.
    """
    return run_command(_run(pattern, config, accepts=accept), logging.CRITICAL)


async def _run(pattern: str, path: Path | None, *, accepts: bool) -> int:
    config = load_config(path, tools_only=True)
    async with Engine.inspecting(config) as engine:
        await engine.wait_for_servers()
        problems = {name: server.problem for name, server in engine.servers.items() if server.state == "down"}
        for name, problem in (problems | config.broken_servers).items():
            print_lines(f"{name} could not be asked for its tools: {problem}")
        return await _review(await engine.changes.review(), pattern, config, accepts=accepts)


async def _review(review: Review, pattern: str, config: Config, *, accepts: bool) -> int:
    pending, seen = await review.changes(), await review.last_shown()
    changes = [change for change in pending if _matches(pattern, change, config)]
    _print(changes, hides=config.policy.on_change == "hide")
    wanted = {change.id for change in changes if accepts and (change.id in seen or not seen)}
    accepted = {change.id for change in await review.accept(wanted)} if wanted else set()
    shown = (seen | {change.id for change in changes}) - accepted
    await review.note_shown([change for change in pending if change.id in shown])
    if not changes:
        print_lines(f"No changed tool matches {pattern}." if pending else "No tool has changed.")
        return 1 if accepts and pending else 0
    if not accepts:
        print_lines(f"{counted(len(changes), 'change')}. To accept, run this again with --accept.")
        return 0
    print_lines(f"Accepted {counted(len(accepted), 'change')}.")
    if left := [visible(change.name) for change in changes if change.id not in accepted]:
        print_lines(f"Not accepted, since the last review did not show it so: {', '.join(left)}.")
        print_lines("Read it above, and run this again to accept it.")
    return 1 if left else 0


def _matches(pattern: str, change: Change, config: Config) -> bool:
    unprefixed = () if config.servers[change.server].prefix else (change.server,)
    names = (change.name, *public_names([(change.server, change.tool)], unprefixed).values())
    return any(map(matcher((pattern,)), names))


def _print(changes: Sequence[Change], *, hides: bool) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for change in changes:
        console.print(Text.assemble((visible(change.name), "bold"), f" {change.summary(hides=hides)}."))
        for line in difference(change):
            console.print(Text(f"  {line}", _COLOURS[line[0]]))
        console.print()
