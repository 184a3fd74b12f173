"""Output for a terminal. What a server or a model wrote stays text: it can neither move the cursor nor forge a line."""

import getpass
import json
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TextIO

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, other than tabs and line ends."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record)).replace("\n", "\\n")


class _JsonLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = getattr(record, "fields", None) or {"message": record.getMessage()}
        traceback = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps({"time": when, "level": record.levelname.lower()} | fields | traceback)


def start_logging(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    as_json = os.environ.get("TOOLBRIDGE_LOG_FORMAT", "").lower() == "json"
    handler.setFormatter(
        _JsonLine() if as_json else _OneLine("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")
    )
    # Each request writes a line, and neither format names a thread, a process or a place in the code.
    # These are the switches that the logging HOWTO gives for that.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for name in ("toolbridge", "toolbridge_server"):
        logging.getLogger(name).setLevel(level)
    # The SDK's own records quote URLs and messages, which may hold secrets. Each failure is reported by us.
    for name in ("mcp", "client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def discard_typed_keys(terminal: int) -> None:
    """Keys that were pressed before a question was shown are no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(terminal, termios.TCIFLUSH)


def answer_to(question: str, *, is_secret: bool = False, file: TextIO | None = None) -> str:
    """One line from the user. It is empty where the input has ended."""
    question = printable(question).replace("\n", " ")
    with _interruptible():
        if is_secret and sys.stdin.isatty():
            with suppress(EOFError):
                return getpass.getpass(question).strip()
            return ""
        print(question, end="", file=file, flush=True)
        answer = sys.stdin.readline()
    print(end="" if sys.stdin.isatty() and answer else "\n", file=file)
    return answer.strip()


def confirmed(question: str, file: TextIO | None = None) -> bool:
    if sys.stdin.isatty():
        discard_typed_keys(sys.stdin.fileno())
    return answer_to(f"{question} [y/N] ", file=file).lower() in ("y", "yes")


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio only notes a Ctrl-C for the next `await`, and so would go on waiting for the answer."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def print_lines(*lines: str, file: TextIO | None = None) -> None:
    """Print each on exactly one line, even if a name or path in it holds a line end."""
    for line in lines:
        print(printable(line).replace("\n", "\\n"), file=file)
