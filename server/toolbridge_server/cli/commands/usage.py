"""`toolbridge usage`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config import load_config
from toolbridge.core.json import Json
from toolbridge.history import Dimension, open_history
from toolbridge.history.tallies import ranked
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.stored import SinceOption, UntilOption, period, the_store
from toolbridge_server.cli.terminal import print_lines

_OF_TOOLS = ("calls", "failed_calls")
_OF_OTHERS = ("requests", *_OF_TOOLS, "input_tokens", "cached_tokens", "output_tokens")


def command(
    *,
    since: SinceOption = "30d",
    until: UntilOption = None,
    by: Dimension = "user",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    config: ConfigOption = None,
) -> int:
    """
    Parameters
    ----------
    by
        What each row is of.
    as_json
        A JSON array, with an object for each row.
    """
    return run_command(_print_usage(since, until, by, config, as_json=as_json))


async def _print_usage(
    since: str, until: str | None, by: Dimension, config_path: Path | None, *, as_json: bool
) -> int:
    start, end = period(since, until)
    async with the_store(load_config(config_path, tools_only=True)) as store:
        usages = await open_history(store).usage(by, start, end)
    columns = _OF_TOOLS if by == "tool" else _OF_OTHERS
    rows: list[Json] = [
        {by: name or None} | {column: getattr(usage, column) for column in columns}
        for name, usage in ranked(usages)
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        # The name comes last, so that no name can push a figure out of its column.
        print_lines("".join(f"{column.replace('_', ' '):>15}" for column in columns) + f"  {by}")
        for row in rows:
            print_lines("".join(f"{row[column]:>15,}" for column in columns) + f"  {row[by] or '(none)'}")
    else:
        print("Nothing was used in this period.")
    return 0
