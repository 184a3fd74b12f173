"""Every HTTP door, the library and the commands, each on an input and on one ten times as large.

    scripts/bench speed/wide [GROUP...]

The groups are history, results, tools, servers, commands, bundled and together. MCP has speed/mcp_endpoint.
Growth is the large figure over ten times the small one, so 1 is linear and less is better.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import aiohttp
from anyio.from_thread import start_blocking_portal
from meter import cpu_ms_each, print_heading, print_row, resident_mb, seconds
from openai import AsyncOpenAI
from upstream import running_upstream
from workload import history, question, tools

from support.model import Model, Raw, Says, call, calls, sse
from support.rig import Rig
from support.sidecar import COMMAND, Sidecar, toolbridge
from toolbridge import Bridge
from tools.processes import stdio_server

APIS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}


def request_body(api, messages, **fields):
    shaped = {"input": messages} if api == "responses" else {"messages": messages, "max_tokens": 100}
    return {"model": "chat"} | shaped | fields


def heading(what, sizes):
    print_heading(what, *(f"{size:,}" for size in sizes), "growth")


def row(case, small, large):
    print_row(case, small, large, large / small / 10)


class Wide:
    def __init__(self, folder, upstream_url):
        self.folder, self.upstream_url = folder, upstream_url

    def config(self, tool_count=10, server_count=1):
        servers = {
            name: Rig(self.folder, name, tools=tools(tool_count)).entry
            for name in ["rig", *(f"rig{number}" for number in range(1, server_count))]
        }
        # A request's model names the kind of upstream that it goes to.
        upstreams = {
            api: {"base_url": self.upstream_url, "api": api, "api_key": "key", "models": [api]}
            for api in APIS
        }
        return {"mcpServers": servers, "upstreams": upstreams, "store": str(self.folder / "store.db")}

    @contextmanager
    def doors(self, config):
        with ExitStack() as stack:
            sidecar = stack.enter_context(Sidecar(tempfile.mkdtemp(dir=self.folder), config))
            portal = stack.enter_context(start_blocking_portal())
            bridge = stack.enter_context(portal.wrap_async_context_manager(Bridge.open(config)))
            portal.call(bridge.wait_ready)
            client = AsyncOpenAI(base_url=self.upstream_url, api_key="key")
            stack.callback(portal.call, client.close)
            yield Doors(sidecar, portal, bridge, client)

    def history(self):
        sizes = (200, 2000)
        heading("CPU ms, by messages of history", sizes)
        with self.doors(self.config()) as doors:
            for door in APIS:
                for api in APIS:
                    row(f"{door} over {api}", *(doors.chat(door, history(size), model=api) for size in sizes))
            row("/v1/tools/select", *(doors.select(history(size)) for size in sizes))
            row("library chat", *(doors.library_chat(history(size)) for size in sizes))
            print_heading("CPU ms, 200 streamed chunks", *(f"over {api}" for api in APIS))
            for door in APIS:
                print_row(door, *(doors.chat(door, [], model=api, stream=True) for api in APIS))

    def results(self):
        sizes = (1, 10)
        heading("CPU ms, by MB of a result", sizes)
        texts = [{"text": "A line of a long result, ü.\n", "times": size * 2**20 // 29} for size in sizes]
        with self.doors(self.config()) as doors:
            for case in (doors.call_over_http, doors.call_in_library):
                row(case.__doc__, *(case("rig__repeat", text) for text in texts))

    def tools(self):
        self._compare("CPU ms, by tools", (300, 3000), lambda size: self.config(tool_count=size))

    def servers(self):
        self._compare("CPU ms, by servers of 10 tools", (5, 50), lambda size: self.config(server_count=size))

    def _compare(self, what, sizes, config_of):
        def measure(size):
            with self.doors(config_of(size)) as doors:
                return {
                    **{f"{door}, new conversation": doors.chat(door, []) for door in APIS},
                    "/v1/tools/select": doors.select([]),
                    "/v1/tools": doors.served(lambda: doors.sidecar.http.get("/v1/tools").raise_for_status()),
                    "/v1/tools/call": doors.call_over_http("rig__add", {"x": 1}),
                    "library chat": doors.library_chat([]),
                    "resident MB": resident_mb(doors.sidecar.process.pid),
                }

        small, large = map(measure, sizes)
        heading(what, sizes)
        for case in small:
            row(case, small[case], large[case])

    def commands(self):
        sizes = (300, 3000)
        heading("Seconds, by tools, with vectors cached", sizes)
        cases = [{"request": question()["content"], "gold": ["rig__add"]} for _ in range(20)]
        (self.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
        hello = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "b", "version": "1"},
        }
        greeting = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}) + "\n"

        def timed(arguments, size):
            (self.folder / "toolbridge.json").write_text(json.dumps(self.config(tool_count=size)))

            def run():
                ran = toolbridge(*arguments, folder=self.folder, input=greeting * ("stdio" in arguments))
                assert ran.returncode == 0, ran.stdout + ran.stderr

            return min(seconds(run) for _ in range(3))

        for arguments in (
            ["tools"],
            ["tools", "archive the overdue invoice"],
            ["call", "rig__add", '{"x": 1}'],
            ["chat", "--model", "chat", "Hello."],
            ["doctor", "--skip-upstreams"],
            ["eval", "cases.jsonl"],
            ["stdio", "--config", "toolbridge.json"],
        ):
            row(f"`{' '.join(arguments[:2])}`", *(timed(arguments, size) for size in sizes))

    def bundled(self):
        print_heading("Bundled server", "seconds to start and stop", "CPU ms a call")
        (self.folder / "hosted.py").write_text('def get_one() -> int:\n    """Give one."""\n    return 1\n')
        (self.folder / "data.db").touch()
        (self.folder / "data.toml").write_text('database = "sqlite:///data.db"')
        for arguments, tool, given in (
            (["calc"], "evaluate", {"expression": "48213 * 9377 / 7"}),
            (["clock"], "now", {}),
            (["files", self.folder], "read_file", {"path": "hosted.py"}),
            (["sql", self.folder / "data.toml"], "query", {"sql": "select 1"}),
            (["host", self.folder / "hosted.py"], "get_one", {}),
        ):
            command = [f"{COMMAND}-tools", *arguments]
            starting = partial(subprocess.run, command, stdin=subprocess.DEVNULL, check=True)
            with stdio_server(*arguments) as server:
                each = cpu_ms_each(server.pid, partial(server.text, tool, **given))
            print_row(arguments[0], min(seconds(starting) for _ in range(3)), each)

    def together(self):
        model = Model()
        config = {
            "mcpServers": {"rig": Rig(self.folder).entry},
            "upstreams": {"main": {"base_url": model.url}},
        }
        print_heading("At once", "result")
        with Sidecar(tempfile.mkdtemp(dir=self.folder), config) as sidecar:

            def five_reads():
                model.script(calls(*(call("rig__sleep", {"seconds": 0.5}) for _ in range(5))))
                sidecar.client.chat.completions.create(model="m", messages=[question()])

            print_row(
                "five 500 ms reads in one reply, s", statistics.median(seconds(five_reads) for _ in range(5))
            )
            first, *rest = Says("Done at last.").chunks({"model": "m"})
            model.script(then=Raw([sse(first, rest[0], done=False), 8, sse(*rest[1:])]))
            most, megabytes = asyncio.run(hold_streams(sidecar, 1000))
            print_row("streams open together, all of which ended well", most)
            print_row("resident MB with them open", megabytes)
        model.close()


async def hold_streams(sidecar, count):
    open_now, most, megabytes = 0, 0, 0.0

    async def hold(session):
        nonlocal open_now, most, megabytes
        body = {"model": "m", "messages": [question()], "stream": True}
        async with session.post(f"{sidecar.url}/v1/chat/completions", json=body) as reply:
            await reply.content.readline()
            open_now += 1
            most, megabytes = max(most, open_now), max(megabytes, resident_mb(sidecar.process.pid))
            assert b"last." in await reply.read()
            open_now -= 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(hold(session) for _ in range(count)))
    return most, megabytes


class Doors:
    """Each method gives the bridge's CPU milliseconds for one request."""

    def __init__(self, sidecar, portal, bridge, client):
        self.sidecar, self.portal, self.bridge, self.client = sidecar, portal, bridge, client
        self.served = partial(cpu_ms_each, sidecar.process.pid)

    def post(self, path, body, expected):
        def send():
            reply = self.sidecar.http.post(path, json=body())
            assert expected in reply.text, reply.text[:500]

        return self.served(send)

    def in_library(self, work):
        return cpu_ms_each(os.getpid(), partial(self.portal.call, work))

    def chat(self, door, earlier, **fields):
        return self.post(APIS[door], lambda: request_body(door, [*earlier, question()], **fields), "Done.")

    def select(self, earlier):
        return self.post("/v1/tools/select", lambda: {"messages": [*earlier, question()]}, "rig")

    def library_chat(self, earlier):
        return self.in_library(
            lambda: self.bridge.chat(self.client, model="m", messages=[*earlier, question()])
        )

    def call_over_http(self, name, arguments):
        """/v1/tools/call"""
        return self.post("/v1/tools/call", lambda: {"tool_calls": [call(name, arguments)]}, '"role":"tool"')

    def call_in_library(self, name, arguments):
        """library call"""
        return self.in_library(lambda: self.bridge.call([call(name, arguments)]))


def main(groups):
    with tempfile.TemporaryDirectory() as folder, running_upstream() as upstream_url:
        wide = Wide(Path(folder), upstream_url)
        for group in groups or ("history", "results", "tools", "servers", "commands", "bundled", "together"):
            getattr(wide, group)()


if __name__ == "__main__":
    main(sys.argv[1:])
