"""Shows a turn's work: the `toolbridge` object of its reply, and what the client asked to see while calls run."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote

from toolbridge.core.arguments import BadArguments, parse_arguments
from toolbridge.core.artifacts import ROUTE
from toolbridge.core.calls import Ending, File, Result
from toolbridge.core.json import Json, to_text
from toolbridge.dialects import shown
from toolbridge.dialects.base import Request, Writer
from toolbridge.dialects.responses import mcp_items
from toolbridge.dialects.responses.writer import ResponsesWriter
from toolbridge.execution.approvals import Hold
from toolbridge.execution.planning import (
    InvalidCall,
    PlannedCall,
    ScriptCall,
    SignInCall,
    ValidatedCall,
    target_of,
)
from toolbridge.execution.toolbox import Toolbox
from toolbridge.execution.watching import CallWatcher
from toolbridge.loop.stream import Output
from toolbridge.servers.context import RequestContext

# A server may report progress thousands of times. After this many, lines come ever less often.
_FREE_REPORTS = 20
_SHARE_OF_TIME_BETWEEN_REPORTS = 0.05


@dataclass
class _Step:
    """One call, as the client is told of it."""

    id: str
    tool: str
    arguments: Any
    began: float = field(default_factory=time.monotonic)
    ending: Ending | None = None
    seconds: float = 0
    files: Sequence[File] = ()

    @classmethod
    def of(cls, planned: PlannedCall) -> "_Step":
        call = planned.call
        match planned:
            case ScriptCall():
                return cls(call.id, planned.tool.name, {"code": planned.code})
            case InvalidCall() | SignInCall():
                with suppress(BadArguments):
                    return cls(call.id, target_of(call), parse_arguments(call.arguments))
                return cls(call.id, target_of(call), call.arguments)
        return cls(call.id, planned.tool.name, planned.arguments)

    def named(self) -> Json:
        return {"id": self.id, "tool": self.tool, "arguments": self.arguments}


class _Display:
    """One value of `X-Toolbridge-Show`. Its methods give the events to send. This one shows nothing."""

    shows_progress = False

    def answering(self, hold: Hold) -> None:
        """The calls of `hold` come next."""

    def started(self, step: _Step) -> list[Json]:
        return []

    def progressed(self, step: _Step, figure: str, message: str) -> list[Json]:
        return []

    def ended(self, step: _Step, result: Result, *, has_started: bool) -> list[Json]:
        return []

    def held(self, steps: Sequence[_Step]) -> list[Json]:
        return []

    def closing(self, links: Sequence[str], code: str, held: Sequence[_Step]) -> list[Json]:
        """What follows the answer."""
        return []


class _Lines(_Display):
    """`reasoning`: a line for each step of a call, and links after the answer."""

    shows_progress = True

    def __init__(self, writer: Writer, request: Request) -> None:
        self._writer = writer
        self._is_structured = request.structured

    def started(self, step: _Step) -> list[Json]:
        arguments = to_text(step.arguments) if step.arguments else ""
        return self._writer.think(shown.line(step.tool, "started", detail=arguments))

    def progressed(self, step: _Step, figure: str, message: str) -> list[Json]:
        return self._writer.think(shown.line(step.tool, "reports", figure, message))

    def ended(self, step: _Step, result: Result, *, has_started: bool) -> list[Json]:
        if step.ending == "held":
            return []
        took, problem = f"{step.seconds:.1f} s", result.text.removeprefix("Error: ")
        if step.ending == "ok":
            return self._writer.think(shown.line(step.tool, "finished in", took))
        if step.ending in ("invalid", "refused"):
            # A script may have written before it came to the call that was refused.
            verb: shown.Verb = "was stopped" if result.ran else "was not run"
            return self._writer.think(shown.line(step.tool, verb, detail=problem))
        return self._writer.think(shown.line(step.tool, "failed after", took, problem))

    def held(self, steps: Sequence[_Step]) -> list[Json]:
        return self._writer.think("".join(shown.line(step.tool, "waits for approval") for step in steps))

    def closing(self, links: Sequence[str], code: str, held: Sequence[_Step]) -> list[Json]:
        # Text that must follow a format has no room for links.
        return self._writer.append("\n\n".join(links)) if links and not self._is_structured else []


class _Items(_Display):
    """`native`, on Responses: an item for each call, and one for each call that is held."""

    def __init__(self, writer: ResponsesWriter) -> None:
        self._writer = writer
        self._running: dict[int, Json] = {}
        self._approvals: dict[str, str] = {}

    def answering(self, hold: Hold) -> None:
        ids = mcp_items.approval_ids(hold.code, len(hold.call_ids))
        self._approvals = dict(zip(hold.call_ids, ids, strict=True))

    def started(self, step: _Step) -> list[Json]:
        item = mcp_items.running_call(step.tool, to_text(step.arguments), self._approvals.pop(step.id, None))
        self._running[id(step)], events = self._writer.open_call(item)
        return events

    def ended(self, step: _Step, result: Result, *, has_started: bool) -> list[Json]:
        if step.ending == "refused" and not has_started:
            # The API has no item for a call that was refused.
            return []
        opening = [] if has_started else self.started(step)
        item = self._running.pop(id(step))
        item = (
            item | {"status": "incomplete"} if step.ending == "held" else mcp_items.ended_call(item, result)
        )
        return opening + self._writer.close_call(item)

    def closing(self, links: Sequence[str], code: str, held: Sequence[_Step]) -> list[Json]:
        asked = zip(mcp_items.approval_ids(code, len(held)), held, strict=True)
        return self._writer.play(
            [mcp_items.approval_request(name, step.tool, to_text(step.arguments)) for name, step in asked]
        )


class _Progress(RequestContext):
    """A client that can be asked nothing, and that passes on one call's progress."""

    wants_progress = True

    def __init__(self, report: Callable[[str, str], None]) -> None:
        self._report = report
        self._count = 0
        self._last = ("", "")
        self._began = self._reported_at = time.monotonic()

    def notify(self, method: str, params: Json) -> None:
        now, message = time.monotonic(), params.get("message")
        news = _figure(params.get("progress"), params.get("total")), message if type(message) is str else ""
        pause = max(1, (now - self._began) * _SHARE_OF_TIME_BETWEEN_REPORTS)
        is_due = self._count < _FREE_REPORTS or now - self._reported_at >= pause
        if method == "notifications/progress" and is_due and any(news) and news != self._last:
            self._count, self._last, self._reported_at = self._count + 1, news, now
            self._report(*news)


