"""`toolbridge import`."""

import sys
from pathlib import Path

from toolbridge.core.errors import ConfigError
from toolbridge_server.cli.ides.clients import CLIENTS, client_named
from toolbridge_server.cli.ides.copying import copy_servers
from toolbridge_server.cli.ides.merging import UserConfig
from toolbridge_server.cli.ides.output import print_lines
from toolbridge_server.cli.ides.survey import Survey
from toolbridge_server.cli.running import run_command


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
        if lines := list(copy_servers(survey, config)):
            found = True
            print_lines(f"{client.title}:", *(f"  {line}" for line in lines))
    if config.file.is_changed:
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
