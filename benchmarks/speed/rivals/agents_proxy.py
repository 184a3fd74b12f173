"""openai-agents behind the thinnest chat route, with one long-lived server. agents_proxy.py PORT"""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from agents import Agent, OpenAIChatCompletionsModel, Runner
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route


@asynccontextmanager
async def lifespan(app):
    entry = json.loads(Path("mcp.json").read_text())["mcpServers"]["rig"]
    async with MCPServerStdio(entry, cache_tools_list=True) as server:
        model = OpenAIChatCompletionsModel("m", AsyncOpenAI())
        yield {"agent": Agent("bench", model=model, mcp_servers=[server])}


async def events(run):
    async for event in run.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield f"data: {json.dumps({'choices': [{'delta': {'content': event.data.delta}}]})}\n\n"
    yield "data: [DONE]\n\n"


async def chat(request):
    body = await request.json()
    if body.get("stream"):
        run = Runner.run_streamed(request.state.agent, body["messages"])
        return StreamingResponse(events(run), media_type="text/event-stream")
    run = await Runner.run(request.state.agent, body["messages"])
    return JSONResponse({"choices": [{"message": {"role": "assistant", "content": run.final_output}}]})


if __name__ == "__main__":
    app = Starlette(routes=[Route("/v1/chat/completions", chat, methods=["POST"])], lifespan=lifespan)
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False)
