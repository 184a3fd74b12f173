"""What the bridge does for each request, told once to everything that watches.

A door opens `Activity.request`. Inside it, the code that selects, asks the model or runs a call opens a span,
which finds its request by itself. The observers (`logs`, `metrics`, `tracing`, `timeline`) see each span begin and end.
"""

from toolbridge.activity.hub import Activity
from toolbridge.activity.spans import CallSpan, Observer, RequestSpan, RoundSpan, SelectionSpan, Span

__all__ = ["Activity", "CallSpan", "Observer", "RequestSpan", "RoundSpan", "SelectionSpan", "Span"]
