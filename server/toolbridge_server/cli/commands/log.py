"""`toolbridge log`."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config import load_config
from toolbridge.core.json import Json
from toolbridge.history import Filter, History, open_history
from toolbridge.telemetry.logs import as_pairs
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.stored import SinceOption, UntilOption, period, the_store
from toolbridge_server.cli.terminal import print_lines

_POLL_S = 0.5
# A call is filed under the time when it began, and a script may run for ten minutes.
_LONGEST_CALL_S = 660
# After this long, a write with no outcome is printed as it stands: its process may have died.
_OUTCOME_WAIT_S = 120
_IN_JSON = (
    *("user", "key", "tool", "outcome", "error", "approved_by", "refused_by", "arguments", "result", "ms"),
    *("server", "door", "client", "model", "conversation", "request_id", "call_id"),
)
_IN_TEXT = ("user", "key", "approved_by", "refused_by", "ms", "error")


def command(
    *,
    since: SinceOption = "7d",
    until: UntilOption = None,
    user: str | None = None,
    tool: str | None = None,
    writes: bool = False,
    follow: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    config: ConfigOption = None,
) -> int:
    """
    Parameters
    ----------
    user
        Only this user's calls.
    tool
        Only the tools that match this pattern, such as git__*.
    writes
        Only the calls that are not reads.
    follow
        Go on printing calls as they end.
    as_json
        One JSON object a line.
    """

    async def run() -> int:
        wanted = Filter(*period(since, until), user=user, tool=tool, calls_only=True, writes_only=writes)
        return await _print_calls(wanted, config, _json_line if as_json else _TextLines(), follow=follow)

    return run_command(run())


async def _print_calls(
    wanted: Filter, config_path: Path | None, line: Callable[[Json], str], *, follow: bool
) -> int:
    count = 0
    async with the_store(load_config(config_path, tools_only=True)) as store:
        history = open_history(store)
        async for calls in _followed(history, wanted) if follow else history.find(wanted):
            print_lines(*map(line, calls))
            sys.stdout.flush()
            count += len(calls)
    if not count and line is not _json_line:
        print("No calls match.", file=sys.stderr)
    return 0


async def _followed(history: History, wanted: Filter) -> AsyncIterator[list[Json]]:
    """Every match so far, and then each new one. A write that is under way waits for its outcome."""
    recent, given = wanted, set[str]()
    while True:
        began = time.time()
        seen = set[str]()
        async for serials in history.serials(recent):
            calls = await history.get([serial for serial in serials if serial not in given])
            running = {c["serial"] for c in calls if "ms" not in c and c["at"] > began - _OUTCOME_WAIT_S}
            seen.update(set(serials) - running)
            yield [call for call in calls if call["serial"] not in running and wanted.admits(call)]
        recent, given = replace(wanted, since=max(wanted.since, began - _LONGEST_CALL_S)), seen
        await asyncio.sleep(_POLL_S)


def _json_line(call: Json) -> str:
    when = datetime.fromtimestamp(call["at"], UTC).isoformat(timespec="milliseconds")
    links = {"id": call["serial"], "parent": call.get("parent"), "is_write": "is_write" in call}
    return json.dumps({"time": when} | {name: call.get(name) for name in _IN_JSON} | links)


class _TextLines:
    """Gives the line of each call in turn. A script's calls are indented while they follow it."""

    def __init__(self) -> None:
        self._outermost: str | None = None
        """The serial of the latest call that was not indented."""

    def __call__(self, call: Json) -> str:
        is_inner = "parent" in call and call["parent"] == self._outermost
        if not is_inner:
            self._outermost = call["serial"]
        when = datetime.fromtimestamp(call["at"], UTC).astimezone().strftime("%a %Y-%m-%d %H:%M:%S")
        pairs = as_pairs({name: call[name] for name in ("tool", "outcome", *_IN_TEXT) if name in call})
        return f"{when} {'  ' * is_inner}{pairs} {call.get('arguments', '')}".rstrip()
