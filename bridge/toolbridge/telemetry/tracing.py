"""OpenTelemetry spans, on the GenAI and MCP conventions. The MCP SDK adds its own below each call's."""

import logging
import os
from contextvars import Token
from importlib.metadata import version

from opentelemetry import context, propagate, trace
from opentelemetry.trace import SpanKind

from toolbridge.core.json import Json
from toolbridge.telemetry.spans import CallSpan, Observer, RequestSpan, RoundSpan, SelectionSpan, Span

log = logging.getLogger(__name__)

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CALL_ERRORS = {"error": "tool_error", "invalid": "invalid_call", "unknown": "outcome_unknown"}


def has_tracer() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def export_spans() -> None:
    """Send spans over OTLP if the environment names a collector. For commands: a host program sets up its own."""
    is_wanted = any(map(os.environ.get, _ENDPOINTS)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
    if not is_wanted or has_tracer():
        return
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        log.warning("an OTLP endpoint is set, but sending spans needs: pip install 'toolbridge[otel]'")
        return
    ours = Resource.create({"service.name": "toolbridge", "service.version": version("toolbridge")})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


class Tracing(Observer):
    """Mirrors each span as an OpenTelemetry span."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("toolbridge")
        self._with_payloads = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        self._open: dict[Span, tuple[trace.Span, Token[context.Context]]] = {}

    def began(self, span: Span, request: RequestSpan) -> None:
        is_entry = span is request and request.trace_headers is not None
        parent = propagate.extract(request.trace_headers) if is_entry else None
        name, kind = _name(span, request)
        started = self._tracer.start_span(name, parent, kind, self._attributes(span, request))
        self._open[span] = started, context.attach(trace.set_span_in_context(started, parent))

    def ended(self, span: Span, request: RequestSpan) -> None:
        started, token = self._open.pop(span)
        context.detach(token)
        started.set_attributes(self._attributes(span, request) | {"toolbridge.outcome": span.outcome})
        if error_type := _error_type(span):
            started.set_attribute("error.type", error_type)
            started.set_status(trace.StatusCode.ERROR)
        started.end()

    def _attributes(self, span: Span, request: RequestSpan) -> Json:
        attributes: Json = {
            "toolbridge.request.id": request.id,
            "gen_ai.conversation.id": request.conversation,
        }
        match span:
            case RequestSpan():
                attributes |= {
                    "toolbridge.door": span.door,
                    "http.request.method": span.method,
                    "http.response.status_code": span.status,
                    "url.path": span.path,
                }
            case SelectionSpan():
                attributes |= {
                    "toolbridge.tools.available": span.available,
                    "toolbridge.tools.definitions": len(span.defined),
                    "toolbridge.tools.signatures": len(span.described),
                }
            case RoundSpan():
                attributes |= _round_attributes(span)
            case CallSpan():
                attributes |= _call_attributes(span)
                if self._with_payloads:
                    attributes["gen_ai.tool.call.arguments"] = span.arguments
                    attributes["gen_ai.tool.call.result"] = span.result
        return {name: value for name, value in attributes.items() if isinstance(value, str | int | list)}


def _name(span: Span, request: RequestSpan) -> tuple[str, SpanKind]:
    match span:
        case RoundSpan():
            return f"chat {span.model}", SpanKind.CLIENT
        case CallSpan():
            return f"execute_tool {span.tool}" if span.is_valid else "execute_tool", SpanKind.INTERNAL
        case SelectionSpan():
            return "select_tools", SpanKind.INTERNAL
    if request.method is None:
        return f"toolbridge {request.door}", SpanKind.INTERNAL
    # A relayed path may hold an id, and span names must be few.
    return request.method if request.door == "other" else f"{request.method} {request.path}", SpanKind.SERVER


def _round_attributes(span: RoundSpan) -> Json:
    attributes: Json = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic" if span.api == "messages" else "openai",
        "gen_ai.request.model": span.model,
        "gen_ai.response.id": span.response_id,
        "gen_ai.response.model": span.response_model,
    }
    if span.outcome == "ok":
        reason = "length" if span.cut_off else "tool_call" if span.asked_for else "stop"
        attributes["gen_ai.response.finish_reasons"] = [reason]
    if span.tokens:
        attributes |= {
            "gen_ai.usage.input_tokens": span.tokens.input,
            "gen_ai.usage.cache_read.input_tokens": span.tokens.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": span.tokens.cache_write,
            "gen_ai.usage.output_tokens": span.tokens.output,
        }
    return attributes


def _call_attributes(span: CallSpan) -> Json:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": span.tool,
        "gen_ai.tool.call.id": span.id,
        "gen_ai.tool.type": "function",
        "mcp.method.name": span.server and "tools/call",
        "toolbridge.server": span.server,
    }


def _error_type(span: Span) -> str | None:
    if isinstance(span, CallSpan):
        return span.error_type or _CALL_ERRORS.get(span.outcome)
    # The HTTP conventions count a 4xx as the client's error, not the server's.
    is_clients = isinstance(span, RequestSpan) and 400 <= (span.status or 0) < 500
    return None if is_clients else span.error_type
