"""Reads part of a text file of any size, holding one chunk at a time."""

import io
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from toolbridge_tools import ToolError

MAX_CHARS = 100_000
CHUNK_CHARS = 64 * 1024


def open_bytes(file: Path) -> io.BufferedReader:
    mode = file.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{file.name} is a folder. Use list_files.")
    # Opening a pipe would wait for ever.
    if not stat.S_ISREG(mode):
        raise ToolError(f"{file.name} is not a regular file.")
    return file.open("rb")


def open_text(file: Path) -> TextIO:
    """Without its byte-order mark, and with every kind of line end as a newline."""
    stream = open_bytes(file)
    if b"\0" in stream.peek():
        stream.close()
        raise ToolError(f"{file.name} is binary or UTF-16. Only UTF-8 text can be read.")
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def read_range(file: Path, start_line: int, end_line: int | None, start_column: int) -> str:
    if start_line < 0:
        if end_line is None and start_column == 1 and (tail := _tail(file, -start_line)):
            return tail
        start_line += _count_lines(file) + 1
    start_line = max(start_line, 1)
    if end_line is not None and end_line < start_line:
        raise ToolError(f"end_line {end_line} is before start_line {start_line}.")
    text = ""
    with open_text(file) as stream:
        for chunk in _from_column(_from_line(_chunks(stream), start_line), start_column):
            text += chunk
            if end_line is not None and text.count("\n") > end_line - start_line:
                text = text.removesuffix(text.split("\n", end_line - start_line + 1)[-1])
                break
            if len(text) > MAX_CHARS:
                break
    if not text and start_line > 1:
        raise ToolError(f"start_line {start_line} is past the end: the file has {_count_lines(file)} lines.")
    return text if len(text) <= MAX_CHARS else _cut(text[:MAX_CHARS], start_line, start_column)


def _tail(file: Path, count: int) -> str | None:
    """The last lines, if they lie within the last chunk. That spares counting the lines of a large log."""
    with open_text(file) as stream:
        stream.buffer.seek(max(0, file.stat().st_size - CHUNK_CHARS))
        lines = stream.readlines(CHUNK_CHARS)
    # The first of them may be only the end of a line.
    return "".join(lines[-count:]) if len(lines) > count else None


def _cut(text: str, start_line: int, start_column: int) -> str:
    if whole_lines := text.count("\n"):
        shown = text[: text.rindex("\n")]
        return f"{shown}\n[The file goes on. Continue with start_line={start_line + whole_lines}.]"
    column = start_column + len(text)
    return f"{text}\n[The line goes on. Continue with start_line={start_line}, start_column={column}.]"


def _chunks(stream: TextIO) -> Iterator[str]:
    while chunk := stream.read(CHUNK_CHARS):
        yield chunk


def _from_line(chunks: Iterator[str], line: int) -> Iterator[str]:
    to_skip = line - 1
    for chunk in chunks:
        if not to_skip or (line_ends := chunk.count("\n")) >= to_skip:
            yield chunk.split("\n", to_skip)[-1]
            yield from chunks
        else:
            to_skip -= line_ends


def _from_column(chunks: Iterator[str], column: int) -> Iterator[str]:
    to_skip = column - 1
    for chunk in chunks:
        if "\n" in chunk[:to_skip]:
            raise ToolError(f"start_column {column} is past the end of the line.")
        yield chunk[to_skip:]
        to_skip = max(0, to_skip - len(chunk))


def _count_lines(file: Path) -> int:
    line_ends, chunk = 0, "\n"
    with open_text(file) as stream:
        for chunk in _chunks(stream):
            line_ends += chunk.count("\n")
    return line_ends + (not chunk.endswith("\n"))
