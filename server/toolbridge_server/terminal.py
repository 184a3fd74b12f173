"""Output for a terminal. What a server or a model wrote stays text: it can neither move the cursor nor forge a line."""

import logging
import re
import sys

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with its control characters spelled out, other than tabs and line ends."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record)).replace("\n", "\\n")


def start_logging(level: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for name in ("toolbridge", "toolbridge_server"):
        logging.getLogger(name).setLevel(level)
    # The SDK's own records quote URLs and messages, which may hold secrets. Each failure is reported by us.
    for name in ("mcp", "client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
