"""Cuts what a server sends into messages, and keeps one that is too large or malformed from harming the others."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from toolbridge.core.json import Json
from toolbridge.servers.protocol import MAX_MESSAGE_BYTES, PARSE_ERROR

TOO_LARGE = f"it sent a message of over {MAX_MESSAGE_BYTES // 2**20} MB"

# The id of a message that cannot be parsed comes before or after all that is nested in it.
_ID_FIRST = re.compile(rb'[^{]*\{[^{[]*?"id"\s*:\s*"?(\d{1,18})\b')
_ID_LAST = re.compile(rb'"id"\s*:\s*"?(\d{1,18})\b[^{}[\]]*\}\s*$')
_IS_REQUEST = re.compile(rb'[^{]*\{[^{[]*?"method"|.*"method"\s*:[^{}[\]]*\}\s*$', re.DOTALL)
_END_BYTES = 256


class Line(NamedTuple):
    """One line of a server's output. Of one that is too large, only the two ends are kept."""

    text: bytes
    is_too_large: bool = False


class LineSplitter:
    """Turns chunks of output into lines, in bounded memory."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._is_too_large = False

    def feed(self, chunk: bytes) -> Iterator[Line]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            line = Line(bytes(self._line), self._is_too_large)
            self._line, self._is_too_large = bytearray(), False
            yield line
        self._extend(rest)

    def _extend(self, part: bytes) -> None:
        self._line += part
        if self._is_too_large or len(self._line) > MAX_MESSAGE_BYTES:
            self._line, self._is_too_large = _ends(self._line), True


def error_reply(request_id: int | None, problem: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": PARSE_ERROR, "message": problem}}


def error_in_place_of(line: Line) -> Json | None:
    """The error for the call that an unreadable line replies to, which would otherwise wait out its time."""
    ends = _ends(bytearray(line.text))
    reply = _ID_FIRST.match(ends) or _ID_LAST.search(ends)
    if not reply or b'"jsonrpc"' not in ends or _IS_REQUEST.match(ends):
        return None
    return error_reply(int(reply[1]), TOO_LARGE if line.is_too_large else "the reply was not valid MCP")


def _ends(text: bytearray) -> bytearray:
    return text[:_END_BYTES] + text[-_END_BYTES:] if len(text) > 2 * _END_BYTES else text
