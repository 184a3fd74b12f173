"""What the three APIs do alike: reading loose JSON, answering calls, and wording errors."""

import secrets
import string
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from toolbridge.core.calls import Call, Image, Result, failure
from toolbridge.core.errors import BridgeError, UpstreamError
from toolbridge.core.json import Json, dumps, to_text
from toolbridge.profiles.providers import Images

SYSTEM_ROLES = ("system", "developer")
BETWEEN_ROUNDS = "\n\n"
_NO_ANSWER = failure("no result was recorded for this call.")

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def without(value: Json, *names: str) -> Json:
    return {name: each for name, each in value.items() if name not in names}


def picked(value: Json, *names: str) -> Json:
    return {name: value[name] for name in names if value.get(name) is not None}


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_json_text(value: Any) -> str:
    """A call's arguments, which should be a string of JSON, and which some servers send parsed."""
    return value if isinstance(value, str) else "" if value is None else to_text(value)


def text_part(text: str, kind: str = "text") -> Json:
    return {"type": kind, "text": text}


def as_reminder(text: str) -> str:
    """A system message's text, for a place where only the user may speak."""
    return f"<system-reminder>\n{text}\n</system-reminder>"


def parts_of(content: Any, kind: str = "text") -> list[Json]:
    """`content` as a list of parts, if it was a string."""
    return [text_part(content, kind)] if isinstance(content, str) and content else objects_in(content)


def is_plain(item: Any) -> bool:
    """Whether it is a message that all three APIs write alike. Most of a long history is, and needs no work."""
    return (
        type(item) is dict
        and len(item) == 2
        and type(item.get("content")) is str
        and item.get("role") in ("user", "assistant")
    )


def usable_id(given: Any, taken: Container[str]) -> str:
    if given and isinstance(given, str) and given not in taken:
        return given
    # Nine letters or digits is the one form that every provider takes.
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def answers_in_order(
    calls: Sequence[Call],
    results: Mapping[str, Result],
    from_client: Mapping[Any, Json],
    write: Callable[[Call, Result], Json],
) -> list[Json]:
    """One answer for each call: the bridge's result, or else the client's answer, or else word that there is none."""
    return [
        from_client[call.id]
        if call.id not in results and call.id in from_client
        else write(call, results.get(call.id, _NO_ANSWER))
        for call in calls
    ]


def result_content(
    call: Call,
    result: Result,
    images: Images,
    later: list[Json],
    kind: str,
    image_part: Callable[[Image], Json],
) -> str | list[Json]:
    """What answers `call`. Images that must come after all the answers are added to `later`."""
    if not result.images:
        return result.text
    if images == "none":
        return f"{result.text}\n[The images are left out: this model takes only text.]"
    parts = [image_part(image) for image in result.images]
    if images == "inside":
        return [text_part(result.text, kind), *parts]
    later += [images_heading(call.id, kind), *parts]
    return result.text


def images_heading(call_id: str, kind: str = "text") -> Json:
    return text_part(f"Images from the result of tool call {call_id}:", kind)


def openai_error(error: BridgeError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {
        "error": {"message": None, "type": kind, "param": error.param, "code": error.code}
        | error_detail(error)
    }


def error_detail(error: BridgeError) -> Json:
    """The provider's own error object, if there is one, with word of the writes that ran."""
    detail = error.detail if isinstance(error, UpstreamError) else {}
    return detail | {"message": str(error)} | ({"toolbridge": {"ran": error.ran}} if error.ran else {})


def named_events(events: Sequence[Json]) -> bytes:
    return b"".join(
        [b"event: %b\ndata: %b\n\n" % (dumps(event["type"])[1:-1], dumps(event)) for event in events]
    )
