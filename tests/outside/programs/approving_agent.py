"""Decides a held call in each way that openai-agents has, and prints the answers: approving_agent.py URL"""

import asyncio
import json
import sys

from agents import Agent, HostedMCPTool, OpenAIResponsesModel, Runner
from openai import AsyncOpenAI

MODEL = OpenAIResponsesModel("m", AsyncOpenAI(base_url=f"{sys.argv[1]}/v1", api_key="made-up"))


def agent(name, **options):
    bridge = HostedMCPTool({"type": "mcp", "server_label": "toolbridge"}, **options)
    return Agent(name, instructions=name, model=MODEL, tools=[bridge])


async def streamed(*arguments):
    result = Runner.run_streamed(*arguments)
    async for _ in result.stream_events():
        pass
    return result


async def decide(name, run=Runner.run, **options):
    result = await run(asker := agent(name), "Delete a.", **options)
    (held,) = result.interruptions
    assert held.name == "rig__delete"
    state = result.to_state()
    (state.reject if name == "rejected" else state.approve)(held)
    return (await run(asker, state)).final_output


async def main():
    deciding = agent("callback", on_approval_request=lambda _: {"approve": True})
    return {
        "approved": await decide("approved"),
        "rejected": await decide("rejected"),
        "streamed": await decide("streamed", streamed),
        "chained": await decide("chained", auto_previous_response_id=True),
        "callback": (await Runner.run(deciding, "Delete a.")).final_output,
    }


print(json.dumps(asyncio.run(main())))
