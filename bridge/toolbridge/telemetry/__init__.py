"""What the bridge does for each request, told once to everything that watches.

A door opens `Telemetry.request`. Inside it, the code that selects, asks the model or runs a call opens one of the
`spans`, which finds its request by itself. The observers (`logs`, `metrics`, `tracing`, `timeline`) see each span
begin and end.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from toolbridge.core.caller import Caller
from toolbridge.telemetry.logs import LogLines
from toolbridge.telemetry.spans import (
    CallSpan,
    Observer,
    RequestSpan,
    RoundSpan,
    SelectionSpan,
    Span,
    current_request,
)
from toolbridge.telemetry.tracing import Tracing, has_tracer

__all__ = ["CallSpan", "Observer", "RequestSpan", "RoundSpan", "SelectionSpan", "Span", "Telemetry"]


class Telemetry:
    """Where doors report their requests, and observers sign up for them."""

    def __init__(self) -> None:
        self.observers: list[Observer] = [LogLines()]
        if has_tracer():
            self.observers.append(Tracing())

    def watch(self, observer: Observer) -> None:
        self.observers.append(observer)

    @contextmanager
    def request(self, door: str, caller: Caller) -> Iterator[RequestSpan]:
        """Open a request, or join the one that an outer door has open."""
        request = current_request()
        if request is None or request.observers is not self.observers:
            with RequestSpan(self.observers, door).made_by(caller) as request:
                yield request
            return
        try:
            yield request.made_by(caller)
        except BaseException as error:
            # The outer door may turn this into an event in a stream whose status is already 200.
            request.failed(error)
            raise
