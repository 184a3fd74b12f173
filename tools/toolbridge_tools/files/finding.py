"""Lists folders and searches files. Neither follows symlinks, so neither leaves the folder it starts in."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import regex
import wcmatch.glob

from toolbridge_tools import ToolError
from toolbridge_tools.files.ignoring import IgnoreRules
from toolbridge_tools.files.reading import CHUNK_CHARS, open_text
from toolbridge_tools.files.roots import Roots, as_typed

MAX_ENTRIES = 500
MAX_MATCHES = 100
TIME_LIMIT_S = 20
_EXCERPT_CHARS = 240
_MAX_REPEATS = 100_000
_SKIPPED_FOLDERS = frozenset({".git", ".hg", ".svn", ".venv", "__pycache__", "node_modules"})
_GLOB_FLAGS = (
    wcmatch.glob.GLOBSTAR
    | wcmatch.glob.BRACE
    | wcmatch.glob.DOTGLOB
    | wcmatch.glob.MATCHBASE
    | wcmatch.glob.IGNORECASE
)
_IGNORED = "\n[What .gitignore names was left out. include_ignored takes it in.]"
_OUT_OF_TIME = f"[Stopped after {TIME_LIMIT_S} s. Use a narrower path or a simpler pattern.]"


class _Deadline:
    def __init__(self) -> None:
        self._end = time.monotonic() + TIME_LIMIT_S

    def seconds_left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return left


def list_folder(
    roots: Roots, folder: Path, glob: str | None, offset: int, *, with_ignored: bool = False
) -> str:
    if folder.is_file():
        raise ToolError(f"{folder.name} is a file. Use read_file.")
    walk = _Walk(roots, folder, glob, _Deadline(), with_ignored=with_ignored) if glob else None
    entries = walk or ((entry.name, entry) for entry in _entries(folder))
    prefix = roots.prefix(folder)
    lines = (prefix + name + _suffix(entry) for name, entry in islice(entries, offset, None))
    more = f"[There are more. Continue with offset={offset + MAX_ENTRIES}.]"
    return (_first(lines, MAX_ENTRIES, more) or "No files.") + (walk.note if walk else "")


def compile_query(query: str, *, is_regex: bool, case_sensitive: bool) -> regex.Pattern[str]:
    if "\n" in query.strip("\n"):
        raise ToolError("Each line is searched by itself. Search for one line of the text.")
    query = query.strip("\n")
    if is_regex:
        _refuse_memory_hungry(query)
    flags = regex.MULTILINE | (0 if case_sensitive else regex.IGNORECASE)
    try:
        return regex.compile(query if is_regex else regex.escape(query), flags)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"The query is not a valid regular expression: {error}.") from None


def _refuse_memory_hungry(pattern: str) -> None:
    """The time limit comes too late for counted repeats, which are unrolled, and for recursion."""
    if math.prod(max(int(count), 1) for count in regex.findall(r"\{\s*(\d+)", pattern)) > _MAX_REPEATS:
        raise ToolError("The repeat counts in the query are too large. Use + or * in their place.")
    if regex.search(r"(?<!\\)\(\?(R|[-+]?\d|&|P[>&])", pattern):
        raise ToolError("Recursive patterns are not supported.")


def search(
    roots: Roots, start: Path, glob: str | None, pattern: regex.Pattern[str], *, with_ignored: bool = False
) -> str:
    deadline = _Deadline()
    walk = _Walk(roots, start, glob or "*", deadline, with_ignored=with_ignored) if start.is_dir() else None
    skipped = 0

    def in_file(file: Path, name: str) -> Iterator[str]:
        with open_text(file) as stream:
            for number, line in _matching_lines(stream, pattern, deadline):
                yield f"{name}:{number}: {line}"

    def in_folder(walk: _Walk) -> Iterator[str]:
        nonlocal skipped
        prefix = roots.prefix(start)
        for name, entry in walk:
            if entry.is_file(follow_symlinks=False):
                try:
                    yield from in_file(Path(entry.path), prefix + name)
                except (ToolError, PermissionError, FileNotFoundError):
                    skipped += 1

    lines = in_folder(walk) if walk else in_file(start, roots.prefix(start.parent) + start.name)
    found = _first(lines, MAX_MATCHES, "[There are more. Narrow the query, path or glob.]")
    unread = f" Binary, UTF-16 or unreadable files left out: {skipped}." if skipped else ""
    return (found or f"No matches.{unread}") + (walk.note if walk else "")


def _first(lines: Iterator[str], limit: int, more: str) -> str:
    kept: list[str] = []
    try:
        for line in lines:
            if len(kept) == limit:
                kept.append(more)
                break
            kept.append(line)
    except TimeoutError:
        kept.append(_OUT_OF_TIME)
    return "\n".join(kept)


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _suffix(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return " (link)"
    return "/" if entry.is_dir() else f" ({entry.stat().st_size} bytes)"


class _Walk:
    """The entries at any depth that match a glob, in name order, each with its path from the folder."""

    def __init__(
        self, roots: Roots, folder: Path, glob: str, deadline: _Deadline, *, with_ignored: bool
    ) -> None:
        if glob.startswith(("/", "~/", "../")):
            raise ToolError(
                "A glob is matched inside path. Put the folder in path and only the rest in glob."
            )
        alternatives, _ = wcmatch.glob.translate(as_typed(glob.removeprefix("./")), flags=_GLOB_FLAGS)
        self._wanted = regex.compile("|".join(alternatives))
        self._folder = folder
        self._deadline = deadline
        self._rules = None if with_ignored else IgnoreRules.at(folder, roots.top_of(folder))
        self.note = ""
        """Says so once something has been left out."""

    def __iter__(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        pending = [(entry.name, entry, self._rules) for entry in reversed(_entries(self._folder))]
        while pending:
            name, entry, rules = pending.pop()
            is_wanted = self._wanted.match(as_typed(name), timeout=self._deadline.seconds_left())
            is_folder = entry.is_dir(follow_symlinks=False)
            descends = is_folder and entry.name not in _SKIPPED_FOLDERS
            if (is_wanted or descends) and rules and rules.ignores(entry.path, is_folder=is_folder):
                self.note = self.note if entry.name in _SKIPPED_FOLDERS else _IGNORED
                continue
            if is_wanted:
                yield name, entry
            if descends:
                with suppress(PermissionError, FileNotFoundError):
                    inner = rules and rules.within(Path(entry.path))
                    pending += [
                        (f"{name}/{child.name}", child, inner) for child in reversed(_entries(entry.path))
                    ]


def _matching_lines(
    stream: TextIO, pattern: regex.Pattern[str], deadline: _Deadline
) -> Iterator[tuple[int, str]]:
    """Search a block of lines at a time, which is many times faster than a line at a time."""
    number, reported = 1, 0
    while block := stream.read(CHUNK_CHARS) + stream.readline(CHUNK_CHARS):
        position, end = 0, len(block) - block.endswith("\n")
        while position <= end and (
            found := pattern.search(block, position, end, timeout=deadline.seconds_left())
        ):
            number += block.count("\n", position, found.start())
            line_start = block.rfind("\n", 0, found.start()) + 1
            position = block.find("\n", found.start()) + 1 or len(block) + 1
            line_end = position - 1
            if found.end() > line_end:  # \s and [^x] match a newline too, and a match must lie in one line.
                found = pattern.search(block, line_start, line_end, timeout=deadline.seconds_left())
            if found and number > reported:
                reported = number
                yield number, _excerpt(block[line_start:line_end], found.start() - line_start)
            number += position <= len(block)
        number += block.count("\n", position)


def _excerpt(line: str, column: int) -> str:
    if len(line) <= _EXCERPT_CHARS:
        return line
    start = max(0, column - _EXCERPT_CHARS // 3)
    end = start + _EXCERPT_CHARS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
