"""Shell-style name patterns, such as `git__*`, as the config writes them."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache

Patterns = tuple[str, ...]


@lru_cache(maxsize=256)
def matcher(patterns: Patterns) -> Callable[[str], object]:
    """A test of whether a name matches any of `patterns`."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match


def is_pattern(name: str) -> bool:
    """Whether it can match anything but itself."""
    return bool(re.search(r"[*?\[]", name))
