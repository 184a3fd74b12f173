"""The latest requests of this process, for the console."""

import itertools
import secrets
from collections import Counter
from dataclasses import dataclass

from toolbridge.telemetry.spans import CallSpan, Observer, RequestSpan, Span

_MAX_REQUESTS = 300
_FAILED = ("error", "invalid", "unknown")


@dataclass(slots=True)
class Entry:
    """A request's place in the timeline."""

    number: int
    request: RequestSpan
    version: int = 0
    """That of the timeline when the request last changed."""


class Timeline(Observer):
    """Keeps the latest requests, and totals over all of them."""

    def __init__(self) -> None:
        self.instance = secrets.token_hex(4)
        """Versions start afresh in each process."""
        self.version = 0
        self.totals = Counter[str]()
        """Since the start, over the requests that have dropped out too."""
        self._entries: dict[RequestSpan, Entry] = {}
        self._numbers = itertools.count(1)

    def since(self, version: int) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.version > version]

    @property
    def oldest(self) -> int:
        return next((entry.number for entry in self._entries.values()), 0)

    def began(self, span: Span, request: RequestSpan) -> None:
        # A request earns its place by doing something: listing models or pinging /mcp does not.
        if span is not request:
            self._touch(request)

    def ended(self, span: Span, request: RequestSpan) -> None:
        if isinstance(span, CallSpan) and span.outcome not in ("held", "refused"):
            self.totals["calls"] += 1
            self.totals["failed_calls"] += span.outcome in _FAILED
        if span is request:
            self._add_up(request)
        if request.parts or (request.outcome == "error" and request.door != "other"):
            self._touch(request)

    def _add_up(self, request: RequestSpan) -> None:
        totals = self.totals
        totals["turns"] += bool(request.rounds)
        totals["rounds"] += request.rounds
        if tokens := request.tokens:
            totals["input_tokens"] += tokens.input
            totals["cached_tokens"] += tokens.cache_read
            totals["output_tokens"] += tokens.output
        if saving := request.saving:
            totals["billed"] += saving.billed
            totals["everything"] += saving.everything

    def _touch(self, request: RequestSpan) -> None:
        if request not in self._entries:
            self._entries[request] = Entry(next(self._numbers), request)
            if len(self._entries) > _MAX_REQUESTS:
                del self._entries[next(iter(self._entries))]
        self.version += 1
        self._entries[request].version = self.version
