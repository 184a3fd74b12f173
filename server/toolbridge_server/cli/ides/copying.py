"""Copies an IDE's servers and rules into the user's config. The IDE's own files stay as they are."""

from collections.abc import Iterator

from toolbridge.core.errors import ConfigError
from toolbridge_server.cli.ides import carrying
from toolbridge_server.cli.ides.merging import UserConfig
from toolbridge_server.cli.ides.sharing import Neighbours
from toolbridge_server.cli.ides.survey import Survey


def copy_servers(survey: Survey, config: UserConfig) -> Iterator[str]:
    """Copy the user-wide servers and this project's, and say what became of each."""
    neighbours = Neighbours(survey.client)
    for server in survey.servers:
        if server.project not in (None, survey.project):
            continue
        try:
            entry = survey.entry_of(server)
        except ConfigError as reason:
            yield f"{server.name} is left out: {reason}"
            continue
        name, present = config.place_for(server.name, entry, server.project, survey.client.name)
        limits = carrying.limits_by_project(survey, server.name, server.project, None)
        obstacle = carrying.obstacle(survey, server.name, [], limits.values())
        if present is None:
            # Through the bridge, an IDE would reach it past its hooks, or past its question whether to trust a project.
            clients = [] if obstacle or server.project else neighbours.audience(server.name, name, [])
            config.add_server(name, entry, server.project, clients)
        for project, own in limits.items():
            config.add_rules(name, own, project)
        renamed = f' as "{name}"' if name != server.name else ""
        yield f"{server.name} is {'copied' if present is None else 'there already'}{renamed}"
        if obstacle:
            yield f"  Check its policy: {obstacle}"
