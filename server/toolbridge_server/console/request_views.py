"""A request as the page draws it, in one shape whether it comes from memory or from the history."""

from collections.abc import Sequence
from dataclasses import asdict

from toolbridge.core.json import Json
from toolbridge.core.tokens import Saving, Tokens
from toolbridge.history.entries import searched_text
from toolbridge.telemetry import CallSpan, RequestSpan, RoundSpan, SelectionSpan, Span

_WHOSE = ("door", "client", "key", "user", "conversation", "model")
_OF_A_CALL = ("serial", "tool", "server", "is_write", "approved_by", "refused_by", "arguments", "result")
_SHOWN: dict[type[Span], tuple[str, Sequence[str]]] = {
    RequestSpan: (
        "request",
        (*_WHOSE, "serial", "id", "at", "status", "path", "prompt", "calls", "parts_left_out"),
    ),
    SelectionSpan: ("selection", ("available", "available_tokens", "defined", "described", "offered")),
    RoundSpan: ("round", ("model", "text", "asked_for", "cut_off")),
    CallSpan: ("call", _OF_A_CALL),
}
_SEARCHED = (*_WHOSE, "id", "prompt", "text", "outcome", "error", *_OF_A_CALL[1:])


def live_view(request: RequestSpan) -> Json:
    return _span_view(request, request) | {
        "saving": asdict(request.saving) if request.saving and request.rounds else None,
        "parts": [_span_view(part, request) for part in request.parts],
    }


def stored_view(request: Json | None, calls: Sequence[Json]) -> Json:
    """With no `request`, the calls are of one that runs in another process, or whose process died."""
    if request is None:
        first = min(calls, key=lambda call: call["at"])
        request = {name: first.get(name) for name in (*_WHOSE, "request_id", "at")}
        request |= {"serial": first["request"], "outcome": "unknown", "is_unfinished": True}
    parts: list[Json] = [
        _entry_view(each, request)
        | {"kind": "round", "model": request.get("model"), "text": each.get("text")}
        for each in request.get("rounds", ())
    ]
    parts += [
        _entry_view(call, request) | {name: call.get(name) for name in ("kind", "parent", *_OF_A_CALL)}
        for call in calls
    ]
    return (
        _entry_view(request, request)
        | {
            name: request.get(name)
            for name in (*_WHOSE, "serial", "at", "status", "path", "prompt", "is_unfinished")
        }
        | {
            "id": request["request_id"],
            "calls": len(calls),
            "saving": asdict(Saving(*request["saving"])) if "saving" in request else None,
            "parts": sorted(parts, key=lambda part: part["start"]),
        }
    )


def calls_in(view: Json) -> list[Json]:
    return [part for part in view["parts"] if part["kind"] == "call"]


def words_in(view: Json) -> str:
    texts = (each.get(name) for each in (view, *view["parts"]) for name in _SEARCHED)
    return searched_text([text for text in texts if isinstance(text, str)]).casefold()


def _span_view(span: Span, request: RequestSpan) -> Json:
    kind, fields = _SHOWN[type(span)]
    view = {name: getattr(span, name) for name in ("outcome", "seconds", *fields)}
    if isinstance(span, RequestSpan | RoundSpan):
        view["tokens"] = span.tokens and span.tokens._asdict()
    elif isinstance(span, CallSpan):
        view["parent"] = span.parent and span.parent.serial
    return view | {"kind": kind, "error": span.error or span.error_type, "start": span.began - request.began}


def _entry_view(entry: Json, request: Json) -> Json:
    return {
        "outcome": entry["outcome"],
        "error": entry.get("error"),
        "seconds": entry.get("ms", 0) / 1000,
        "start": entry["at"] - request["at"],
        "tokens": Tokens(*entry["tokens"])._asdict() if "tokens" in entry else None,
    }
