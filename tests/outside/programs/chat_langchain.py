"""A LangChain agent that answers each line of its input: chat_langchain.py URL MODEL API STYLE"""

import json
import sys
from pathlib import Path

import anthropic
import openai
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, StructuredOutputValidationError, ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

url, name, api, style = sys.argv[1:]


class Answer(BaseModel):
    text: str


def read_note(path: str) -> str:
    """Read a note."""
    return Path(path).read_text()


settings = {"model": name, "api_key": "made-up", "max_retries": 0, "streaming": style == "streamed"}
if api == "messages":
    model = ChatAnthropic(base_url=url.removesuffix("/v1"), **settings)
else:
    model = ChatOpenAI(base_url=url, use_responses_api=api == "responses", temperature=0, **settings)
formats = {"forced": ToolStrategy(Answer), "format": ProviderStrategy(Answer)}
agent = create_agent(model, [read_note], system_prompt="Be brief.", response_format=formats.get(style))

history = []
for line in sys.stdin:
    history.append(HumanMessage(line.strip()))
    try:
        state = agent.invoke({"messages": history})
        history = state["messages"]
        answer = state["structured_response"].text if style in formats else history[-1].text
    except (openai.BadRequestError, anthropic.BadRequestError) as held:
        history.append(AIMessage(answer := held.body.get("error", held.body)["message"]))
    except StructuredOutputValidationError as held:
        history.append(AIMessage(answer := held.ai_message.additional_kwargs["refusal"]))
    print(json.dumps(answer), flush=True)
