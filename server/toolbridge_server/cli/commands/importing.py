"""`toolbridge import`: copies IDEs' servers and rules into the user's config. The IDEs' own files stay as they are."""

import sys
from collections.abc import Iterator
from pathlib import Path

from toolbridge.core.errors import ConfigError
from toolbridge_server.cli.ides.clients import CLIENTS, client_named
from toolbridge_server.cli.ides.rule_migration import (
    OtherClients,
    reason_to_stay_direct,
    restrictions_by_project,
)
from toolbridge_server.cli.ides.survey import Survey
from toolbridge_server.cli.ides.user_config import UserConfig
from toolbridge_server.cli.running import run_command
from toolbridge_server.cli.terminal import print_lines


def command(*clients: str, config: Path | None = None, dry_run: bool = False) -> int:
    """
    Parameters
    ----------
    clients
        The clients to copy from, as `connect` names them. Default: all.
    config
        The config that gets the servers. Default: the one in your config folder.
    dry_run
        Show what would be copied, and change nothing.
    """
    return run_command(_import(clients, config, dry_run=dry_run))


async def _import(names: tuple[str, ...], config_path: Path | None, *, dry_run: bool) -> int:
    clients = [client_named(name) for name in names] or list(CLIENTS.values())
    config, problems, found = UserConfig(config_path), [], False
    for client in clients:
        try:
            survey = Survey(client)
        except ConfigError as error:
            problems.append(str(error))
            continue
        problems += [problem for project, problem in survey.unreadable.items() if project == survey.project]
        if lines := list(_copy_servers(survey, config)):
            found = True
            print_lines(f"{client.title}:", *(f"  {line}" for line in lines))
    if config.is_changed:
        print_lines(f"{config.path}:", *(f"  + {addition}" for addition in config.additions))
        if not dry_run:
            config.save()
        print_lines("Nothing was written." if dry_run else "Saved. To list the tools: toolbridge tools")
    elif found:
        print_lines(f"Nothing new for {config.path}.")
    elif not problems:
        print_lines(f"No MCP servers found in {', '.join(client.title for client in clients)}.")
    print_lines(*(f"toolbridge: {problem}" for problem in problems), file=sys.stderr)
    return 1 if problems else 0


def _copy_servers(survey: Survey, config: UserConfig) -> Iterator[str]:
    """Copy the user-wide servers and this project's, and say what became of each."""
    other_clients = OtherClients(survey.client)
    for server in survey.servers:
        if server.project not in (None, survey.project):
            continue
        try:
            entry = survey.entry_of(server)
        except ConfigError as reason:
            yield f"{server.name} is left out: {reason}"
            continue
        name, present = config.place_for(server.name, entry, server.project, survey.client.name)
        restrictions = restrictions_by_project(survey, server.name, server.project, None)
        obstacle = reason_to_stay_direct(survey, server.name, [], restrictions.values())
        if present is None:
            # Through the bridge, an IDE would reach it past its hooks, or past its question whether to trust a project.
            clients = [] if obstacle or server.project else other_clients.audience(server.name, name, [])
            config.add_server(name, entry, server.project, clients)
        for project, own in restrictions.items():
            config.add_rules(name, own, project)
        renamed = f' as "{name}"' if name != server.name else ""
        yield f"{server.name} is {'copied' if present is None else 'there already'}{renamed}"
        if obstacle:
            yield f"  Check its policy: {obstacle}"
