"""The least that a Python relay can do: parse, add the tools, forward, and make one call. floor.py PORT"""

import asyncio
import itertools
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

UPSTREAM = os.environ["OPENAI_BASE_URL"]
HEADERS = {"content-type": "application/json"}
ids = itertools.count()


@asynccontextmanager
async def lifespan(app):
    entry = orjson.loads(Path("mcp.json").read_bytes())["mcpServers"]["rig"]
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(
        entry["command"], *entry["args"], stdin=pipe, stdout=pipe, limit=2**24
    )

    async def ask(method, **params):
        server.stdin.write(orjson.dumps({"id": next(ids), "method": method, "params": params}) + b"\n")
        return orjson.loads(await server.stdout.readline())["result"]

    tools = [
        {
            "type": "function",
            "function": {"name": t["name"], "description": t["description"], "parameters": t["inputSchema"]},
        }
        for t in (await ask("tools/list"))["tools"]
    ]
    async with aiohttp.ClientSession(headers=HEADERS) as session:
        yield {"session": session, "ask": ask, "tools": tools}


async def chat(request):
    state = request.state
    body = orjson.loads(await request.body()) | {"tools": state.tools}
    while True:
        response = await state.session.post(f"{UPSTREAM}/chat/completions", data=orjson.dumps(body))
        if body.get("stream"):
            return StreamingResponse(response.content.iter_any(), media_type="text/event-stream")
        content = await response.read()
        message = orjson.loads(content)["choices"][0]["message"]
        if not message.get("tool_calls"):
            return Response(content, headers=HEADERS)
        (call,) = message["tool_calls"]
        result = await state.ask(
            "tools/call", name=call["function"]["name"], arguments=orjson.loads(call["function"]["arguments"])
        )
        body["messages"] += [
            message,
            {"role": "tool", "tool_call_id": call["id"], "content": result["content"][0]["text"]},
        ]


async def messages(request):
    body = orjson.loads(await request.body())
    response = await request.state.session.post(f"{UPSTREAM}/messages", data=orjson.dumps(body))
    return StreamingResponse(response.content.iter_any(), media_type=response.content_type)


if __name__ == "__main__":
    doors = {"/v1/chat/completions": chat, "/v1/messages": messages}
    routes = [Route(path, door, methods=["POST"]) for path, door in doors.items()]
    app = Starlette(routes=routes, lifespan=lifespan)
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False)
