"""The latest requests of this process, for the console: those that still run, and the texts that are not stored."""

from toolbridge.telemetry.spans import Observer, RequestSpan, Span

_MAX_REQUESTS = 300


class Timeline(Observer):
    """Keeps the spans of the latest requests."""

    def __init__(self) -> None:
        self.requests: dict[str, RequestSpan] = {}
        """By serial."""

    def began(self, span: Span, request: RequestSpan) -> None:
        if span is not request:
            self._keep(request)

    def ended(self, span: Span, request: RequestSpan) -> None:
        if span is request and request.is_notable:
            self._keep(request)

    def _keep(self, request: RequestSpan) -> None:
        self.requests[request.serial] = request
        if len(self.requests) > _MAX_REQUESTS:
            del self.requests[next(iter(self.requests))]
