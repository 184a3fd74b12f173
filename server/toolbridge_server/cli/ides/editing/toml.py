"""Edits TOML in place. The text must already have been parsed without error.

tomlkit counts the comment above a table as part of the table before it, and deletes the two together.
So whole tables are cut out and appended as text, and tomlkit does the rest.
"""

import re
import tomllib
from collections.abc import Iterator
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import tomlkit

from toolbridge.config.client_formats import Keys
from toolbridge_server.cli.ides.editing.members import Members, Source, line_end, plain, splice

EMPTY = ""

_TOKEN = re.compile(
    r'''(?P<comment>\#[^\n]*)|"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'''
    r"""|'''.*?'{3,5}|'[^']*'|[][{}=\n]|[^][{}=\s#"']+""",
    re.DOTALL,
)


class _Statement(NamedTuple):
    """A table's header or an assignment, with the whole of its lines."""

    start: int
    end: int
    table: Keys
    keys: Keys


def update(text: str, keys: Keys, members: Members) -> str:
    """Set and remove members of the table at `keys`."""
    has_tables_only = all(
        len(each.table) > len(keys) or each.keys == each.table or not _overlap(each.keys, keys)
        for each in _statements(text)
    )
    if has_tables_only and all(value is None or isinstance(plain(value), dict) for value in members.values()):
        return _update_tables(text, keys, members)
    document = tomlkit.parse(_update_tables(text, keys, dict.fromkeys(members)))
    table = _table_at(document, keys)
    for name, value in members.items():
        if value is None:
            table.pop(name, None)
        else:
            table[name] = plain(value)
    return _with_line_ends(tomlkit.dumps(document), text)


def extend(text: str, keys: Keys, items: list[str]) -> str:
    document = tomlkit.parse(text)
    _table_at(document, keys).extend(items)
    return _with_line_ends(tomlkit.dumps(document), text)


def sources(text: str, keys: Keys) -> dict[str, str]:
    """The text of each member of `keys` that is written as tables of its own."""
    found: dict[str, str] = {}
    for name, start, end in _tables_within(text, keys):
        found[name] = found.get(name, "") + text[start:end].rstrip() + line_end(text)
    return found


def _update_tables(text: str, keys: Keys, members: Members) -> str:
    ending = line_end(text)
    cuts = [
        (start, end + len(ending) * text.startswith(ending, end), "")
        for name, start, end in _tables_within(text, keys)
        if name in members
    ]
    tables = [_write_table((*keys, name), value) for name, value in members.items() if value is not None]
    rest = splice(text, cuts)
    if not tables:
        return rest
    added = _with_line_ends("\n".join(tables), text)
    return rest.rstrip() + ending * 2 + added if rest.strip() else added


def _write_table(keys: Keys, value: Any) -> str:
    if isinstance(value, Source):
        return value.text
    return tomlkit.dumps(reduce(lambda inner, key: {key: inner}, reversed(keys), value))


def _tables_within(text: str, keys: Keys) -> Iterator[tuple[str, int, int]]:
    def member(statement: _Statement) -> Keys:
        return statement.table[len(keys) :][:1] if statement.table[: len(keys)] == keys else ()

    for name, run in groupby(_statements(text), member):
        if name:
            statements = list(run)
            yield name[0], statements[0].start, statements[-1].end


def _statements(text: str) -> Iterator[_Statement]:
    table: Keys = ()
    line_start, depth, is_blank, equals = 0, 0, True, None
    for token in _TOKEN.finditer(text + "\n"):
        if token[0] == "\n" and depth == 0:
            if not is_blank:
                if equals is None:
                    table = _keys_of(text[line_start : token.end()])
                own = () if equals is None else _keys_of(text[line_start:equals] + "=0")
                yield _Statement(line_start, token.end(), table, table + own)
            line_start, is_blank, equals = token.end(), True, None
        elif not token["comment"]:
            is_blank = False
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if token[0] == "=" and equals is None:
                equals = token.start()


def _keys_of(statement: str) -> Keys:
    keys, value = [], tomllib.loads(statement)
    while isinstance(value, dict) and value:
        ((key, value),) = value.items()
        keys.append(key)
    return tuple(keys)


def _overlap(one: Keys, other: Keys) -> bool:
    return one[: len(other)] == other[: len(one)]


def _table_at(document: Any, keys: Keys) -> Any:
    return reduce(lambda table, key: table.setdefault(key, {}), keys, document)


def _with_line_ends(new: str, like: str) -> str:
    return re.sub(r"\r?\n", line_end(like), new)
