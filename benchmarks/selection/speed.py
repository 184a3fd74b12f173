"""Prints the CPU time and memory of a running sidecar, for the largest set's 2,967 tools and for ten times that.

    python benchmarks/selection/speed.py DATA [COPIES ...]

A turn is one request to /v1/tools/select that opens a conversation, so its time includes HTTP and the tiers.
Each size starts once with an empty vector cache and once with a full one. Linux only.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from data_sets import print_heading, print_row, read_listings, read_set
from harness import Backends, Running, sidecar
from huggingface_hub.constants import HF_HOME

# The largest set's own requests are short, so the two sets with the longest are asked too.
ASKED = ("mcp-large", "livemcp", "bfcl-multiturn")


def multiplied(listings: dict[str, list[dict]], copies: int) -> dict[str, list[dict]]:
    """No copy has the text of another, so the vector cache cannot make light of them."""

    def copy(tool: dict, number: int) -> dict:
        return tool | {
            "name": f"{tool['name']}_{number}",
            "description": f"{number} {tool.get('description')}",
        }

    return {
        server: [*tools, *(copy(tool, number) for number in range(1, copies) for tool in tools)]
        for server, tools in listings.items()
    }


def cpu_s(process: psutil.Process) -> float:
    """psutil counts in ticks of 10 ms, which is too coarse, so this reads the process's own CPU clock."""
    return time.clock_gettime(~process.pid << 3 | 2)


async def turn_ms(running: Running, request: str) -> float:
    began = cpu_s(running.process)
    body = {"messages": [{"role": "user", "content": request}]}
    async with running.client.post("/v1/tools/select", json=body) as reply:
        await reply.read()
    return 1000 * (cpu_s(running.process) - began)


async def measure(listings: dict[str, list[dict]], requests: list[str]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        # The models stay where they are when the cache folder moves.
        folders = {"XDG_CACHE_HOME": cache, "HF_HOME": HF_HOME}
        async with sidecar(Backends(listings), **folders) as running:
            cold_s = cpu_s(running.process)
            times = [await turn_ms(running, request) for request in requests]
            english_mb = running.process.memory_info().rss / 2**20
        async with sidecar(Backends(listings), **folders) as running:
            warm_s = cpu_s(running.process)
            await turn_ms(running, "Какая завтра погода в Берлине?")
            both_mb = running.process.memory_info().rss / 2**20
    figures = (statistics.fmean(times), statistics.quantiles(times, n=20)[-1], cold_s, warm_s)
    tools = sum(map(len, listings.values()))
    print_row(f"{tools:,}", *(f"{figure:.1f}" for figure in figures), round(english_mb), round(both_mb))


async def main(data: Path, copies: list[int]) -> None:
    texts = (case[-1].text for name in ASKED for case in read_set(data / name)[1])
    requests = [text for text in texts if text.isascii()]
    listings = read_listings(data / "mcp-large" / "tools.json")
    print_heading(
        "tools",
        "ms a turn",
        "95th percentile",
        "first start, s",
        "later start, s",
        "resident MB",
        "with both models",
    )
    for count in copies:
        await measure(multiplied(listings, count), requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("copies", type=int, nargs="*", default=[1, 10])
    asyncio.run(main(**vars(parser.parse_args())))
