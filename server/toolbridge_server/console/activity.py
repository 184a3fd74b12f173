"""The timeline, as the console reads it. It asks every second for what has changed."""

import time
from dataclasses import asdict

from starlette.requests import Request

from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge.telemetry import CallSpan, RequestSpan, RoundSpan, SelectionSpan, Span
from toolbridge.telemetry.timeline import Entry, Timeline
from toolbridge_server.web.endpoints import Endpoint, Shape

_SHOWN: dict[type[Span], tuple[str, str]] = {
    RequestSpan: (
        "request",
        "id at door status key user conversation model prompt rounds calls parts_left_out",
    ),
    SelectionSpan: ("selection", "available available_tokens defined described offered"),
    RoundSpan: ("round", "model text asked_for cut_off"),
    CallSpan: ("call", "tool server arguments result"),
}


class ActivityQuery(Shape):
    instance: str = ""
    after: int = 0
    """The `version` of the last answer from that `instance`."""


def activity_endpoint(timeline: Timeline) -> Endpoint:
    async def read_activity(engine: Engine, request: Request, query: ActivityQuery) -> Json:
        """The latest requests to this replica, with their selections, rounds and calls."""
        changed = timeline.since(query.after if query.instance == timeline.instance else 0)
        return {
            "instance": timeline.instance,
            "version": timeline.version,
            "now": time.time(),
            "oldest": timeline.oldest,
            "totals": dict(timeline.totals),
            "requests": [_request_view(entry) for entry in changed],
        }

    return Endpoint("GET", "/console/api/activity", read_activity, ActivityQuery)


def _request_view(entry: Entry) -> Json:
    request = entry.request
    return _span_view(request, request) | {
        "number": entry.number,
        "saving": request.saving and asdict(request.saving),
        "parts": [_span_view(part, request) for part in request.parts],
    }


def _span_view(span: Span, request: RequestSpan) -> Json:
    kind, fields = _SHOWN[type(span)]
    view = {name: getattr(span, name) for name in ("outcome", "error", "seconds", *fields.split())}
    if isinstance(span, RequestSpan | RoundSpan):
        view["tokens"] = span.tokens and span.tokens._asdict()
    return view | {"kind": kind, "start": span.began - request.began}
