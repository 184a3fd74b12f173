"""A request and its parts. Each is a context manager, and outside any request a part does nothing."""

import asyncio
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Literal, Self

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Result
from toolbridge.core.codes import text_without_codes
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.core.tokens import Saving, Tokens, read_usage
from toolbridge.core.tools import Catalogue

Status = Literal["running", "ok", "error", "invalid", "unknown", "held", "refused", "cancelled"]
FAILED = ("error", "invalid", "unknown")
SERIAL_LENGTH = 22

# Spans outlive their request in the timeline, so what they keep of its texts is bounded.
MAX_NAME = 200
_MAX_TEXT = 4000
_MAX_TEXT_PER_REQUEST = 48_000
_MAX_PARTS = 300
# What a write did is worth knowing however much text came before it.
_LEAST_OF_A_WRITE = 1000

_current: ContextVar["RequestSpan | None"] = ContextVar("request", default=None)
_current_call: ContextVar["CallSpan | None"] = ContextVar("call", default=None)


def serial_at(at: float) -> str:
    """The start of the serials of the spans that begin at this time."""
    return f"{round(at * 1e6):014x}"


def time_of(serial: str) -> float:
    return int(serial[:14], 16) / 1e6


def current_request() -> "RequestSpan | None":
    request = _current.get()
    # A task that a request started, such as a server's, keeps the variable after the request has ended.
    return request if request and request.seconds is None else None


class Observer:
    """Watches spans. It is called on the event loop, in the span's own task, so it must be quick."""

    def began(self, span: "Span", request: "RequestSpan") -> None: ...

    def ended(self, span: "Span", request: "RequestSpan") -> None: ...

    async def before_write(self, call: "CallSpan", request: "RequestSpan") -> None:
        """The call is sent once this returns."""


class Span:
    """A timed piece of work, which observers see begin and end."""

    outcome: Status = "running"
    seconds: float | None = None
    error_type: str | None = None
    error: str | None = None
    """May quote the request, so it is for the console and not for logs."""

    def __init__(self) -> None:
        self.began = time.perf_counter()
        self.at = time.time()

    @cached_property
    def serial(self) -> str:
        """Unique among all processes' spans, and in the order in which they began."""
        return f"{serial_at(self.at)}{random.getrandbits(32):08x}"

    def __enter__(self) -> Self:
        if request := self._request():
            request.add(self)
            for observer in request.observers:
                observer.began(self, request)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.seconds = time.perf_counter() - self.began
        if error:
            self.failed(error)
        elif self.outcome == "running":
            self.outcome = "ok"
        if request := self._request():
            for observer in request.observers:
                observer.ended(self, request)

    def failed(self, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError | GeneratorExit):
            self.outcome = "cancelled"
        elif isinstance(error, BridgeError):
            self.outcome, self.error_type = "error", str(error.status)
            self.error = text_without_codes(str(error))[:_MAX_TEXT]
        else:
            self.outcome, self.error_type = "error", type(error).__name__

    def _request(self) -> "RequestSpan | None":
        return _current.get()

    def _keep(self, text: str, least: int = 80) -> str:
        request = self._request()
        return request.clip(text, least) if request else ""


