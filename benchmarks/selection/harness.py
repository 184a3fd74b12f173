"""A real sidecar, between a scripted model and MCP servers that this process plays."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil
from aiohttp import web

from toolbridge.profiles.providers import Profile
from toolbridge_server.cli.eval.simulation import TOOL_RESULT, ScriptedModel

START_TIMEOUT_S = 1800


class Backends:
    """The scripted model as a chat-completions API, and each server of the catalogue as an MCP endpoint."""

    def __init__(self, listings: dict[str, list[dict]]) -> None:
        self.names = list(listings)
        self.listings = list(listings.values())
        self.model = ScriptedModel(Profile())
        self.calls_run = 0
        self.request_bytes: list[int] = []
        self.app = web.Application(client_max_size=2**26)
        self.app.add_routes(
            [web.post("/v1/chat/completions", self.chat), web.post("/mcp/{number}", self.mcp)]
        )

    async def chat(self, request: web.Request) -> web.Response:
        body = await request.json()
        self.request_bytes.append(len(await request.read()))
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


class Running(NamedTuple):
    client: aiohttp.ClientSession
    process: psutil.Process


@asynccontextmanager
async def sidecar(
    backends: Backends, selection: dict | None = None, **variables: str
) -> AsyncIterator[Running]:
    """`toolbridge serve` once it is ready."""
    runner = web.AppRunner(backends.app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    base = f"http://127.0.0.1:{runner.addresses[0][1]}"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "mcpServers": {
                name: {"url": f"{base}/mcp/{number}"} for number, name in enumerate(backends.names)
            },
            "upstreams": {"scripted": {"base_url": f"{base}/v1", "api_key": "unused"}},
            "selection": selection or {},
            "policy": {"allow": ["*"]},
            "loop": {"max_rounds": 50},
            "store": f"{folder}/store.sqlite",
        }
        path = Path(folder, "toolbridge.json")
        path.write_text(json.dumps(config))
        command = [sys.executable, "-m", "toolbridge_server", "serve", "--config", path, "--port", str(port)]
        with Path(folder, "log").open("w+") as log:
            process = await asyncio.create_subprocess_exec(
                *command, env=os.environ | variables, stdout=log, stderr=log
            )
            try:
                async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as client:
                    if not await becomes_ready(client, process):
                        sys.exit(Path(log.name).read_text())
                    yield Running(client, psutil.Process(process.pid))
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
