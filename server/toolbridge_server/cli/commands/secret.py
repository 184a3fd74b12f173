"""`toolbridge secret`."""

import sys

from cyclopts import App

from toolbridge.config import keychain
from toolbridge.core.errors import ConfigError
from toolbridge_server.cli.running import run_command
from toolbridge_server.cli.terminal import answer_to, print_lines

command = App(name="secret", help="Keep a secret in the system's keyring.")


@command.command(name="set")
def set_secret(name: str, /) -> int:
    """Store a secret, which a config then names as ${keyring:NAME}. It is asked for, or read from standard input.

    Parameters
    ----------
    name
        What to call it.
    """
    return run_command(_set(name))


@command.command(name="delete")
def delete_secret(name: str, /) -> int:
    """Take a secret out of the keyring.

    Parameters
    ----------
    name
        What it is called.
    """
    return run_command(_delete(name))


async def _set(name: str) -> int:
    keychain.check_name(name)
    keychain.require()
    value = answer_to(f"Value of {name}: ", is_secret=True) if sys.stdin.isatty() else sys.stdin.read()
    if not (value := value.removeprefix("\ufeff").strip()):
        raise ConfigError("no value was given, so nothing was stored")
    keychain.store(name, value)
    print_lines(f"Stored. In your config, write {keychain.placeholder(name)}")
    return 0


async def _delete(name: str) -> int:
    keychain.delete(name)
    print_lines(f"Deleted {name}.")
    return 0
