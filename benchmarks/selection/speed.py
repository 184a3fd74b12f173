"""Prints the CPU time and memory of a running sidecar, for the largest set's 2,967 tools and for ten times that.

    python benchmarks/selection/speed.py DATA [COPIES ...]

Each request goes to /v1/tools/select twice. The second finds its ranking remembered, so the difference is ranking.
Linux only.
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

# The largest set's own requests are short, so the set with the longest is asked too.
ASKED = ("mcp-large", "bfcl-multiturn")


def multiplied(listings: dict[str, list[dict]], copies: int) -> dict[str, list[dict]]:
    """Copies differ only in punctuation. They are ranked like any tools, but share their cached vectors."""
    return {
        server: [tool | {"name": tool["name"] + "_" * number} for number in range(copies) for tool in tools]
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


def resident_mb(running: Running) -> int:
    return running.process.memory_info().rss >> 20


async def measure(listings: dict[str, list[dict]], requests: dict[str, list[str]]) -> dict[str, float]:
    figures = {}
    async with sidecar(Backends(listings), {"model": False}) as running:
        await turn_ms(running, "Read a file")
        figures["resident MB, no model"] = resident_mb(running)
    # This start fills the vector cache.
    async with sidecar(Backends(listings)):
        pass
    async with sidecar(Backends(listings)) as running:
        figures["start with cached vectors, CPU s"] = cpu_s(running.process)
        for name, texts in requests.items():
            ranking = [await turn_ms(running, text) - await turn_ms(running, text) for text in texts]
            figures[f"ranking a {name} request, mean CPU ms"] = statistics.fmean(ranking)
            figures[f"ranking a {name} request, 95th percentile"] = statistics.quantiles(ranking, n=20)[-1]
        figures["resident MB, English model"] = resident_mb(running)
        # The first answer may come before the second model has loaded, and until then the bridge is busy.
        await turn_ms(running, "Какая завтра погода в Берлине?")
        while await asyncio.to_thread(running.process.cpu_percent, 3) > 5:
            pass
        figures["resident MB, both models"] = resident_mb(running)
    return figures


async def main(data: Path, copies: list[int]) -> None:
    requests = {
        name: [case[-1].text for case in read_set(data / name)[1] if case[-1].text.isascii()]
        for name in ASKED
    }
    listings = read_listings(data / "mcp-large" / "tools.json")
    columns = [await measure(multiplied(listings, count), requests) for count in copies]
    size = sum(map(len, listings.values()))
    print_heading(f"{len(listings)} servers", *(f"{size * count:,} tools" for count in copies))
    for label in columns[0]:
        print_row(label, *(round(column[label], 1) for column in columns))
    with tempfile.TemporaryDirectory() as cache:
        # The models stay where they are when the cache folder moves.
        async with sidecar(Backends(listings), XDG_CACHE_HOME=cache, HF_HOME=HF_HOME) as running:
            print(f"\nThe very first start, with {size:,} tools to read: {cpu_s(running.process):.0f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("copies", type=int, nargs="*", default=[1, 10])
    asyncio.run(main(**vars(parser.parse_args())))
