"""The ways to connect to a server, and what the transports tell its owner about one connection."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolbridge.config import ServerEntry

MAX_MESSAGE_BYTES = 64 * 2**20


class Approach(NamedTuple):
    transport: Literal["stdio", "http", "sse"]
    probe: bool
    """Whether to try the new revision first. The attempt makes some old servers exit."""


def approaches(entry: ServerEntry) -> list[Approach]:
    """The ways to connect, in the order to try."""
    ways = (
        [Approach("stdio", True), Approach("stdio", False)]
        if entry.command
        else [Approach("http", True), Approach("http", False), Approach("sse", False)]
    )
    return [
        way
        for way in ways
        if entry.type in (None, way.transport) and not (way.probe and entry.revision == "old")
    ]


@dataclass
class Link:
    server: str
    stderr: bytearray
    """The end of what the server's processes have printed, kept across restarts."""
    lost: bool = False
    trouble: str | None = None
    """What went wrong, where the transport knows better than the SDK's error."""
    is_refused: bool = False
    """The server wants a login, and there is none."""
    attention: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes the owner."""

    def lose(self) -> None:
        self.lost = True
        self.attention.set()
