"""Which files git would ignore. They are mostly build output, which drowns a search, and secrets."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec


class IgnoreRules:
    """The rules in force in one folder, the innermost file's first."""

    def __init__(self, rules: tuple[tuple[str, GitIgnoreSpec], ...] = ()) -> None:
        self._rules = rules

    @classmethod
    def at(cls, start: Path, top: Path) -> Self:
        """From `start` up to its repository, or else to `top`. A folder that is asked for by name is not ignored."""
        chain = [start, *start.parents]
        top = next((folder for folder in chain if (folder / ".git").exists()), top)
        rules = cls()
        for folder in reversed(chain[: chain.index(top) + 1]):
            rules = (cls() if rules.ignores(str(folder), is_folder=True) else rules).within(folder)
        return rules

    def within(self, folder: Path) -> Self:
        """The rules for the entries of `folder`, which is itself under these."""
        lines: list[str] = []
        for name in (".git/info/exclude", ".gitignore"):
            if (file := folder / name).is_file():
                with suppress(OSError):
                    lines += file.read_text("utf-8-sig", "replace").splitlines()
        if not lines:
            return self
        spec = GitIgnoreSpec.from_lines(filter(_is_valid, lines))
        return type(self)(((str(folder), spec), *self._rules))

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        for folder, spec in self._rules:
            verdict = spec.check_file(path.removeprefix(folder) + ("/" if is_folder else "")).include
            if verdict is not None:
                return verdict
        return False


def _is_valid(line: str) -> bool:
    """git passes over a pattern that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
