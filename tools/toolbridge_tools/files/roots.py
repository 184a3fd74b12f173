"""Confines paths to the served folders. Every path that a caller sends comes through here."""

import os
import unicodedata
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from toolbridge_tools import SetupError, ToolError

_LOOK_ALIKES = str.maketrans(
    dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")
    | dict.fromkeys([0x200B, 0x200E, 0x200F, 0x202A, 0x202C, 0xFEFF], "")
    | dict.fromkeys([0x2018, 0x2019], "'")
    | dict.fromkeys([0x2010, 0x2011], "-")
)


class Roots:
    """The folders that are served. It resolves paths, and refuses those that lead outside."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [Path(os.path.realpath(folder.expanduser())) for folder in folders]
        for given, folder in zip(folders, self._folders, strict=True):
            if not folder.is_dir():
                raise SetupError(f"{given} is not a folder.")

    def describe(self) -> str:
        first, *others = map(str, self._folders)
        return f"Paths start from {first}." + (f" Also served: {', '.join(others)}." if others else "")

    def resolve(self, path: str) -> Path:
        """Where `path` leads once `..` and every symlink are followed."""
        return self._confined(path, _real(self._absolute(path)))

    def resolve_parent(self, path: str) -> Path:
        """The same, except that a symlink at the end stands for itself."""
        absolute = self._absolute(path)
        if absolute.name == "..":
            return self.resolve(path)
        return self._confined(path, _real(absolute.parent) / absolute.name)

    def entry(self, path: str) -> Path:
        """Something that may be moved or deleted."""
        entry = self.resolve_parent(path)
        if any(folder.is_relative_to(entry) for folder in self._folders):
            raise ToolError(f"{path} is a served folder, or holds one, so it cannot be moved or deleted.")
        return entry

    def top_of(self, folder: Path) -> Path:
        """The outermost served folder that holds `folder`."""
        return min(
            (each for each in self._folders if folder.is_relative_to(each)), key=lambda each: len(each.parts)
        )

    def prefix(self, folder: Path) -> str:
        """What goes before a name in `folder` to make a path that the caller can send back."""
        first = self._folders[0]
        if folder == first:
            return ""
        return f"{(folder.relative_to(first) if folder.is_relative_to(first) else folder).as_posix()}/"

    def _absolute(self, path: str) -> Path:
        if "\0" in path:
            raise ToolError("A path cannot contain a NUL character.")
        base, rest = (
            (Path.home(), path[2:]) if path == "~" or path.startswith("~/") else (self._folders[0], path)
        )
        return base / rest if os.path.lexists(base / rest) else reduce(_child, Path(rest).parts, base)

    def _confined(self, path: str, real: Path) -> Path:
        if not any(real.is_relative_to(folder) for folder in self._folders):
            raise ToolError(f"{path} is outside the served folders. {self.describe()}")
        return real


def as_typed(name: str) -> str:
    """A name as a person or a model would type it.

    A Mac keeps é as two characters, and puts a narrow no-break space in a screenshot's name. Word processors curl
    quotes. Each looks the same as what a keyboard gives.
    """
    return name if name.isascii() else unicodedata.normalize("NFC", name).translate(_LOOK_ALIKES)


def _child(folder: Path, name: str) -> Path:
    """The entry with this name, or else the only one whose name looks the same."""
    if os.path.lexists(folder / name):
        return folder / name
    try:
        alike = [entry for entry in folder.iterdir() if as_typed(entry.name) == as_typed(name)]
    except OSError:
        alike = []
    return alike[0] if len(alike) == 1 else folder / name


def _real(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    # At a symlink loop realpath gives up and returns the rest unresolved, links that lead outside included.
    if any(part.is_symlink() for part in (real, *real.parents)):
        raise ToolError("The path goes through a loop of symbolic links.")
    return real
