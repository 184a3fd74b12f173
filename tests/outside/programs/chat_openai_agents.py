"""An agent of openai-agents that answers each line of its input: chat_openai_agents.py URL MODEL API STYLE"""

import asyncio
import json
import sys
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI

url, name, api, style = sys.argv[1:]


@function_tool
def read_note(path: str) -> str:
    """Read a note."""
    return Path(path).read_text()


kind = OpenAIResponsesModel if api == "responses" else OpenAIChatCompletionsModel
model = kind(name, AsyncOpenAI(base_url=url, api_key="made-up", max_retries=0))
reader = Agent("reader", instructions="Be brief.", model=model, tools=[read_note])
triage = Agent("triage", instructions="Pass notes on.", model=model, handoffs=[reader])


async def main():
    history, agent = [], triage if style == "handoff" else reader
    for prompt in map(str.strip, sys.stdin):
        result = Runner.run_streamed(agent, [*history, {"role": "user", "content": prompt}])
        async for _ in result.stream_events():
            pass
        history, agent = result.to_input_list(), result.last_agent
        print(json.dumps(result.final_output), flush=True)


asyncio.run(main())
