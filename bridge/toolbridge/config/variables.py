"""Fills in `${VAR}`, `${VAR:-default}`, `${VAR?}`, `${file:PATH}` and the editors' `${workspaceFolder}`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbridge.config.documents import read_text
from toolbridge.config.model import USER_ID
from toolbridge.config.workspace import WORKSPACE, is_no_folder
from toolbridge.core.errors import ConfigError

PLACEHOLDER = re.compile(r"\$(?P<escape>\$?)\{(?P<expression>(?:[^{}]|\{[^{}]*\})*)\}")
PASSED_ON = "TOOLBRIDGE_ENV_"
"""Before a variable's name, in the entry of an IDE whose placeholder would otherwise hide the variable itself."""
_VARIABLE = re.compile(
    r"(?P<env>env:)?(?P<name>[A-Za-z_][\w()]*)(?::-(?P<default>.*)|(?P<optional>\?))?", re.DOTALL
)
_OF_WORKSPACE: dict[str, Callable[[Path], str]] = {
    "workspaceFolder": str,
    "workspaceRoot": str,
    "workspaceFolderBasename": lambda workspace: workspace.name,
    "CLAUDE_PROJECT_DIR": str,
}
_OF_SYSTEM: dict[str, Callable[[], object]] = {
    "userHome": Path.home,
    "pathSeparator": lambda: os.sep,
    "/": lambda: os.sep,
}


@dataclass(frozen=True)
class Scope:
    """The folders against which a config's paths and placeholders are filled in."""

    folder: Path
    """Where relative paths start."""
    workspace: Path
    has_user: bool = False
    """Whether `${user.id}` may stand here. It is left for each user's copy of the server to fill in."""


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
            if variable["env"] or variable["name"] not in _OF_WORKSPACE | _OF_SYSTEM:
                names.add(variable["name"])
            elif variable["name"] in _OF_WORKSPACE:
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
    return any(each and each["optional"] and not _value_of(each["name"]) for each in variables)


def _fill(text: str, scope: Scope) -> str:
    return PLACEHOLDER.sub(
        lambda found: found[0][1:] if found["escape"] else _look_up(found["expression"], scope), text
    )


def _look_up(expression: str, scope: Scope) -> str:
    if expression.startswith("file:"):
        return read_text(scope.folder / os.path.expanduser(_fill(expression[5:], scope))).strip()  # noqa: PTH111
    if f"${{{expression}}}" == USER_ID:
        if not scope.has_user:
            raise ConfigError(f'{USER_ID} works only in the entry of a server that has "per_user": true')
        return USER_ID
    word = expression.partition(":-")[0]
    if word in _OF_SYSTEM:
        return str(_OF_SYSTEM[word]())
    if word in _OF_WORKSPACE:
        if is_no_folder(scope.workspace):
            raise ConfigError(f"${{{word}}} needs an open folder; open one, or set {WORKSPACE}")
        return _OF_WORKSPACE[word](scope.workspace)
    variable = _VARIABLE.fullmatch(expression)
    if variable is None:
        raise ConfigError(
            f"${{{expression}}} cannot be filled in; write ${{VAR}}, ${{VAR:-default}} or ${{file:PATH}}, "
            "or $${ for a plain ${"
        )
    name = variable["name"]
    value = _value_of(name)
    if variable["default"] is not None or variable["optional"]:
        return value or _fill(variable["default"] or "", scope)
    if value is None:
        raise ConfigError(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
    return value


def _value_of(name: str) -> str | None:
    value = os.environ.get(name, os.environ.get(PASSED_ON + name))
    # Asked to pass on a variable that it does not have, Cline passes on the placeholder.
    return None if value in (f"${{env:{name}}}", f"${{{name}}}") else value
