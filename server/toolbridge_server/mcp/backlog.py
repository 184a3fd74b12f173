"""How much is kept for a client that reads more slowly than its servers write."""

from toolbridge.core.json import Json
from toolbridge.servers.protocol import LIST_CHANGED, MAX_MESSAGE_BYTES

_MAX_SPARE_BYTES = 4 * 2**20


def has_room(message: Json, waiting_bytes: int) -> bool:
    """Whether to queue a message behind so much. A reply always is: the client's own requests bound those."""
    if "method" not in message:
        return True
    is_needed = "id" in message or message["method"] in LIST_CHANGED.values()
    return waiting_bytes < (MAX_MESSAGE_BYTES if is_needed else _MAX_SPARE_BYTES)
