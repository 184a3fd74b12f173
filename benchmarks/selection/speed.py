"""Prints the CPU time and memory of ranking, for the largest set's 2,967 tools and for ten copies of them.

    python benchmarks/selection/speed.py DATA

Each size runs in a process of its own with an empty vector cache, so indexing includes embedding. Linux only.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from data_sets import print_heading, print_row, read_listings, read_set

from toolbridge.catalogue import Catalogue
from toolbridge.evaluation.cases import need_of
from toolbridge.selection import Need, SelectionSettings, Selector

COPIES = (1, 10)


async def index(tools: Catalogue) -> tuple[Selector, float]:
    selector, began = Selector(SelectionSettings(multilingual_model=False)), time.process_time()
    selector.prepare(tools)
    await selector.wait_ready()
    return selector, time.process_time() - began


async def measure(data: Path, copies: int) -> None:
    # Requests of every length: the set's own are short.
    names = ("mcp-large", "livemcp", "bfcl-multiturn")
    needs = [Need(need_of(case).texts) for name in names for case in read_set(data / name)[1]]
    listings = read_listings(data / "mcp-large" / "tools.json")
    tools = Catalogue.build(
        {f"{name}{n or ''}": listed for n in range(copies) for name, listed in listings.items()}
    )
    selector, cold_s = await index(tools)
    times = []
    for need in needs:
        began = time.process_time()
        await selector.rank(tools, need, 20)
        times.append(1000 * (time.process_time() - began))
    memory = psutil.Process().memory_info().rss / 2**20
    _, warm_s = await index(tools)
    figures = (statistics.fmean(times), statistics.quantiles(times, n=20)[-1], cold_s, warm_s)
    print_row(f"{len(tools):,}", *(f"{figure:.1f}" for figure in figures), f"{memory:.0f}")


def main(data: str, copies: str = "") -> None:
    if copies:
        asyncio.run(measure(Path(data), int(copies)))
        return
    print_heading(
        "tools", "ms a turn", "95th percentile", "first indexing, s", "from the cache, s", "resident MB"
    )
    # The models stay where they are when the cache folder moves.
    hub = os.environ.get(
        "HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")
    )
    for count in COPIES:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"XDG_CACHE_HOME": cache, "HF_HOME": str(hub)}
            subprocess.run([sys.executable, __file__, data, str(count)], env=environment, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
