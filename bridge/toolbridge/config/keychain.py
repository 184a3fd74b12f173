"""The system's keyring, where `${keyring:NAME}` is kept. The package is imported only when a secret is wanted."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from toolbridge.config.documents import user_state_folder
from toolbridge.core.errors import ConfigError

_SERVICE = "toolbridge"
NAME = r"\w[\w.@/-]*"


class NoKeyring(ConfigError):
    """This machine has no keyring, or its keyring cannot be opened."""


def placeholder(name: str) -> str:
    return f"${{keyring:{name}}}"


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise ConfigError(f"{name!r} cannot name a secret; use letters, digits and . @ / - _")


def names_for(server: str, label: str) -> Iterator[str]:
    """Names for one of a server's secrets, to be tried until one is free."""
    name = "-".join(re.findall(r"\w+", f"{server} {label}", re.ASCII)) or "secret"
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def require() -> None:
    """Raises `NoKeyring`, before a user has typed a secret for nothing."""
    look_up(_SERVICE)


def is_available() -> bool:
    try:
        require()
    except NoKeyring:
        return False
    return True


def look_up(name: str) -> str | None:
    check_name(name)
    with _opened():
        import keyring

        return keyring.get_password(_SERVICE, name)


def store(name: str, value: str) -> None:
    check_name(name)
    with _opened():
        import keyring

        keyring.set_password(_SERVICE, name, value)
    if look_up(name) != value:
        raise NoKeyring(
            "the keyring did not keep the secret; check the backend that `keyring diagnose` names"
        )
    _mark_change()


def delete(name: str) -> None:
    if look_up(name) is None:
        raise ConfigError(f"the keyring has no secret {name}")
    with _opened():
        import keyring

        keyring.delete_password(_SERVICE, name)
    _mark_change()


def change_marker() -> Path:
    """A keyring cannot be watched, so running bridges watch this file, which changes with each secret stored."""
    return user_state_folder() / "keyring-changed"


def _mark_change() -> None:
    change_marker().parent.mkdir(parents=True, exist_ok=True)
    change_marker().write_text(str(time.time_ns()))


@contextmanager
def _opened() -> Iterator[None]:
    from keyring.errors import NoKeyringError

    # Some IDEs start the bridge without this variable, and Linux's keyrings are reached by it.
    if sys.platform == "linux" and (bus := Path(f"/run/user/{os.getuid()}/bus")).exists():
        os.environ.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
    try:
        yield
    except NoKeyringError:
        raise NoKeyring(
            "there is no keyring here; start one, such as GNOME Keyring, "
            "or give the secret as ${VAR}, ${file:PATH} or ${cmd:COMMAND}"
        ) from None
    except Exception as error:
        # Each backend has errors of its own.
        raise NoKeyring(f"the keyring cannot be used: {error or type(error).__name__}") from None
