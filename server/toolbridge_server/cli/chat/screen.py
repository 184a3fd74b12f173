"""The reply on standard output and all else on standard error, so that a pipe gets the reply alone."""

import logging
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from toolbridge.core.json import Json
from toolbridge.loop.stream import Output
from toolbridge.telemetry import CallSpan, Observer, RequestSpan, RoundSpan, Span
from toolbridge_server.cli.terminal import printable

_LOGGED_WIDTH = 200


class Screen(Output, Observer):
    """Shows a chat in the terminal: the streamed reply, the tool calls, and a spinner while it waits."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = _LOGGED_WIDTH
        self._spinner: Live | None = None
        self._running: list[CallSpan] = []
        self._is_mid_line = False
        self._starts_round = True
        self.text: list[str] = []
        """What the latest turn has said so far."""
        self.request: RequestSpan | None = None
        """The latest turn."""
        for handler in logging.root.handlers:
            handler.addFilter(self._make_way_for_log)

    async def send(self, events: Sequence[Json]) -> None:
        deltas = [choice["delta"] for event in events for choice in event["choices"]]
        pieces = (delta.get("content") or delta.get("refusal") for delta in deltas)
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        self.text.append(text)
        if self._starts_round:
            text = text.lstrip("\n")
        if text:
            self._stop_spinner()
            print(printable(text), end="", flush=True)
            self._is_mid_line, self._starts_round = not text.endswith("\n"), False

    def began(self, span: Span, request: RequestSpan) -> None:
        if span is request:
            self.request, self.text = request, []
            self.wait("choosing tools")
        elif isinstance(span, RoundSpan):
            self._starts_round = True
            self.wait(f"waiting for {span.model}")
        elif isinstance(span, CallSpan):
            self._running.append(span)
            self._line(("→ ", "cyan"), (span.tool, "bold"), (f" {span.arguments}", "dim"))
            self._wait_for_calls()

    def ended(self, span: Span, request: RequestSpan) -> None:
        if isinstance(span, CallSpan):
            self._running.remove(span)
            is_ok = span.outcome == "ok"
            self._line(
                ("✓ ", "green") if is_ok else ("✗ ", "red"),
                (span.tool, ""),
                (f" {_duration(span)} " if is_ok else f" {span.outcome} ", "dim"),
                (span.result.removeprefix("Error: "), "dim"),
            )
            self._wait_for_calls()
        elif span is request:
            self.settle()

    def wait(self, label: str) -> None:
        self.settle()
        if self._console.is_interactive:
            spinner = Spinner("dots", Text(_on_one_line(label), "dim"), style="cyan")
            self._spinner = Live(spinner, console=self._console, transient=True, redirect_stdout=False)
            self._spinner.start()

    def settle(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self._stop_spinner()
        if self._is_mid_line:
            print(flush=True)
            self._is_mid_line = False

    close = settle

    def note(self, text: str, style: str = "dim") -> None:
        self.settle()
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def show_cost(self) -> None:
        if (request := self.request) and sys.stderr.isatty():
            parts = [_duration(request)]
            if tokens := request.tokens:
                parts.append(
                    f"{tokens.input:,} tokens in ({tokens.cache_read:,} cached), {tokens.output:,} out"
                )
            self.note(" · ".join(parts))

    def _make_way_for_log(self, record: logging.LogRecord) -> bool:
        self.settle()
        return True

    def _line(self, *parts: tuple[str, str]) -> None:
        self.settle()
        line = Text.assemble(*((_on_one_line(text), style) for text, style in parts))
        self._console.print(line, no_wrap=True, overflow="ellipsis")

    def _wait_for_calls(self) -> None:
        if self._running:
            self.wait(f"running {', '.join(span.tool for span in self._running[:3])}")

    def _stop_spinner(self) -> None:
        spinner, self._spinner = self._spinner, None
        if spinner:
            spinner.stop()


def _on_one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")


def _duration(span: Span) -> str:
    seconds = span.seconds or 0
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
