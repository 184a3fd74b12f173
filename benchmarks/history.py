"""Times queries over a history of a million calls, on SQLite and on Redis.

    scripts/bench history [CALLS]

The calls are spread over 30 days, 500 users and 200 tools, and each request has four. A fifth of them are writes.
"""

import asyncio
import random
import sys
import tempfile
import time

from support.programs import redis_server
from toolbridge.config import Config
from toolbridge.history import Filter, open_history
from toolbridge.history.interface import Addition
from toolbridge.store import open_store
from toolbridge.telemetry.spans import serial_at

DAY = 86400


def request_with_calls(pick, at):
    def entry(kind, **fields):
        return whose | fields | {"kind": kind, "serial": f"{serial_at(at)}{pick.getrandbits(32):08x}"}

    whose = {
        "at": at,
        "ms": 12.5,
        "outcome": "ok",
        "request_id": f"req_{pick.getrandbits(64):016x}",
        "door": "chat",
    }
    whose |= {
        "client": "open-webui",
        "key": "chat-ui",
        "user": f"user{pick.randrange(500)}",
        "model": "gpt-5.5",
    }
    request = entry(
        "request", tokens=[4000, 3000, 0, 200], rounds=[{"at": at, "ms": 900, "outcome": "ok"}] * 2
    )
    calls = []
    for tool in pick.sample(range(200), 4):
        write = {"is_write": True, "arguments": f'{{"id":{pick.randrange(10**6)},"text":"Order is late."}}'}
        name = f"server{tool % 20}__tool{tool}"
        calls.append(entry("call", request=request["serial"], tool=name, **write if tool < 40 else {}))
    request["calls"] = [call["serial"] for call in calls]
    return [*map(Addition, calls), Addition(request, calls)]


async def measure(name, place, calls):
    store, pick, now = open_store(Config(store=place)), random.Random(1), time.time()
    history, requests = open_history(store), calls // 4
    for first in range(0, requests, 1000):
        times = (now - 29.9 * DAY * (1 - number / requests) for number in range(first, first + 1000))
        await history.add([each for at in times for each in request_with_calls(pick, at)])

    async def count(wanted):
        return sum([len(page) async for page in history.find(wanted)])

    async def rows(by):
        return len(await history.usage(by, now - 30 * DAY))

    queries = {
        "one user's calls": lambda: count(Filter(user="user7", calls_only=True)),
        "one tool's calls": lambda: count(Filter(tool="*__tool7", calls_only=True)),
        "one user's writes on one day": lambda: count(
            Filter(now - 7 * DAY, now - 6 * DAY, "user7", writes_only=True)
        ),
        "a word that is nowhere": lambda: count(Filter(words="unheard")),
        "usage by user": lambda: rows("user"),
        "usage by tool": lambda: rows("tool"),
    }
    for about, query in queries.items():
        began, began_cpu = time.perf_counter(), time.process_time()
        found = await query()
        took, cpu = time.perf_counter() - began, time.process_time() - began_cpu
        print(
            f"{name:7}{about:30}{1000 * took:6.0f} ms, {1000 * cpu:4.0f} ms of own CPU {found:8,} rows",
            flush=True,
        )
    await store.close()


def main():
    calls = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure("SQLite", f"{folder}/store.db", calls))
    with redis_server() as url:
        asyncio.run(measure("Redis", url, calls))


if __name__ == "__main__":
    main()
