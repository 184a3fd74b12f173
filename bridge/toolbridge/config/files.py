"""Finds config files and parses them."""

import re
import tomllib
from pathlib import Path

import platformdirs
import pyjson5

from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json

CONFIG_NAMES = ("toolbridge.json", "toolbridge.toml")


def user_config_folder() -> Path:
    return platformdirs.user_config_path("toolbridge", appauthor=False)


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


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def parse_document(text: str, path: Path) -> Json:
    """TOML, or JSON with comments and trailing commas."""
    try:
        document = tomllib.loads(text) if is_toml(path) else pyjson5.decode(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None
    except pyjson5.Json5DecoderException as error:
        raise ConfigError(f"{path}: is not valid JSON: {_locate(str(error.message), text)}") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}: must hold an object, such as {{"mcpServers": {{}}}}')
    return document


def _locate(message: str, text: str) -> str:
    """Turn pyjson5's offset into a line and column, and its code points into characters."""

    def place(found: re.Match[str]) -> str:
        before = text[: max(int(found[1]) - 1, 0)]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return f"at line {line}, column {column}"

    message = re.sub(r"\bb'(.*?)'", r"\1", message)
    message = re.sub(r"U\+([0-9a-fA-F]{4,6})", lambda found: repr(chr(int(found[1], 16))), message)
    return re.sub(r"near (\d+)", place, message)
