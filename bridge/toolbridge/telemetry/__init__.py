"""What the bridge does for each request, told once to everything that watches.

A door opens `Telemetry.request`. Inside it, the code that selects, asks the model or runs a call opens a span,
which finds its request by itself. The observers (`logs`, `metrics`, `tracing`, `timeline`) see each span begin and end.
"""

from toolbridge.telemetry.hub import Telemetry
from toolbridge.telemetry.spans import CallSpan, Observer, RequestSpan, RoundSpan, SelectionSpan, Span

__all__ = ["CallSpan", "Observer", "RequestSpan", "RoundSpan", "SelectionSpan", "Span", "Telemetry"]
