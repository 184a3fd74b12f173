"""Many conversations over two replicas on Redis, while clients hang up, configs are reloaded and processes are killed.

    scripts/bench soak [CONVERSATIONS] [AT_ONCE]

Every conversation writes once, and every fourth also has a delete approved on both replicas at once. Each request
goes to a random replica, and is sent again with the same Idempotency-Key if that one is gone or the client has hung up.
Exits with 1 if anything went wrong.
"""

import asyncio
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import anyio
import psutil

from support.model import Model, call, calls
from support.programs import redis_server
from support.rig import Rig
from support.sidecar import Sidecar

HANG_S = 60
SERVER_KILL_EVERY_S = 4
REPLICA_KILL_EVERY_S = 15
RELOAD_EVERY_S = 5
HANG_UP_SHARE = 0.1
TOKEN = re.compile(r"token-\d+")
# The model refuses a request with a call that has no answer, so that shows as a failed request.
FAULTS = (
    "crossed result",
    "write run twice",
    "lost memory",
    "call not held",
    "failed request",
    "hang",
    "traceback",
)


def reply(body):
    """Does as the user says, and otherwise tells all the results that it can see."""
    last = body["messages"][-1]
    verb, _, token = last["content"].partition(" ") if last["role"] == "user" else ("", "", "")
    if verb == "write":
        return calls(call("rig__put", {"key": token, "value": "v"}), call("rig__echo", {"body": token}))
    if verb == "delete":
        return calls(call("rig__delete", {"key": token}))
    return json.dumps([message["content"] for message in body["messages"] if message["role"] == "tool"])


class Soak:
    def __init__(self, folder, store):
        self.folder, self.model, self.rig = folder, Model(), Rig(folder)
        self.model.script(then=reply)
        upstreams = {"main": {"base_url": self.model.url, "api_key": "key"}}
        self.config = {"mcpServers": {"rig": self.rig.entry}, "upstreams": upstreams, "store": store}
        self.replicas = [self.start_replica() for _ in range(2)]
        self.counts = Counter(dict.fromkeys(FAULTS, 0))
        self.random = random.Random(1)
        self.usual_s = 0.1
        self.is_over = False

    def start_replica(self):
        return Sidecar(tempfile.mkdtemp(dir=self.folder), self.config)

    async def run(self, total, at_once):
        numbers = iter(range(total))
        timeout, connector = aiohttp.ClientTimeout(total=HANG_S), aiohttp.TCPConnector(limit=0)

        async def client():
            for number in numbers:
                try:
                    await self.converse(number)
                except TimeoutError:
                    self.counts["hang"] += 1
                except aiohttp.ClientResponseError:
                    self.counts["failed request"] += 1
                if (number + 1) % max(total // 10, 1) == 0:
                    self.sample(number + 1)

        async with aiohttp.ClientSession(timeout=timeout, connector=connector) as self.session:
            killers = [
                asyncio.create_task(killer)
                for killer in (self.kill_servers(), self.kill_replicas(), self.reload())
            ]
            await asyncio.gather(*(client() for _ in range(at_once)))
            self.is_over = True
            await asyncio.gather(*killers)

    async def converse(self, number):
        token, messages = f"token-{number}", []

        async def say(text, replicas=(None,)):
            messages.append({"role": "user", "content": text})
            answers = await asyncio.gather(
                *(self.ask(messages, f"{token} {len(messages)} {r}", r) for r in replicas)
            )
            self.counts["crossed result"] += any(set(TOKEN.findall(answer)) - {token} for answer in answers)
            messages.append({"role": "assistant", "content": answers[0]})
            return answers[0]

        first = await say(f"write {token}")
        self.counts["told of a crash"] += "Error" in first
        self.counts["lost memory"] += await say("recall") != first
        if number % 4 == 0:
            asking = await say(f"delete {token}")
            if approval := re.search(r"approve \w+", asking):
                await say(approval[0], replicas=(0, 1))
            else:
                self.counts["call not held"] += 1
                print(asking)

    async def ask(self, messages, idempotency_key, replica):
        body, is_repeat = {"model": "m", "messages": messages}, False
        replica = self.random.randrange(2) if replica is None else replica
        while True:
            url = f"{self.replicas[replica].url}/v1/chat/completions"
            patience = (
                self.random.uniform(0, 1.5) * self.usual_s if self.random.random() < HANG_UP_SHARE else None
            )
            began = time.monotonic()
            with (
                anyio.move_on_after(patience) as waiting,
                suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError),
            ):
                async with self.session.post(
                    url, json=body, headers={"Idempotency-Key": idempotency_key}
                ) as got:
                    # A copy that the client left may still be at work.
                    if got.status != 409 or not is_repeat:
                        got.raise_for_status()
                        self.usual_s = time.monotonic() - began
                        return (await got.json())["choices"][0]["message"]["content"]
            self.counts["hang-ups" if waiting.cancelled_caught else "requests sent again"] += 1
            replica, is_repeat = 0, True

    async def reload(self):
        """A changed entry restarts its server, under the calls in flight."""
        while await self.pause(RELOAD_EVERY_S):
            self.counts["reloads"] += 1
            self.config["mcpServers"] = {
                "rig": self.rig.entry | {"env": {"RELOADS": str(self.counts["reloads"])}}
            }
            for replica in self.replicas:
                replica.configure(self.config)

    async def pause(self, mean_s):
        await asyncio.sleep(self.random.uniform(0.5, 1.5) * mean_s)
        return not self.is_over

    async def kill_servers(self):
        while await self.pause(SERVER_KILL_EVERY_S):
            with suppress(psutil.Error):
                for child in psutil.Process(self.random.choice(self.replicas).process.pid).children():
                    if self.rig.entry["args"][1] in child.cmdline():
                        child.kill()
                        self.counts["servers killed"] += 1

    async def kill_replicas(self):
        while await self.pause(REPLICA_KILL_EVERY_S):
            self.replicas[1].process.kill()
            self.retire(self.replicas[1])
            self.counts["replicas killed"] += 1
            self.replicas[1] = await asyncio.to_thread(self.start_replica)

    def retire(self, replica):
        replica.stop()
        self.counts["traceback"] += replica.log.count("Traceback")

    def sample(self, done):
        self.model.script(then=reply)  # forgets the requests that it has kept
        survivor = psutil.Process(self.replicas[0].process.pid)
        print(
            f"{done:>6} conversations: {survivor.memory_info().rss >> 20} MB, {survivor.num_fds()} descriptors",
            flush=True,
        )

    def finish(self):
        for replica in self.replicas:
            self.retire(replica)
        writes = Counter((name, each["key"]) for name in ("put", "delete") for each in self.rig.ran(name))
        self.counts["writes run"] = len(writes)
        self.counts["write run twice"] = sum(count > 1 for count in writes.values())


def main(total=20_000, at_once=200):
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, redis_server() as store:
        soak = Soak(Path(folder), store)
        try:
            asyncio.run(soak.run(total, at_once))
        finally:
            soak.finish()
    print(*(f"{name}: {count}" for name, count in soak.counts.items()), sep="\n")
    print(f"{time.monotonic() - began:.0f} s")
    return any(soak.counts[fault] for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
