"""Clients share one config. A server that one of them brings must not get round the rules of another."""

from functools import cached_property

from toolbridge.core.errors import ConfigError
from toolbridge_server.cli.ides import carrying
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.journal import connected_clients
from toolbridge_server.cli.ides.survey import Survey


def has_say(survey: Survey, server: str, tools: list[str]) -> bool:
    """Whether the client has a rule or a hook for a server of this name."""
    limits = carrying.limits_by_project(survey, server, None, tools).values()
    is_limited = any(own.deny or own.ask or own.switched_off_by for own in limits)
    return is_limited or carrying.obstacle(survey, server, tools, limits) is not None


class Neighbours:
    """The other clients that are connected."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.clients = connected_clients(but=client)

    def audience(self, server: str, name: str, tools: list[str]) -> list[str] | None:
        """The `clients` of a server that joins the config as `name`, or None if every client may have it."""
        # A second version of a server would give its tools again, without the rules of the first.
        is_private = (
            name != server
            or self._surveys is None
            or any(has_say(each, server, tools) for each in self._surveys)
        )
        return [self._client.name] if is_private else None

    @cached_property
    def _surveys(self) -> list[Survey] | None:
        try:
            return [Survey(client) for client in self.clients]
        except ConfigError:
            return None
