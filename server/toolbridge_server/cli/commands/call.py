"""`toolbridge call`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config import load_config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call
from toolbridge.engine import Engine
from toolbridge.execution.planning import ValidatedCall, plan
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
    whole_results = config.loop.model_copy(update={"max_result_tokens": sys.maxsize})
    config = config.model_copy(update={"servers": owners or config.servers, "loop": whole_results})
    async with Engine.running(config) as engine:
        await engine.pool.wait_settled()
        toolbox = engine.toolbox(Caller())
        step = plan(Call("", name, sys.stdin.read() if arguments == "-" else arguments), toolbox.tools)
        if (
            isinstance(step, ValidatedCall)
            and toolbox.needs_approval(step)
            and not yes
            and not _confirmed(step)
        ):
            print(f"Not run: {name} needs your approval. Add --yes to give it.", file=sys.stderr)
            return 1
        result = await toolbox.perform(step)
    print(printable(result.text), file=sys.stderr if result.is_error else sys.stdout)
    return 1 if result.is_error else 0


def _confirmed(run: ValidatedCall) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"{run.tool.name} needs your approval. Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
