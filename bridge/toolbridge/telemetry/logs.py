"""One log line for each request and each call. Handlers that want the fields find them in `record.fields`."""

import logging
import os
import re

from toolbridge.core.json import Json, to_text
from toolbridge.telemetry.spans import CallSpan, Observer, RequestSpan, Span

log = logging.getLogger("toolbridge.activity")

_is_bare = re.compile(r"[\w./:@-]+", re.ASCII).fullmatch


class LogLines(Observer):
    """Writes a line as each request and each call ends."""

    def __init__(self) -> None:
        self._with_payloads = os.environ.get("TOOLBRIDGE_LOG_PAYLOADS", "").lower() in ("1", "true")

    def ended(self, span: Span, request: RequestSpan) -> None:
        if span is request and log.isEnabledFor(logging.INFO):
            _write("request", _request_fields(request), span)
        elif isinstance(span, CallSpan) and log.isEnabledFor(logging.INFO):
            fields: Json = {
                "request_id": request.id,
                "call_id": span.id,
                "tool": span.tool,
                "server": span.server,
            }
            if self._with_payloads:
                fields |= {"arguments": span.arguments, "result": span.result}
            fields |= {"parent_id": span.parent and span.parent.id, "key": request.key, "user": request.user}
            _write("call", fields | {"approved_by": span.approved_by, "refused_by": span.refused_by}, span)


def _request_fields(request: RequestSpan) -> Json:
    fields: Json = {
        "request_id": request.id,
        "door": request.door,
        "method": request.method,
        "path": request.path,
        "status": request.status,
        "key": request.key,
        "user": request.user,
        "model": request.model,
        "rounds": request.rounds or None,
        "calls": request.calls or None,
    }
    if tokens := request.tokens:
        fields.update(input_tokens=tokens.input, cached_tokens=tokens.cache_read, output_tokens=tokens.output)
    return fields


def _write(event: str, fields: Json, span: Span) -> None:
    fields.update(outcome=span.outcome, error=span.error_type, ms=round(1000 * (span.seconds or 0), 1))
    fields = {name: value for name, value in fields.items() if value is not None}
    log.info("%s %s", event, as_pairs(fields), extra={"fields": {"event": event} | fields})


def as_pairs(fields: Json) -> str:
    """`name=value` for each field. A text is quoted unless it is one plain word, so that it cannot pose as more."""
    return " ".join(
        [
            f"{name}={value if not isinstance(value, str) or _is_bare(value) else to_text(value)}"
            for name, value in fields.items()
        ]
    )
