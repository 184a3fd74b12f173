"""Fills in `${VAR}`, `${VAR:-default}` and `${file:PATH}`."""

import os
import re
from pathlib import Path
from typing import Any

from toolbridge.config.files import read_text
from toolbridge.errors import ConfigError

_PLACEHOLDER = re.compile(r"\$(\$?)\{([^{}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)


def expand(value: Any, key: str, folder: Path) -> Any:
    """`value` with every string in it filled in. `key` is its place in the config, for errors."""
    if isinstance(value, dict):
        return {name: expand(item, f"{key}.{name}", folder) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [expand(item, f"{key}.{index}", folder) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    try:
        return _PLACEHOLDER.sub(lambda found: found[0][1:] if found[1] else _look_up(found[2], folder), value)
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None


def _look_up(expression: str, folder: Path) -> str:
    if expression.startswith("file:"):
        return read_text(folder / Path(expression.removeprefix("file:")).expanduser()).strip()
    variable = _VARIABLE.fullmatch(expression)
    if variable is None:
        raise ConfigError(
            f"${{{expression}}} cannot be filled in; write ${{VAR}}, ${{VAR:-default}} or ${{file:PATH}}, "
            "or $${ for a plain ${"
        )
    name, default = variable.groups()
    value = os.environ.get(name)
    if default is not None:
        return value or default
    if value is None:
        raise ConfigError(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
    return value
