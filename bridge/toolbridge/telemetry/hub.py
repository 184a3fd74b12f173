"""Where doors report their requests, and observers sign up for them."""

from collections.abc import Iterator
from contextlib import contextmanager

from toolbridge.core.caller import Caller
from toolbridge.telemetry.logs import LogLines
from toolbridge.telemetry.spans import Observer, RequestSpan, current_request
from toolbridge.telemetry.tracing import Tracing, has_tracer


class Telemetry:
    def __init__(self) -> None:
        self.observers: list[Observer] = [LogLines()]
        if has_tracer():
            self.observers.append(Tracing())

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
