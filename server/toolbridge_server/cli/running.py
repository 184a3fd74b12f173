"""Runs a command's coroutine, and turns what the user can fix into one line and an exit code."""

import asyncio
import gc
import io
import logging
import os
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from toolbridge.core.errors import BridgeError, ConfigError
from toolbridge.store import StoreError
from toolbridge.telemetry.tracing import export_spans
from toolbridge_server.cli.terminal import printable, start_logging

_OBJECTS_BETWEEN_COLLECTIONS = 20_000

ConfigOption = Annotated[
    Path | None,
    Parameter(help="The config file. Default: toolbridge.json or .toml here, then in your config folder."),
]


def run_command(
    command: Coroutine[Any, Any, int], log_level: int = logging.WARNING, *, polls_terminal: bool = False
) -> int:
    _fill_closed_streams()
    # What the imports made lives for good, so the garbage collector need not look at it again.
    gc.freeze()
    # A long history is thousands of objects that die with their request. By default they would be searched every 700.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    start_logging(log_level)
    export_spans()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows is not UTF-8, and a model may write any character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # uvloop leaves what it polls non-blocking. On a terminal, any program's write may then fail, ours included.
        if sys.platform == "win32" or polls_terminal:
            return asyncio.run(command)
        import uvloop

        return uvloop.run(command)
    except (ConfigError, BridgeError) as error:
        print(f"toolbridge: {printable(str(error))}", file=sys.stderr)
        return 2
    except StoreError as error:
        print(f"toolbridge: the store cannot be used: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would fail again when it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _fill_closed_streams() -> None:
    """A later file would take a closed stream's number, and uvloop aborts when it closes one of those."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
