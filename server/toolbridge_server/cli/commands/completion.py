"""`toolbridge completion`."""

from typing import Literal

from toolbridge_server.cli.main import command_line


def command(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> int:
    """
    Parameters
    ----------
    shell
        The shell that is to load it.
    """
    print(command_line().generate_completion(shell=shell))
    return 0
