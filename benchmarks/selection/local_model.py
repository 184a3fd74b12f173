"""Tries selection on a real model: does its prompt cache hold, and can it use a tool from a signature?

    scripts/bench selection/local_model http://127.0.0.1:8080/v1

The server must speak chat completions and report `cached_tokens`, as llama.cpp does. The tools are the tests'
made-up catalogue. A relay between the sidecar and the server notes each request's usage and calls.
"""

import sys
import tempfile

import httpx2
from data_sets import print_heading, print_row

from support import office
from support.chat import Chat
from support.model import Model, answers
from support.sidecar import Sidecar

SYSTEM = "You are a helpful assistant. Use the tools, and answer in one sentence."
TURNS = (
    "Get the weather forecast for Oslo.",
    "Turn off the light in the kitchen.",
    "Play the song Yesterday.",
)
TIMEOUT_S = 900


def main(url: str) -> None:
    def relay(body: dict) -> object:
        reply = httpx2.post(f"{url}/chat/completions", json=body, timeout=TIMEOUT_S).raise_for_status().json()
        usage, message = reply["usage"], reply["choices"][0]["message"]
        called = [
            f"{each['function']['name']} {each['function']['arguments']}"
            for each in message.get("tool_calls", ())
        ]
        print_row(
            next(n for n, turn in enumerate(TURNS, 1) if turn == chat.messages[-1]["content"]),
            usage["prompt_tokens"],
            usage["prompt_tokens_details"]["cached_tokens"],
            " ".join(("; ".join(called) or message["content"]).split()),
        )
        return answers(reply)

    model = Model()
    model.script(then=relay)
    with tempfile.TemporaryDirectory() as folder:
        config = {"mcpServers": office.servers(folder), "upstreams": {"relay": {"base_url": model.url}}}
        with Sidecar(folder, config | {"loop": {"max_rounds": 3}}) as bridge:
            chat = Chat(bridge.client, system=SYSTEM, temperature=0, max_tokens=80, timeout=TIMEOUT_S)
            print_heading("turn", "prompt tokens", "cached", "reply")
            for turn in TURNS:
                chat.say(turn)
    model.close()


if __name__ == "__main__":
    main(sys.argv[1])