def _figure(progress: Any, total: Any) -> str:
    if type(progress) not in (int, float) or not 0 <= progress < 10**15:
        return ""
    if type(total) in (int, float) and progress <= total and total > 0:
        return f"{math.floor(100 * progress / total)}%"
    return f"{progress:.2f}".rstrip("0").rstrip(".")


class Work(CallWatcher):
    """The calls of one turn, as its client sees them."""

    def __init__(self, toolbox: Toolbox, request: Request, writer: Writer, output: Output) -> None:
        self._toolbox = toolbox
        self._writer = writer
        self._output = output
        self._is_streamed = request.stream
        self._display = _Display()
        options = toolbox.caller.options
        show = options.show or toolbox.config.loop.show or ("reasoning" if options.is_chat_ui else "none")
        if show == "native" and isinstance(writer, ResponsesWriter):
            self._display = _Items(writer)
        elif show in ("reasoning", "native"):
            self._display = _Lines(writer, request)
        self._steps: dict[str, _Step] = {}
        self._held: list[_Step] = []
        self._code = ""
        self._unsent: list[Json] = []
        self._sender: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def live(self) -> AsyncIterator[None]:
        """Calls run inside this. Their events go out meanwhile, in order, and a slow client delays no call."""
        try:
            yield
        finally:
            if self._sender:
                await self._sender

    def answering(self, hold: Hold) -> None:
        self._display.answering(hold)

    def started(self, place: str, planned: PlannedCall, context: RequestContext) -> RequestContext:
        if isinstance(planned, InvalidCall) or place in self._steps:
            return context
        step = self._steps[place] = _Step.of(planned)
        self._send(self._display.started(step))
        is_heard = self._is_streamed and self._display.shows_progress
        return _Progress(partial(self._progressed, step)) if is_heard else context

    def ended(self, place: str, planned: PlannedCall, ending: Ending, result: Result) -> None:
        has_started = place in self._steps
        step = self._steps.setdefault(place, _Step.of(planned))
        # A turn that starts again in another API fetches its calls from their journal once more.
        if step.ending is None:
            step.ending, step.files, step.seconds = ending, result.files, time.monotonic() - step.began
            self._send(self._display.ended(step, result, has_started=has_started))

    async def hold(self, calls: Sequence[ValidatedCall], code: str) -> None:
        self._held, self._code = [*map(_Step.of, calls)], code
        async with self.live():
            self._send(self._display.held(self._held))

    def conclude(self) -> list[Json]:
        """Complete the reply, and give the events for that. Call it once the turn is on record."""
        if not (self._steps or self._held):
            return []
        steps = self._steps.values()
        calls = [
            step.named()
            | {"outcome": step.ending, "ms": round(step.seconds * 1000)}
            | {"files": [listed(file, self._toolbox) for file in step.files]}
            for step in steps
        ]
        held = {"code": self._code, "calls": [step.named() for step in self._held]} if self._held else None
        self._writer.report({"calls": calls, "held": held})
        links = [shown.link(file, _url(file, self._toolbox)) for step in steps for file in step.files]
        return self._display.closing(links, self._code, self._held)

    def _progressed(self, step: _Step, figure: str, message: str) -> None:
        self._send(self._display.progressed(step, figure, message))

    def _send(self, events: list[Json]) -> None:
        if events and self._is_streamed:
            self._unsent += events
            # One that has failed is kept, for `live` to raise its error.
            if self._sender is None:
                self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._unsent:
            events, self._unsent = self._unsent, []
            await self._output.send(events)
        self._sender = None


def listed(file: File, toolbox: Toolbox) -> Json:
    """An entry of `files`."""
    return {"url": _url(file, toolbox), "media_type": file.media_type, "name": file.name}


def _url(file: File, toolbox: Toolbox) -> str:
    # The address comes from a header, and must not end a Markdown link.
    base = quote(toolbox.config.http.public_url or toolbox.caller.options.address, safe=":/[]%@")
    return f"{base}{ROUTE}{file.id}"
