"""Prints what whole conversations are billed through a running sidecar, beside two simulated rivals.

    python benchmarks/selection/bill.py DATA [--set bfcl-multiturn]

This process plays the client, the model and every MCP server. `toolbridge serve` runs between them with
default selection settings. "Long" joins five conversations into one.
"""

import argparse
import asyncio
import json
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from data_sets import print_heading, print_row, read_listings, read_set

from toolbridge.evaluation.cases import Case, conversations
from toolbridge.evaluation.scripted_model import SYSTEM_MESSAGE, TOOL_RESULT, Bill, ScriptedModel
from toolbridge.evaluation.simulation import SearchOnly, SendEverything, simulate
from toolbridge.selection import SelectionSettings, Selector

JOINED = 5
START_TIMEOUT_S = 600


class Backends:
    """The scripted model as a chat-completions API, and each server of the catalogue as an MCP endpoint."""

    def __init__(self, listings: dict[str, list[dict]]) -> None:
        self.listings = list(listings.values())
        self.model = ScriptedModel()
        self.calls_run = 0
        self.app = web.Application(client_max_size=2**26)
        self.app.add_routes(
            [web.post("/v1/chat/completions", self.chat), web.post("/mcp/{number}", self.mcp)]
        )

    async def chat(self, request: web.Request) -> web.Response:
        body = await request.json()
        message = self.model.reply(body.get("tools", []), body["messages"])
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "stop" if message["content"] else "tool_calls",
        }
        return web.json_response({"id": "scripted", "object": "chat.completion", "choices": [choice]})

    async def mcp(self, request: web.Request) -> web.Response:
        body = await request.json()
        match body:
            case {"method": "initialize"}:
                info = {"name": "scripted", "version": "1"}
                answer = {
                    "result": {
                        "protocolVersion": "2025-06-18",
                        "capabilities": {"tools": {}},
                        "serverInfo": info,
                    }
                }
            case {"method": "tools/list"}:
                answer = {"result": {"tools": self.listings[int(request.match_info["number"])]}}
            case {"method": "tools/call"}:
                self.calls_run += 1
                answer = {"result": {"content": [{"type": "text", "text": TOOL_RESULT}]}}
            case {"id": _}:
                answer = {"error": {"code": -32601, "message": "Method not found"}}
            case _:
                return web.Response(status=202)
        return web.json_response({"jsonrpc": "2.0", "id": body["id"]} | answer)


@asynccontextmanager
async def sidecar(backends: Backends, servers: list[str]) -> AsyncIterator[aiohttp.ClientSession]:
    runner = web.AppRunner(backends.app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    base = f"http://127.0.0.1:{runner.addresses[0][1]}"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "mcpServers": {name: {"url": f"{base}/mcp/{number}"} for number, name in enumerate(servers)},
            "upstreams": {"scripted": {"base_url": f"{base}/v1", "api_key": "unused"}},
            "policy": {"allow": ["*"]},
            "loop": {"max_rounds": 50},
            "store": f"{folder}/store.sqlite",
        }
        path = Path(folder, "toolbridge.json")
        path.write_text(json.dumps(config))
        command = [sys.executable, "-m", "toolbridge_server", "serve", "--config", path, "--port", str(port)]
        with Path(folder, "log").open("w+") as log:
            process = await asyncio.create_subprocess_exec(*command, stdout=log, stderr=log)
            try:
                async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as client:
                    if not await becomes_ready(client, process):
                        sys.exit(Path(log.name).read_text())
                    yield client
            finally:
                with suppress(ProcessLookupError):
                    process.terminate()
                await process.wait()
                await runner.cleanup()


async def becomes_ready(client: aiohttp.ClientSession, process: asyncio.subprocess.Process) -> bool:
    async with asyncio.timeout(START_TIMEOUT_S):
        while process.returncode is None:
            with suppress(aiohttp.ClientError):
                async with client.get("/readyz"):
                    return True
            await asyncio.sleep(0.2)
    return False


async def through_sidecar(listings: dict[str, list[dict]], whole: list[Case]) -> tuple[Bill, int]:
    """The bill, and how many calls reached a server. The client sends only what it saw, and no conversation id."""
    backends = Backends(listings)
    async with sidecar(backends, list(listings)) as client:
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


async def main(folder: Path) -> None:
    tools, cases = read_set(folder)
    short = conversations(cases)
    long = [[turn for one in short[n : n + JOINED] for turn in one] for n in range(0, len(short), JOINED)]
    selector = Selector(SelectionSettings())
    selector.prepare(tools)
    await selector.wait_ready()
    columns = []
    for whole in (short, long):
        ours, calls_run = await through_sidecar(read_listings(folder / "tools.json"), whole)
        everything = await simulate(SendEverything(), tools, whole)
        search = await simulate(SearchOnly(selector), tools, whole)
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
    arguments = parser.parse_args()
    asyncio.run(main(arguments.data / arguments.set))
