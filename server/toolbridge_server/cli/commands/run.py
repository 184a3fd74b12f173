"""`toolbridge run`."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config import load_config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import to_text
from toolbridge.core.tools import RUN_SCRIPT
from toolbridge.engine import Engine
from toolbridge.execution.approvals import HELD, ONCE, REFUSED, Verdict, awaiting_admin, spell_call
from toolbridge.execution.planning import ValidatedCall
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import confirmed, printable

# No model reads the output, so it is not cut.
_WHOLE = 2**40


def command(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    config: ConfigOption = None,
    yes: bool = False,
) -> int:
    """
    Parameters
    ----------
    file
        A Python file in which each tool is a function, or - to read one from standard input.
    yes
        Approve all of its calls that need approval.
    """
    return run_command(_run_script(file, config, yes=yes))


async def _run_script(file: str, config_path: Path | None, *, yes: bool) -> int:
    call = Call("run", RUN_SCRIPT, to_text({"code": _code_in(file)}))
    config = load_config(config_path)
    loop = config.loop.model_copy(update={"max_result_tokens": _WHOLE})
    async with Engine.running(config.model_copy(update={"loop": loop})) as engine:
        await engine.wait_for_servers()
        execution = await engine.call_tool(
            Caller(), call, None, door="cli", script_approver=partial(_approve, yes=yes)
        )
    if execution.held:
        way_on = "Run the same script with --yes to approve that and go on from there."
        lines = [
            "Held for your approval:",
            _spelled(execution.held),
            *filter(None, [awaiting_admin(execution.held)]),
            way_on,
            *execution.scripts_so_far.values(),
        ]
        print(printable("\n".join(lines).rstrip()), file=sys.stderr)
        return 1
    result = execution.results[call.id]
    print(printable(result.text), file=sys.stderr if result.is_error else sys.stdout)
    return 1 if result.is_error else 0


def _code_in(file: str) -> str:
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
        return decode_source(data)
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}") from None
    except (SyntaxError, UnicodeError):
        raise ConfigError(f"{file} is not UTF-8 text") from None


def _spelled(calls: Sequence[ValidatedCall]) -> str:
    return "\n".join(f"  {spell_call(each.tool.name, each.arguments)}" for each in calls)


async def _approve(calls: Sequence[ValidatedCall], *, yes: bool) -> Verdict:
    if yes or not sys.stdin.isatty():
        return ONCE if yes else HELD
    question = "Run it?" if len(calls) == 1 else f"Run all {len(calls)}?"
    print(f"This needs your approval:\n{_spelled(calls)}", file=sys.stderr)
    return ONCE if confirmed(question, sys.stderr) else REFUSED
