"""What tools are called in a script."""

import keyword
import re
from collections.abc import Iterable


def function_name(tool: str) -> str:
    """The tool's name, with `_` for each character that Python refuses, and before a digit or a keyword."""
    name = re.sub(r"\W", "_", tool, flags=re.ASCII)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def functions(tools: Iterable[str]) -> dict[str, str]:
    """Each function's tool. Where two would share a name, a script must use `call_tool` for a changed one."""
    by_function: dict[str, list[str]] = {}
    for tool in sorted(set(tools)):
        by_function.setdefault(function_name(tool), []).append(tool)
    return {
        name: name if name in sharing else sharing[0]
        for name, sharing in by_function.items()
        if len(sharing) == 1 or name in sharing
    }
