"""Confines paths to the served folders. Every path that a caller sends comes through here."""

import os
import unicodedata
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from toolbridge_tools import SetupError, ToolError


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
        return base / rest if rest.isascii() else reduce(_child, Path(rest).parts, base)

    def _confined(self, path: str, real: Path) -> Path:
        if not any(real.is_relative_to(folder) for folder in self._folders):
            raise ToolError(f"{path} is outside the served folders. {self.describe()}")
        return real


def _child(folder: Path, name: str) -> Path:
    """A name that came from a Mac keeps é as two characters, which looks the same and is never typed."""
    spellings = (folder / name, folder / unicodedata.normalize("NFD", name))
    return next(filter(os.path.lexists, spellings), folder / name)


def _real(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    # At a symlink loop realpath gives up and returns the rest unresolved, links that lead outside included.
    if any(part.is_symlink() for part in (real, *real.parents)):
        raise ToolError("The path goes through a loop of symbolic links.")
    return real
