"""Fills in `${VAR}`, `${VAR:-default}`, `${VAR?}`, `${file:PATH}` and the editors' `${workspaceFolder}`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbridge.config.files import read_text
from toolbridge.errors import ConfigError

WORKSPACE = "TOOLBRIDGE_WORKSPACE"

PLACEHOLDER = re.compile(r"\$(?P<escape>\$?)\{(?P<expression>(?:[^{}]|\{[^{}]*\})*)\}")
_VARIABLE = re.compile(
    r"(?P<env>env:)?(?P<name>[A-Za-z_][\w()]*)(?::-(?P<default>.*)|(?P<optional>\?))?", re.DOTALL
)
_PREDEFINED: dict[str, Callable[[Path], object]] = {
    "workspaceFolder": lambda workspace: workspace,
    "workspaceRoot": lambda workspace: workspace,
    "workspaceFolderBasename": lambda workspace: workspace.name,
    "CLAUDE_PROJECT_DIR": lambda workspace: workspace,
    "userHome": lambda _: Path.home(),
    "pathSeparator": lambda _: os.sep,
    "/": lambda _: os.sep,
}


@dataclass(frozen=True)
class Scope:
    folder: Path
    """Where relative paths start."""
    workspace: Path


def current_workspace() -> Path:
    named = os.environ.get(WORKSPACE, "")
    # An editor with no folder open passes its own placeholder on as it stands.
    return Path(named).absolute() if named and "${" not in named else Path.cwd()


def expand(value: Any, key: str, scope: Scope) -> Any:
    """`value` with every string in it filled in. `key` is its place in the config, for errors."""
    if isinstance(value, dict):
        kept = {name: item for name, item in value.items() if not _is_left_out(item)}
        return {name: expand(item, f"{key}.{name}", scope) for name, item in kept.items()}
    if isinstance(value, list | tuple):
        return [expand(item, f"{key}.{index}", scope) for index, item in enumerate(value)]
    try:
        return _fill(value, scope) if isinstance(value, str) else value
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None


def variables_in(value: Any) -> set[str]:
    """The environment variables that `value` reads. `${workspaceFolder}` reads `WORKSPACE`."""
    names = set()
    for expression in expressions_in(value):
        if variable := _VARIABLE.fullmatch(expression):
            names |= variables_in(variable["default"])
            if variable["env"] or variable["name"] not in _PREDEFINED:
                names.add(variable["name"])
            elif variable["name"] not in ("userHome", "pathSeparator"):
                names.add(WORKSPACE)
    return names


def expressions_in(value: Any) -> Iterator[str]:
    """What stands between the braces of each placeholder."""
    if isinstance(value, str):
        yield from (found["expression"] for found in PLACEHOLDER.finditer(value) if not found["escape"])
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from expressions_in(item)


def _is_left_out(value: Any) -> bool:
    variables = map(_VARIABLE.fullmatch, expressions_in(value)) if isinstance(value, str) else ()
    return any(each and each["optional"] and not os.environ.get(each["name"]) for each in variables)


def _fill(text: str, scope: Scope) -> str:
    return PLACEHOLDER.sub(
        lambda found: found[0][1:] if found["escape"] else _look_up(found["expression"], scope), text
    )


def _look_up(expression: str, scope: Scope) -> str:
    if expression.startswith("file:"):
        return read_text(scope.folder / os.path.expanduser(_fill(expression[5:], scope))).strip()  # noqa: PTH111
    if predefined := _PREDEFINED.get(expression.partition(":-")[0]):
        return str(predefined(scope.workspace))
    variable = _VARIABLE.fullmatch(expression)
    if variable is None:
        raise ConfigError(
            f"${{{expression}}} cannot be filled in; write ${{VAR}}, ${{VAR:-default}} or ${{file:PATH}}, "
            "or $${ for a plain ${"
        )
    name = variable["name"]
    value = os.environ.get(name)
    if variable["default"] is not None or variable["optional"]:
        return value or _fill(variable["default"] or "", scope)
    if value is None:
        raise ConfigError(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
    return value
