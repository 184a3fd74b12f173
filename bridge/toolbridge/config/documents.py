"""Config files as plain data: finding and parsing them, and looking values up in them.

A file may be another program's, so the look-ups take a missing value, or one of another type, for an empty one.
"""

import re
import tomllib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import pyjson5

from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, mended

CONFIG_NAMES = ("toolbridge.json", "toolbridge.toml")

_ESCAPE = re.compile(r"""\\(?:["'\\/bfnrt\r\n]|u[0-9a-fA-F]{4}|(?P<unknown>.))""")
# `C:\temp\new` is valid JSON, with a tab and a line end in it.
_BROKEN_PATH = re.compile(
    r"(?:[\w-]+=|\$\{file:)?(?:[A-Za-z]:|\.\.?|~|%\w+%|\$\{(?:workspaceFolder|userHome)\}|\\[\w.-]+)"
    r"(?:\\[^\b\f\n\r\t]*)?[\b\f\n\r\t]\w"
)
# Elsewhere a client's file also holds prose, such as a prompt that starts with "Q:" and a line end.
_PATH_KEYS = set("command args cwd env environment env_file envFile headers api_key openapi store".split())
_BACKSLASHES = r'write each backslash twice, as in "C:\\Users", or use "/"'


def user_config_folder() -> Path:
    return platformdirs.user_config_path("toolbridge", appauthor=False)


def user_state_folder() -> Path:
    return platformdirs.user_state_path("toolbridge", appauthor=False)


def is_in_config_folder(path: Path) -> bool:
    return path.parent.resolve() == user_config_folder().resolve()


def find_config(*, working_folder: bool = True) -> Path | None:
    folders = [Path.cwd(), user_config_folder()] if working_folder else [user_config_folder()]
    return next(filter(Path.is_file, (folder / name for folder in folders for name in CONFIG_NAMES)), None)


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    try:
        return path.read_bytes().decode(encoding)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: is not UTF-8 text at line {line}; save it as UTF-8") from None


class FileVersion(NamedTuple):
    """What differs once a file has been saved."""

    inode: int
    changed_ns: int
    touched_ns: int
    """Moves also when a copy keeps its source's time, or when a file is made readable."""
    size: int


def version_of(path: Path) -> FileVersion | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return FileVersion(status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def parse_document(text: str, path: Path) -> Json:
    """TOML, or JSON with comments and trailing commas. Refuses a path that has lost its backslashes."""
    if not is_toml(path):
        _refuse_unknown_escapes(text, path)
    document = decode_document(text, path)
    if keys := next(_broken_paths(document, ()), None):
        raise ConfigError(f"{path}: {'.'.join(keys)}: is a path with a tab or the like in it; {_BACKSLASHES}")
    return document


def decode_document(text: str, path: Path) -> Json:
    """`parse_document` for a text that is only to be edited, whose values need not be right."""
    try:
        document = tomllib.loads(text) if is_toml(path) else {} if is_blank(text) else _decode_json(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None
    except pyjson5.Json5DecoderException as error:
        raise ConfigError(f"{path}: is not valid JSON: {_locate(str(error.message), text)}") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}: must hold an object, such as {{"mcpServers": {{}}}}')
    return document


def _decode_json(text: str) -> Any:
    return pyjson5.decode(mended(text.encode()).decode())


def _refuse_unknown_escapes(text: str, path: Path) -> None:
    """JSON5 would drop the backslash without a word."""

    def has_unknown(part: str) -> bool:
        return any(escape["unknown"] for escape in _ESCAPE.finditer(part))

    for token in tokens(text) if has_unknown(text) else ():
        if has_unknown(token[0]):
            line = text.count("\n", 0, token.start()) + 1
            raise ConfigError(f"{path}: is not valid JSON: a single backslash at line {line}; {_BACKSLASHES}")


def _broken_paths(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _broken_paths(item, (*keys, str(key)))
    elif isinstance(value, str) and not _PATH_KEYS.isdisjoint(keys) and _BROKEN_PATH.match(value):
        yield keys


def _locate(message: str, text: str) -> str:
    """Turn pyjson5's offset into a line and column, and its code points into characters."""

    def place(found: re.Match[str]) -> str:
        before = text[: max(int(found[1]) - 1, 0)]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return f"at line {line}, column {column}"

    message = re.sub(r"\bb'(.*?)'", r"\1", message)
    message = re.sub(r"U\+([0-9a-fA-F]{4,6})", lambda found: repr(chr(int(found[1], 16))), message)
    return re.sub(r"near (\d+)", place, message)


def list_at(value: Any, *keys: str) -> list[Any]:
    found = dig(value, *keys)
    return found if isinstance(found, list) else [found] if isinstance(found, str) else []


def texts_at(value: Any, *keys: str) -> list[str]:
    return [item for item in list_at(value, *keys) if isinstance(item, str)]


# The rest reads the text of JSON with comments, for positions and repeated keys, which its parser does not report.
# Positions are right only in a text that parses without error.
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_TOKEN = re.compile(rf"""(?P<comment>{_COMMENT})|{_STRING}|[][{{}}:,]|[^][{{}}:,\s/"']+""", re.DOTALL)
_UP_TO_BRACKET = re.compile(rf"""(?:[^][{{}}/"']++|{_STRING}|{_COMMENT})*+(.)""", re.DOTALL)


def is_blank(text: str) -> bool:
    """Whether it has nothing but comments."""
    return bool(re.fullmatch(rf"(?:\s|{_COMMENT})*+", text, re.DOTALL))


def tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token["comment"])


def end_of(text: str, token: re.Match[str]) -> int:
    """Where the value that starts with `token` ends."""
    if token[0] not in "{[":
        return token.end()
    depth = 0
    for found in _UP_TO_BRACKET.finditer(text, token.start()):
        depth += 1 if found[1] in "{[" else -1
        if depth == 0:
            return found.end()
    raise ValueError("a bracket is never closed")


def name_of(token: str) -> str:
    """A member's name, whether it is in quotes or bare."""
    (name,) = _decode_json(f"{{{token}:0}}")
    return str(name)


def repeated_keys(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """The place and line of each member whose name its object has had before. The parser keeps only the last."""
    path: list[str] = []
    seen: list[set[str]] = []
    for token, following in pairwise(tokens(text)):
        if token[0] in ("{", "["):
            path.append("")
            seen.append(set())
        elif token[0] in ("}", "]"):
            del path[-1], seen[-1]
        elif following[0] == ":":
            path[-1] = name_of(token[0])
            if path[-1] in seen[-1]:
                yield tuple(filter(None, path)), text.count("\n", 0, token.start()) + 1
            seen[-1].add(path[-1])
