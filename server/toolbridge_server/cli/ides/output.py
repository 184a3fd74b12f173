"""Prints a report whose names and paths come from other programs' files."""

from typing import TextIO

from toolbridge_server.cli.terminal import printable


def print_lines(*lines: str, file: TextIO | None = None) -> None:
    for line in lines:
        print(printable(line).replace("\n", "\\n"), file=file)
