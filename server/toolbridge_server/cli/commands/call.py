"""`toolbridge call`."""

import logging
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config import load_config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call
from toolbridge.core.tools import Effect
from toolbridge.engine import Engine
from toolbridge.execution.approvals import HELD, ONCE, Verdict
from toolbridge.execution.planning import ValidatedCall
from toolbridge.telemetry import logs
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import printable


def command(
    name: str,
    arguments: Annotated[str, Parameter(allow_leading_hyphen=True)] = "{}",
    /,
    *,
    config: ConfigOption = None,
    yes: bool = False,
) -> int:
    """
    Parameters
    ----------
    name
        The tool's public name, such as calc__evaluate.
    arguments
        A JSON object, or - to read one from standard input.
    yes
        Approve the call, if it needs approval.
    """
    return run_command(_call_tool(name, arguments, config, yes=yes))


async def _call_tool(name: str, arguments: str, config_path: Path | None, *, yes: bool) -> int:
    config = load_config(config_path)
    # Only the server that the name belongs to is started, where the name shows which that is.
    owners = {server: entry for server, entry in config.servers.items() if name.startswith(f"{server}__")}
    async with Engine.running(config.model_copy(update={"servers": owners or config.servers})) as engine:
        await engine.wait_for_servers()
        if (tool := engine.catalogue(Caller()).get(name)) and tool.effect is not Effect.READ:
            # A command keeps quiet about its work, but no write goes without its line in the log.
            logs.log.setLevel(logging.INFO)
        call = Call("call", name, sys.stdin.read() if arguments == "-" else arguments)
        execution = await engine.call_tool(Caller(), call, partial(_approve, yes=yes), door="cli")
    if execution.held:
        print(f"Not run: {name} needs your approval. Add --yes to give it.", file=sys.stderr)
        return 1
    result = execution.results[call.id]
    print(printable(result.text), file=sys.stderr if result.is_error else sys.stdout)
    return 1 if result.is_error else 0


async def _approve(asked: ValidatedCall, *, yes: bool) -> Verdict:
    if not yes and sys.stdin.isatty():
        print(f"{asked.tool.name} needs your approval. Run it? [y/N] ", end="", file=sys.stderr, flush=True)
        yes = sys.stdin.readline().strip().lower() in ("y", "yes")
    return ONCE if yes else HELD
