"""Long conversations that a contender has really answered, turn by turn, so that toolbridge has a record of each.

Each function gives an action that sends the last turn, with a new question every time.
"""

from workload import question, tools

_LINE = '    total = sum(row["amount"] for row in rows)  # A line of a file that the agent has read.\n'


def long_chat(started, turns=300):
    """Each question has 720 characters. Every third turn has a tool round that the client does not see."""
    messages = []
    for turn in range(1, turns):
        messages.append(question("Answer" if turn % 3 else "Call", 720))
        messages.append(started.chat(messages).json()["choices"][0]["message"])
    return lambda: started.chat([*messages, question("Answer", 720)])


def agent_session(started, turns=100, size=500_000):
    """On Messages, with 20 tools of the client's own. Every other turn brings the result of one of them."""
    own_tools = [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["inputSchema"]}
        for tool in tools(22)[2:]
    ]
    fields = {"system": "You are a coding agent. " * 400, "tools": own_tools, "max_tokens": 8000}
    file = _LINE * (2 * size // turns // len(_LINE))
    messages, calls = [], []
    for turn in range(1, turns):
        results = [{"type": "tool_result", "tool_use_id": id, "content": f"{turn}\n{file}"} for id in calls]
        messages.append({"role": "user", "content": results} if results else question("Open"))
        content = started.create_message(messages, "content", **fields).json()["content"]
        messages.append({"role": "assistant", "content": content})
        calls = [block["id"] for block in content if block["type"] == "tool_use"]

    def last_turn():
        text = f"{question()['content']}\n{file}"
        results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in calls]
        started.create_message([*messages, {"role": "user", "content": results}], stream=True, **fields)

    return last_turn
