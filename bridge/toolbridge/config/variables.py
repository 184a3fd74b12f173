"""Fills in `${VAR}`, `${VAR:-default}`, `${VAR?}`, secrets such as `${file:PATH}`, and `${workspaceFolder}`."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolbridge.config import keychain
from toolbridge.config.model import USER_ID
from toolbridge.config.secret_sources import SecretSources
from toolbridge.config.workspace import WORKSPACE, is_no_folder
from toolbridge.core.errors import ConfigError

PLACEHOLDER = re.compile(r"\$(?P<escape>\$?)\{(?P<expression>(?:[^{}]|\{[^{}]*\})*)\}")
PASSED_ON = "TOOLBRIDGE_ENV_"
"""Before a variable's name, in the entry of an IDE whose placeholder would otherwise hide the variable itself."""
_VARIABLE = re.compile(
    r"(?P<env>env:)?(?P<name>[A-Za-z_][\w()]*)(?::-(?P<default>.*)|(?P<optional>\?))?", re.DOTALL
)
# With a hyphen after the colon, it is a variable of that name with a default.
_PRIVILEGED = re.compile(r"(?P<kind>keyring|cmd):(?!-)(?P<what>.*)", re.DOTALL)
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
    secrets: SecretSources = field(default_factory=SecretSources)
    is_ides: bool = False
    """Whether the file is an IDE's, which other programs write to."""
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


def keyring_names_in(value: Any) -> set[str]:
    secrets = (re.fullmatch(f"keyring: *({keychain.NAME}) *", each) for each in expressions_in(value))
    return {secret[1] for secret in secrets if secret}


def as_plain_text(text: str) -> str:
    """`text` written so that nothing in it is filled in."""
    return PLACEHOLDER.sub(lambda found: "$" + found[0], text)


def without_secret_access(text: str) -> str:
    """`text` with each `${keyring:…}` and `${cmd:…}` written as plain text, also within another placeholder."""

    def escape(found: re.Match[str]) -> str:
        if found["escape"]:
            return found[0]
        if _PRIVILEGED.fullmatch(found["expression"]):
            return "$" + found[0]
        return f"${{{without_secret_access(found['expression'])}}}"

    return PLACEHOLDER.sub(escape, text)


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
        path = os.path.expanduser(_fill(expression[5:], scope))  # noqa: PTH111
        return scope.secrets.from_file(scope.folder / path)
    if secret := _PRIVILEGED.fullmatch(expression):
        return _read_secret(secret["kind"], secret["what"].strip(), scope)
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


def _read_secret(kind: str, what: str, scope: Scope) -> str:
    if scope.is_ides or not scope.secrets.is_users_own:
        raise ConfigError(
            f"${{{kind}:…}} works only in your config folder, or in a toolbridge.json or .toml that --config names"
        )
    return (
        scope.secrets.from_command(what, scope.folder) if kind == "cmd" else scope.secrets.from_keyring(what)
    )


def _value_of(name: str) -> str | None:
    value = os.environ.get(name, os.environ.get(PASSED_ON + name))
    # Asked to pass on a variable that it does not have, Cline passes on the placeholder.
    return None if value in (f"${{env:{name}}}", f"${{{name}}}") else value
