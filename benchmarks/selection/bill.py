"""Prints what whole conversations are billed through a running sidecar, beside two simulated rivals.

    python benchmarks/selection/bill.py DATA [--set bfcl-multiturn] [--max-likely N]

This process plays the client, the model and every MCP server. `toolbridge serve` runs between them with
default selection settings. "Long" joins five conversations into one.
"""

import argparse
import asyncio
from pathlib import Path

from data_sets import print_heading, print_row, read_listings, read_set
from harness import Backends, sidecar

from toolbridge.config.model import SelectionSettings
from toolbridge.profiles.providers import Profile
from toolbridge.selection import Selector
from toolbridge_server.cli.eval.cases import Case, conversations
from toolbridge_server.cli.eval.simulation import SYSTEM_MESSAGE, Bill, SearchOnly, SendEverything, simulate

JOINED = 5


async def through_sidecar(
    listings: dict[str, list[dict]], whole: list[Case], selection: dict
) -> tuple[Bill, int]:
    """The bill, and how many calls reached a server. The client sends only what it saw, and no conversation id."""
    backends = Backends(listings)
    async with sidecar(backends, selection) as (client, _):
        for conversation in whole:
            messages = [SYSTEM_MESSAGE]
            for turn in conversation:
                backends.model.begin_turn(turn.tools)
                messages.append({"role": "user", "content": turn.text})
                async with client.post(
                    "/v1/chat/completions", json={"model": "m", "messages": messages}
                ) as reply:
                    messages.append((await reply.json())["choices"][0]["message"])
    return backends.model.bill, backends.calls_run


async def main(folder: Path, selection: dict) -> None:
    tools, cases = read_set(folder)
    short = conversations(cases)
    long = [[turn for one in short[n : n + JOINED] for turn in one] for n in range(0, len(short), JOINED)]
    selector = Selector(SelectionSettings())
    selector.prepare(tools)
    await selector.wait_ready()
    columns = []
    for whole in (short, long):
        ours, calls_run = await through_sidecar(read_listings(folder / "tools.json"), whole, selection)
        everything = await simulate(SendEverything, selector, tools, whole, Profile())
        search = await simulate(SearchOnly, selector, tools, whole, Profile())
        columns.append(
            {
                "billed a turn: toolbridge": f"{ours.per_turn:,.0f}",
                "billed a turn: sending everything": f"{everything.per_turn:,.0f}",
                "billed a turn: search only, same ranker": f"{search.per_turn:,.0f}",
                "against sending everything (target: at most 0.25)": f"{ours.tokens / everything.tokens:.2f}",
                "against search only (target: at most 1.0)": f"{ours.tokens / search.tokens:.2f}",
                "turns that search: toolbridge (target: at most 12% and 5%)": f"{ours.search_share:.1%}",
                "turns that search: search only": f"{search.search_share:.1%}",
                "calls that reached a server": f"{calls_run} of {sum(len(t.tools) for one in whole for t in one)}",
            }
        )
    print_heading(f"{folder.name}, {ours.turns} turns", "short", "long")
    for label in columns[0]:
        print_row(label, *(column[label] for column in columns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", default="bfcl-multiturn")
    parser.add_argument("--max-likely", type=int)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.data / arguments.set, {"max_likely": arguments.max_likely}))
