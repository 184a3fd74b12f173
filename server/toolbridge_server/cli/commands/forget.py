"""`toolbridge forget`."""

from pathlib import Path

from toolbridge.config import Config, load_config
from toolbridge.config.documents import parse_document, read_text
from toolbridge.config.loading import MASTER_KEY
from toolbridge.core.json import object_at
from toolbridge.history import open_history
from toolbridge.memory.former_owners import unmarked_keys
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.stored import the_store
from toolbridge_server.cli.terminal import print_lines


def command(*, user: str, config: ConfigOption = None) -> int:
    """
    Parameters
    ----------
    user
        The user's name, exactly as `toolbridge usage` shows it. It is forgotten under every key.
    """
    return run_command(_forget(user, config))


async def _forget(user: str, config_path: Path | None) -> int:
    config = load_config(config_path, tools_only=True)
    async with the_store(config) as store:
        others = await store.forget(user)
        await store.delete(unmarked := await unmarked_keys(store, user, _key_names(config)))
        others += len(unmarked)
        entries = await open_history(store).forget(user)
    if entries or others:
        print_lines(
            f"Forgot {user}. Requests and calls deleted: {entries:,}. Other stored items: {others:,}."
        )
    else:
        print_lines(f"Nothing is stored of {user}.")
    return 0


def _key_names(config: Config) -> list[str]:
    """From the file itself, since loading the keys would need their secrets."""
    document = parse_document(read_text(config.path), config.path) if config.path else {}
    return [MASTER_KEY, *object_at(document, "keys")]
