"""`toolbridge remove`."""

from pathlib import Path

from toolbridge.config.variables import keyring_names_in
from toolbridge_server.cli.ides.user_config import UserConfig
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import print_lines


def command(name: str, /, *, config: ConfigOption = None) -> int:
    """
    Parameters
    ----------
    name
        The server, as `toolbridge servers` lists it.
    """
    return run_command(_remove(name, config))


async def _remove(name: str, path: Path | None) -> int:
    config = UserConfig(path, working_folder=True)
    entry = config.remove_server(name)
    config.save(keep_mode=True)
    print_lines(f"Removed {name} from {config.path}.")
    for secret in sorted(keyring_names_in(entry) - keyring_names_in(config.file.data)):
        print_lines(f"Its secret is still in the keyring. To delete it: toolbridge secret delete {secret}")
    return 0
