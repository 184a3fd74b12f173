"""Measures a process from outside, and prints tables."""

import time

import psutil

# The kernel counts CPU time in hundredths of a second, so a sample must be long.
_SAMPLE_CPU_S = 0.6


def cpu_seconds(pid):
    """Of all the process's threads, without its children, which are the tool servers."""
    return sum(psutil.Process(pid).cpu_times()[:2])


def cpu_ms_each(pid, action):
    for _ in range(3):
        action()
    began, count = cpu_seconds(pid), 0
    while (spent := cpu_seconds(pid) - began) < _SAMPLE_CPU_S:
        action()
        count += 1
    return 1000 * spent / count


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def resident_mb(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


def print_row(*cells):
    texts = (
        f"{cell:.3g}"
        if isinstance(cell, float) and cell < 100
        else f"{cell:.0f}"
        if isinstance(cell, float)
        else str(cell)
        for cell in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
