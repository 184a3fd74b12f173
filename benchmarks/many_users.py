"""Many users on ten remote servers that each have a connection for each caller.

scripts/bench many_users [USERS] [--forwarded]

The servers list 30 tools each, and only to a user. Two tenths of the users, in turn, call tools of three servers,
which gives them many different catalogues.
Before and after that, every user has tools selected for a request, which calls none.
"""

import asyncio
import gc
import random
import sys
import tempfile
import time
from unittest.mock import patch

import psutil

from support.model import call
from support.team_server import TeamServer, tool
from toolbridge.config import Config, ServerEntry
from toolbridge.config.model import SelectionSettings
from toolbridge.core.caller import Caller, Credentials, Identity
from toolbridge.engine import Engine
from toolbridge.selection.ranking import ranker

SERVERS = [f"s{number}" for number in range(10)]
TOOLS = [tool(f"get_{number}", f"Read record {number} of a customer. " * 8) for number in range(30)]
IDLE_S = 2


async def measure(users: int, is_forwarded: bool, server: TeamServer, folder: str, indexes) -> None:
    own = {"per_user": True, "oauth": False, "headers": {"X-User": "${user.id}"}}
    settings = {"forward_headers": ["x-user"]} if is_forwarded else own
    entry = ServerEntry(url=server.url, type="http", revision="old", idle_timeout_s=IDLE_S, **settings)
    selection = SelectionSettings(model=False, multilingual_model=False)
    config = Config(servers=dict.fromkeys(SERVERS, entry), store=f"{folder}/store.db", selection=selection)
    callers = [
        Caller(Identity(user=f"u{n}"), Credentials(forwarded={"x-user": f"t-{n}"})) for n in range(users)
    ]
    choose = random.Random(0)

    async def select(caller: Caller) -> None:
        assert (await engine.select_tools(caller, [{"role": "user", "content": "Read record 7."}], 5)).tools

    async def use(caller: Caller) -> None:
        calls = [call(f"{name}__get_7") for name in choose.sample(SERVERS, 3)]
        assert not any(
            each.is_error for each in (await engine.call_tools(caller, calls, None)).results.values()
        )

    async def phase(label: str, request, senders: list[Caller]) -> None:
        server.handshakes.clear()
        built, began = indexes.call_count, time.process_time()
        for caller in senders:
            await request(caller)
        cpu_ms = 1000 * (time.process_time() - began) / len(senders)
        await asyncio.sleep(IDLE_S + 1)
        gc.collect()
        print(
            f"{label:22} {len(senders):5} requests, {sum(map(bool, server.handshakes)):4} handshakes, "
            f"{indexes.call_count - built:2} indexes built, {cpu_ms:5.1f} ms of CPU each; once idle, "
            f"{len(asyncio.all_tasks()):3} tasks and {psutil.Process().memory_info().rss / 2**20:.0f} MB"
        )

    async with Engine.running(config) as engine:
        await engine.wait_ready()
        await phase("one user", select, callers[:1])
        await phase("no tool called", select, callers)
        await phase("three tools called", use, callers[::10])
        await phase("by other users", use, callers[1::10])
        await phase("no tool called, again", select, callers)


if __name__ == "__main__":
    count = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 2000)
    with (
        TeamServer(lambda user: TOOLS if user and user != "nobody" else None) as remote,
        tempfile.TemporaryDirectory() as scratch,
        patch.object(ranker, "_new_index", wraps=ranker._new_index) as counted,
    ):
        asyncio.run(measure(count, "--forwarded" in sys.argv, remote, scratch, counted))