class RequestSpan(Span):
    """One request through any door, with the spans of its parts."""

    method: str | None = None
    path: str | None = None
    status: int | None = None
    is_from_stranger = False
    """It was turned away before its sender was known, so its `user` is only a claim."""
    client: str | None = None
    key: str | None = None
    user: str | None = None
    conversation: str | None = None
    model: str | None = None
    saving: Saving | None = None
    missing_records = 0
    """How many earlier replies had no record, so that their tool calls could not be put back."""
    prompt = ""
    """The user's latest words."""
    _find_prompt: Callable[[], str] | None = None

    def __init__(
        self,
        observers: Sequence[Observer],
        door: str,
        request_id: str | None = None,
        trace_headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.observers = observers
        self.door = door
        self.id = request_id or f"req_{random.getrandbits(64):016x}"
        self.trace_headers = trace_headers
        self.parts: list[Span] = []
        self.parts_left_out = 0
        self.rounds = 0
        self.calls = 0
        self.tokens: Tokens | None = None
        self._room = _MAX_TEXT_PER_REQUEST

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._find_prompt and not self.prompt:
            self.prompt = self.clip(self._find_prompt())
        self._find_prompt = None
        super().__exit__(kind, error, traceback)
        _current.reset(self._token)
        # It holds the whole context, and the timeline keeps this span.
        del self._token

    @property
    def is_notable(self) -> bool:
        """Whether it did something, or failed at a door. Listing models or pinging /mcp is neither."""
        if self.door == "other":
            return bool(self.parts) or (self.method == "POST" and (self.path or "").startswith("/v1/"))
        return bool(self.parts) or self.outcome == "error"

    def made_by(self, caller: Caller) -> Self:
        self.key = caller.identity.key
        self.claims_to_be(caller.identity.user)
        self.conversation = caller.options.conversation and caller.options.conversation[:MAX_NAME]
        return self

    def claims_to_be(self, user: str | None) -> None:
        self.user = user and user[:MAX_NAME]

    def sent_with(self, client: str | None) -> None:
        """`client` is the program's own name for itself."""
        self.client = client[:MAX_NAME] if client else self.client

    def asks(self, model: object, user: object, find_prompt: Callable[[], str]) -> None:
        """Note what a body says before it is checked. Its prompt is looked for only if no selection reports one."""
        self.model = model[:MAX_NAME] if isinstance(model, str) else None
        if isinstance(user, str) and self.user is None:
            self.claims_to_be(user)
        self._find_prompt = find_prompt

    def arrived(self, method: str, path: str) -> None:
        self.method, self.path = method, text_without_codes(path)[:MAX_NAME]

    def answered(self, status: int) -> None:
        self.status = self.status or status

    def concluded(self, *, is_from_stranger: bool) -> None:
        """Judge an HTTP request that raised nothing by its status."""
        self.is_from_stranger = is_from_stranger
        if self.outcome == "running" and self.status in (None, 499):
            self.outcome = "cancelled"
        elif self.outcome == "running" and (self.status or 0) >= 400:
            self.outcome, self.error_type = "error", str(self.status)

    def saved(self, saving: Saving) -> None:
        self.saving = saving

    def missed(self, records: int) -> None:
        self.missing_records = records

    def add(self, span: Span) -> None:
        self.rounds += isinstance(span, RoundSpan)
        self.calls += isinstance(span, CallSpan)
        if len(self.parts) == _MAX_PARTS:
            self.parts_left_out += 1
        elif span is not self:
            self.parts.append(span)

    def clip(self, text: str, least: int = 80) -> str:
        """What is kept of a text, for the console, the history, logs and traces."""
        size = min(len(text), max(min(_MAX_TEXT, self._room), least))
        self._room -= size
        kept = text_without_codes(text[:size])
        return kept if size == len(text) else f"{kept}… ({len(text) - size:,} more characters)"


class SelectionSpan(Span):
    """The choice of tools for one turn."""

    available = 0
    available_tokens = 0
    defined: Sequence[str] = ()
    """The block."""
    described: Sequence[str] = ()
    """The signatures that this turn adds."""
    offered: Sequence[str] = ()
    """Every name that the conversation has been given so far."""

    def chose(
        self,
        tools: Catalogue,
        defined: Collection[str],
        described: Sequence[str],
        offered: Collection[str],
        own_texts: Sequence[str],
    ) -> None:
        self.available, self.available_tokens = len(tools), tools.tokens
        self.defined = [*defined]
        self.described = described
        self.offered = tuple(offered)
        if request := self._request():
            request.prompt = request.clip("\n".join(filter(None, own_texts)))


class RoundSpan(Span):
    """One request to the model."""

    tokens: Tokens | None = None
    text = ""
    asked_for: Sequence[str] = ()
    cut_off = False
    response_id: object = None
    response_model: object = None

    def __init__(self, model: str, api: str) -> None:
        super().__init__()
        self.model = model[:MAX_NAME]
        self.api = api
        if request := self._request():
            request.model = self.model

    def replied(
        self, text: str, calls: Sequence[Call], usage: Json | None, envelope: Json, *, cut_off: bool
    ) -> None:
        self.text, self.cut_off = self._keep(text), cut_off
        self.asked_for = [call.name[:MAX_NAME] for call in calls[:_MAX_PARTS]]
        self.response_id, self.response_model = envelope.get("id"), envelope.get("model")
        if usage and (request := self._request()):
            self.tokens = tokens = read_usage(usage)
            request.tokens = Tokens(*map(int.__add__, request.tokens, tokens)) if request.tokens else tokens


class CallSpan(Span):
    """One call, whether it runs or not. One that is made within another, such as a script, has that as its parent."""

    result = ""
    approved_by: str | None = None
    refused_by: str | None = None
    _may_have_written = False

    def __init__(
        self,
        call_id: str,
        tool: str,
        arguments: str,
        *,
        server: str | None = None,
        is_valid: bool = True,
        is_write: bool = False,
    ) -> None:
        super().__init__()
        self.id = call_id[:MAX_NAME]
        self.tool = tool[:MAX_NAME]
        self.arguments = self._keep(arguments, _LEAST_OF_A_WRITE) if is_write else self._keep(arguments)
        self.server = server
        self.is_valid = is_valid
        self.is_write = is_write
        self.parent = _current_call.get()

    def __enter__(self) -> Self:
        _current_call.set(self)
        return super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _current_call.set(self.parent)
        super().__exit__(kind, error, traceback)

    async def about_to_run(self, approved_by: str | None) -> None:
        """For a write, this returns once it is on record."""
        self.approved_by = approved_by
        if self.is_write and (request := self._request()):
            for observer in request.observers:
                await observer.before_write(self, request)
        self._may_have_written = self.is_write

    def failed(self, error: BaseException) -> None:
        super().failed(error)
        if self.outcome == "cancelled" and self._may_have_written:
            # The server may finish a write that nobody waits for.
            self.outcome, self.error_type = "unknown", "cancelled"

    def answered(self, result: Result) -> None:
        self.result = self._keep(result.text)
        if not self.is_valid:
            self.outcome = "invalid"
        elif result.is_error:
            self.outcome = "unknown" if result.outcome_unknown else "error"

    def stopped(self, outcome: Literal["held", "refused"]) -> None:
        """For a script that has come to a call which may not run."""
        self.outcome = outcome

    def not_run(self, outcome: Literal["held", "refused"], refused_by: str | None = None) -> None:
        """Report the call whole, in place of `with`."""
        self.refused_by = refused_by
        with self:
            self.outcome = outcome
