"""Where a turn's reply goes."""

from collections.abc import Sequence

from toolbridge.wire import Json

SELECTION_HEADER = "x-toolbridge-selection"
LEFT_OUT_HEADER = "x-toolbridge-left-out"


class Output:
    """A door that streams overrides the methods."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}

    def accepted(self) -> None:
        """The request has been accepted, so the wait from here on is one to keep the connection alive through."""

    async def send(self, events: Sequence[Json]) -> None:
        """Events of the reply, other than the last ones, which the turn returns."""
