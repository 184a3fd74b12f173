"""`toolbridge stdio`."""

import asyncio
import logging
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter

from toolbridge.config import load_config
from toolbridge.servers.cycles import refuse_own_config
from toolbridge_server.cli.rules import log_unmatched_rules
from toolbridge_server.cli.running import run_command
from toolbridge_server.mcp.stdio import serve_stdio


def command(
    *,
    config: Annotated[
        Path | None,
        Parameter(help="The config file. Default: toolbridge.json or .toml in your config folder."),
    ] = None,
    verbose: bool = False,
) -> int:
    """
    Parameters
    ----------
    verbose
        Log more, on standard error.
    """
    return run_command(_serve(config), logging.DEBUG if verbose else logging.INFO)


async def _serve(config_path: Path | None) -> int:
    # An IDE starts this inside whatever repository was cloned, and a config there could run any command.
    config = load_config(config_path, working_folder=False, tools_only=True)
    refuse_own_config(config.path)
    with anyio.CancelScope() as serving:
        with suppress(NotImplementedError):
            for stop in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
        await serve_stdio(config, log_unmatched_rules)
    return 0
