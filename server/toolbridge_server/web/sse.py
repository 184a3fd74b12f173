"""Writes server-sent events."""

from collections.abc import Mapping

from starlette.types import Send

KEEP_ALIVE = b": keep-alive\n\n"
_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class EventStream:
    """A streamed response. It begins with the first write, so an error until then can have its own status."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_begun = False

    async def write(self, data: bytes, headers: Mapping[str, str], *, last: bool = False) -> None:
        """Send events that are already encoded. Only the first write sends its `headers`."""
        if not self.has_begun:
            self.has_begun = True
            raw = [(name.encode(), value.encode()) for name, value in {**_HEADERS, **headers}.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
