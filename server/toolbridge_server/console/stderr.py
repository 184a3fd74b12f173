"""A server's stderr as a person wants to see it."""

import re

_MAX_PREVIEW = 300
_PREVIEW_LINES = 40
# Colours and cursor movements, and the titles and links that terminals take.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?")
# How Node, Python, Java, Go and Rust begin the line that says why they stopped.
_CAUSE = re.compile(
    r"\s*(?:[\w.$]*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)|Exception in thread|panic:|thread '.*panicked)"
)
_COMPLAINT = re.compile(r"\b(?:error|fatal)\b", re.IGNORECASE)


def plain(stderr: str) -> str:
    return _ESCAPES.sub("", stderr)


def preview(stderr: str, *, has_failed: bool) -> str:
    """The last line, or of a server that has failed the one that says why, which a stack trace often follows."""
    lines = [line for line in reversed(stderr.splitlines()[-_PREVIEW_LINES:]) if line.strip()]
    if has_failed:
        lines = [*filter(_CAUSE.match, lines), *filter(_COMPLAINT.search, lines), *lines]
    return lines[0].strip()[:_MAX_PREVIEW] if lines else ""
