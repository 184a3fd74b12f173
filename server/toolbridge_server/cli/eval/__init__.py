"""`toolbridge eval`: measures selection on labelled `cases`, against the configured servers' tools.

`recall` measures what selection finds, and `simulation` what whole conversations are billed.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

from toolbridge.config import Config, load_config
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge.engine import Engine
from toolbridge.profiles.providers import Profile, profile_for
from toolbridge.selection import Selector
from toolbridge.upstreams.capabilities import host_of
from toolbridge.upstreams.router import route
from toolbridge_server.cli.eval.cases import Case, CaseError, conversations, read_cases
from toolbridge_server.cli.eval.recall import DEPTH, hit_rate, rank_cases, recall
from toolbridge_server.cli.eval.simulation import SearchOnly, SendEverything, Strategy, Toolbridge, simulate
from toolbridge_server.cli.progress import ranking_spinner
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import printable
from toolbridge_server.cli.wording import counted

_MISSES_SHOWN = 10


def command(
    file: Path, /, *, config: ConfigOption = None, model: str | None = None, json: bool = False
) -> int:
    """
    Parameters
    ----------
    file
        One JSON object a line: {"request": "What changed?", "gold": ["git__git_status"]}.
        For a conversation, give "messages" in place of "request". No model is asked and no tool is run.
    model
        Bill at this model's cache prices, and offer tools as to it.
    json
        Print JSON.
    """
    return run_command(_report(file, config, model, as_json=json))


async def _report(file: Path, config_path: Path | None, model: str | None, *, as_json: bool) -> int:
    async with Engine.running(load_config(config_path)) as engine:
        await engine.wait_for_servers()
        tools = engine.toolbox(Caller()).tools
        try:
            cases = read_cases(file, tools)
        except CaseError as error:
            print(f"toolbridge: {printable(str(error))}", file=sys.stderr)
            return 2
        profile = _profile_of(model, engine.config)
        with ranking_spinner(engine.selector):
            await engine.wait_ready()
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            figures = await _measure(engine.selector, tools, cases, profile, progress)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        _print(figures)
    return 0


def _profile_of(model: str | None, config: Config) -> Profile:
    """From the config and the model's name alone, so that it needs no provider key."""
    if model and (name := route(model, config)):
        entry = config.upstreams[name]
        return profile_for(like=entry.like, host=host_of(entry.base_url), model=model).changed(entry.profile)
    return profile_for(model=model or "")


async def _measure(
    selector: Selector, tools: Catalogue, cases: Sequence[Case], profile: Profile, progress: Progress
) -> Json:
    def step(label: str, total: int) -> Callable[[], None]:
        return partial(progress.advance, progress.add_task(label, total=total))

    ranked = await rank_cases(selector, tools, cases, step("ranking", len(cases)))
    strategies: dict[str, type[Strategy]] = {
        "toolbridge": Toolbridge,
        "search only": SearchOnly,
        "send everything": SendEverything,
    }
    whole = conversations(cases)
    bills = {}
    for name, strategy in strategies.items():
        bill = await simulate(strategy, selector, tools, whole, profile, step(f"billing: {name}", len(whole)))
        bills[name] = {
            "tokens_per_turn": round(bill.per_turn),
            "turns_that_search": round(bill.search_share, 4),
        }
    return {
        "requests": len(cases),
        "tools": len(tools),
        "hit@1": round(hit_rate(ranked), 4),
        **{f"recall@{depth}": round(recall(ranked, depth), 4) for depth in (5, 10, DEPTH)},
        "cache": profile.cache_prices._asdict(),
        "bills": bills,
        "missed": dict(Counter(name for one in ranked for name in one.missed(DEPTH)).most_common()),
    }


def _print(figures: Json) -> None:
    console = Console(highlight=False, markup=False)
    console.print(f"{counted(figures['requests'], 'request')} against {counted(figures['tools'], 'tool')}")
    console.print(
        "  ".join(f"{name} {share:.1%}" for name, share in figures.items() if "@" in name), end="\n\n"
    )
    headings = (Column(name, justify="right") for name in ("billed tokens a turn", "turns that search"))
    table = Table("", *headings, box=None, pad_edge=False)
    for name, bill in figures["bills"].items():
        table.add_row(name, f"{bill['tokens_per_turn']:,}", f"{bill['turns_that_search']:.0%}")
    console.print(table)
    console.print(
        "A cached token costs {read:g} to read and {write:g} to write.".format(**figures["cache"]),
        style="dim",
    )
    if figures["missed"]:
        console.print(f"\nMost often outside the first {DEPTH}. Pin them, or improve their descriptions:")
        for name, count in list(figures["missed"].items())[:_MISSES_SHOWN]:
            console.print(f"{count:4}  {name}")
