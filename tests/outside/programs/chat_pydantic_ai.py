"""A pydantic-ai agent that answers each line of its input: chat_pydantic_ai.py URL MODEL API STYLE"""

import asyncio
import json
import sys
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, ModelHTTPError, NativeOutput, ToolOutput
from pydantic_ai.exceptions import ContentFilterError
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

url, name, api, style = sys.argv[1:]


class Answer(BaseModel):
    text: str


def read_note(path: str) -> str:
    """Read a note."""
    return Path(path).read_text()


def text_of(held):
    if isinstance(held, ModelHTTPError):
        return held.body.get("error", held.body)["message"]
    return json.loads(held.body)[0]["provider_details"]["refusal"]


async def watch(_, events):
    async for _ in events:
        pass


if api == "messages":
    provider = AnthropicProvider(base_url=url.removesuffix("/v1"), api_key="made-up")
else:
    provider = OpenAIProvider(base_url=url, api_key="made-up")
kind = {"chat": OpenAIChatModel, "messages": AnthropicModel, "responses": OpenAIResponsesModel}[api]
formats = {"forced": ToolOutput(Answer, name="Answer"), "format": NativeOutput(Answer)}
agent = Agent(
    kind(name, provider=provider),
    instructions="Be brief.",
    tools=[read_note],
    output_type=formats.get(style, str),
    model_settings={"thinking": "medium"} if style == "streamed" else None,
)


async def main():
    history, handler = [], watch if style == "streamed" else None
    for prompt in map(str.strip, sys.stdin):
        try:
            result = await agent.run(prompt, message_history=history, event_stream_handler=handler)
            history = result.all_messages()
            answer = result.output.text if style in formats else result.output
        except (ModelHTTPError, ContentFilterError) as held:
            answer = text_of(held)
            history += [ModelRequest.user_text_prompt(prompt), ModelResponse([TextPart(answer)])]
        print(json.dumps(answer), flush=True)


asyncio.run(main())
