"""Prints a report whose names and paths come from other programs' files."""

import sys
from typing import TextIO

from toolbridge_server.terminal import printable


def print_lines(*lines: str, file: TextIO | None = None) -> None:
    encoding = sys.stdout.encoding
    for line in lines:
        text = printable(line).replace("\n", "\\n")
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=file)
