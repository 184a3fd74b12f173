"""Long conversations that a contender has really answered, turn by turn, so that toolbridge has a record of each.

Each function gives an action that sends the next turn, with a new question. The turns that are timed lie evenly around
the one that is named. After the last of them the client goes back to the first, as if its user had edited a message.
"""

import itertools

from upstream import LONG_REPLY
from workload import question, tools

_LINE = '    total = sum(row["amount"] for row in rows)  # A line of a file that the agent has read.\n'


def long_chat(started, turn=300, timed=100):
    """Each question has 720 characters. Until the timed turns, every third has a tool round that the client misses."""
    messages = []

    def ask(task):
        messages.append(question(task, 720))
        messages.append(started.chat(messages).json()["choices"][0]["message"])

    for number in range(1, turn - timed // 2):
        ask("Answer" if number % 3 else "Call")
    return _over_and_over(messages, timed, lambda: ask("Answer"))


def agent_session(started, turn=100, timed=40, size=500_000):
    """On Messages, with 20 tools of the client's own. Until the timed turns, every other brings a result of one."""
    own_tools = [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["inputSchema"]}
        for tool in tools(22)[2:]
    ]
    fields = {"system": "You are a coding agent. " * 400, "tools": own_tools, "max_tokens": 8000}
    file = _LINE * (2 * size // turn // len(_LINE))
    messages, calls = [], []
    for number in range(turn - timed // 2):
        results = [{"type": "tool_result", "tool_use_id": id, "content": f"{number}\n{file}"} for id in calls]
        messages.append({"role": "user", "content": results} if results else question("Open"))
        content = started.create_message(messages, "content", **fields).json()["content"]
        messages.append({"role": "assistant", "content": content})
        calls = [block["id"] for block in content if block["type"] == "tool_use"]

    def stream_a_turn():
        messages.append({"role": "user", "content": f"{question()['content']}\n{file[: len(file) // 3]}"})
        started.create_message(messages, stream=True, **fields)
        messages.append({"role": "assistant", "content": [{"type": "text", "text": LONG_REPLY.content}]})

    return _over_and_over(messages, timed, stream_a_turn)


def _over_and_over(messages, turns, take_turn):
    start, numbers = len(messages), itertools.cycle(range(turns))

    def next_turn():
        del messages[start + 2 * next(numbers) :]
        take_turn()

    return next_turn
