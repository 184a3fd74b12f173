"""Edits JSON with comments in place. The text must already have been parsed without error."""

import json
import re
from dataclasses import dataclass
from typing import Any

from toolbridge.config.client_formats import Keys
from toolbridge.config.documents import end_of, name_of, tokens
from toolbridge_server.cli.ides.editing.members import Members, Source, line_end, splice

EMPTY = "{}\n"

_REST_OF_LINE = re.compile(r"[ \t]*\r?\n")


@dataclass
class _Child:
    """A member of an object, or an item of an array."""

    start: int
    value_start: int
    end: int = 0
    name: str | None = None
    comma: int | None = None


def update(text: str, keys: Keys, members: Members) -> str:
    """Set and remove members of the object at `keys`, which must exist."""
    opening = _find(text, keys)
    text = _remove(text, opening, {name for name, value in members.items() if value is None})
    children, _ = _children(text, opening)
    indent, unit = _indent_within(text, opening, children)
    new_line = line_end(text) + indent
    written = {name: _write(value, unit, new_line) for name, value in members.items() if value is not None}
    text = splice(text, [(c.value_start, c.end, written[c.name]) for c in children if c.name in written])
    present = {child.name for child in children}
    added = [f"{_write(name)}: {value}" for name, value in written.items() if name not in present]
    return _append(text, opening, added)


def extend(text: str, keys: Keys, items: list[str]) -> str:
    return _append(text, _find(text, keys), [_write(item) for item in items])


def sources(text: str, keys: Keys) -> dict[str, str]:
    """The text of each value in the object at `keys`."""
    children, _ = _children(text, _find(text, keys))
    return {child.name or "": text[child.value_start : child.end] for child in children}


def _find(text: str, keys: Keys) -> int:
    opening = next(tokens(text, 0)).start()
    for key in keys:
        # Of two members with one name, parsers take the last.
        opening = {child.name: child.value_start for child in _children(text, opening)[0]}[key]
    return opening


def _children(text: str, opening: int) -> tuple[list[_Child], int]:
    """What the bracket at `opening` holds, and where it closes."""
    children: list[_Child] = []
    position, has_colon = opening + 1, False
    while (token := next(tokens(text, position)))[0] not in ("}", "]"):
        position = end_of(text, token)
        if token[0] == ",":
            children[-1].comma = token.start()
        elif token[0] == ":":
            children[-1].name = name_of(text[children[-1].start : children[-1].end])
        elif has_colon:
            children[-1].value_start, children[-1].end = token.start(), position
        else:
            children.append(_Child(token.start(), token.start(), position))
        has_colon = token[0] == ":"
    return children, token.start()


def _remove(text: str, opening: int, names: set[str]) -> str:
    children, _ = _children(text, opening)
    kept = [child for child in children if child.name not in names]
    cuts = []
    for child in children:
        if child.name in names:
            start, end = child.start, child.end + (child.comma == child.end)
            line_start, rest = _line_start(text, start), _REST_OF_LINE.match(text, end)
            if rest and line_start is not None:
                start, end = line_start, rest.end()
            cuts.append((start, end))
            if child.comma is not None:
                cuts.append((child.comma, child.comma + 1))
    # Several clients read strict JSON, so no comma may be left trailing where there was none.
    if kept and children[-1].comma is None and (comma := kept[-1].comma) is not None:
        cuts.append((comma, comma + 1))
    return splice(text, [(start, end, "") for start, end in cuts])


def _append(text: str, opening: int, added: list[str]) -> str:
    if not added:
        return text
    children, closing = _children(text, opening)
    indent, _ = _indent_within(text, opening, children)
    content_end = len(text[:closing].rstrip())
    last = children[-1] if children else None
    new_line = line_end(text) + indent
    new = new_line + f",{new_line}".join(added)
    new += "," if last and last.comma is not None else ""
    new += "" if "\n" in text[content_end:closing] else line_end(text) + _indent_at(text, opening)
    text = text[:content_end] + new + text[content_end:]
    return text[: last.end] + "," + text[last.end :] if last and last.comma is None else text


def _line_start(text: str, position: int) -> int | None:
    """Where the line begins, if only blanks come before `position` on it."""
    while position and text[position - 1] in " \t":
        position -= 1
    return position if text[position - 1 : position] == "\n" else None


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indent_within(text: str, opening: int, children: list[_Child]) -> tuple[str, str]:
    """The indent of a bracket's children, and the file's unit of indentation."""
    unit = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
    if children and _line_start(text, children[0].start) is not None:
        return _indent_at(text, children[0].start), unit
    return _indent_at(text, opening) + unit, unit


def _write(value: Any, unit: str = "", new_line: str = "") -> str:
    if isinstance(value, Source):
        return value.text
    return json.dumps(value, indent=unit, ensure_ascii=False).replace("\n", new_line)
