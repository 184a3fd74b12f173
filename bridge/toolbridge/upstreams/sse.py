"""Reads server-sent events from bytes that are cut anywhere.

It takes a whole network read at a time: an `await` for each event would cost more than relaying it does.
"""

from toolbridge.core.errors import UpstreamError

_MAX_EVENT_BYTES = 64 * 2**20


class EventReader:
    """Splits one stream of bytes into the data of its events."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        if not chunk:
            return []
        self._size += len(chunk)
        if self._size > _MAX_EVENT_BYTES:
            raise UpstreamError(f"The upstream sent an event of over {_MAX_EVENT_BYTES // 2**20} MB.")
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        *lines, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = b"".join((*self._unfinished, lines[0])).removeprefix(b"\xef\xbb\xbf")
            self._unfinished.clear()
        self._unfinished.append(rest)
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line:
                if data := b"\n".join(self._data).strip():
                    events.append(data)
                self._data.clear()
                self._size = 0
        return events

    def finish(self) -> list[bytes]:
        """The last event, if the stream closed without the blank line after it."""
        return self.feed(b"\n\n\n")
