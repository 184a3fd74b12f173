"""What the transports tell a server's owner about one connection."""

import asyncio
from dataclasses import dataclass, field

MAX_MESSAGE_BYTES = 64 * 2**20


@dataclass
class Link:
    stderr: bytearray
    """The end of what the server's processes have printed, kept across restarts."""
    lost: bool = False
    trouble: str | None = None
    """What went wrong, where the transport knows better than the SDK's error."""
    attention: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes the owner."""

    def lose(self) -> None:
        self.lost = True
        self.attention.set()
