"""A client's side of a conversation, on the real `openai` package."""

import itertools
import re

from openai.lib.streaming.chat import ChatCompletionStreamState

_topics = itertools.count()


def new_system_text():
    """Keeps a conversation apart from those of other tests on the same bridge, whichever door they use."""
    return f"Conversation {next(_topics)}."


def function(name):
    return {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": {}}},
    }


class Chat:
    """Keeps and resends only what it saw. Each has a system message of its own, unless it is given one."""

    def __init__(self, client, *, stream=False, system=None, **options):
        self.client = client
        self.stream = stream
        self.options = {"model": "m"} | options
        self.messages = [{"role": "system", "content": system or new_system_text()}]

    def say(self, content, **options):
        self.messages.append({"role": "user", "content": content})
        return self.send(**options)

    def answer(self, *results, **options):
        """Answer the calls of the last reply."""
        for entry, result in zip(self.messages[-1]["tool_calls"], results, strict=True):
            self.messages.append({"role": "tool", "tool_call_id": entry["id"], "content": result})
        return self.send(**options)

    def resend(self, **options):
        """Drop the last reply and ask again."""
        self.messages.pop()
        return self.send(**options)

    def send(self, **options):
        """The reply's message. The whole reply is left in `completion`, and a stream's chunks in `chunks`."""
        request = self.options | options | {"messages": self.messages}
        if self.stream:
            request = {"stream_options": {"include_usage": True}} | request
            self.chunks = list(self.client.chat.completions.create(stream=True, **request))
            state = ChatCompletionStreamState()
            for chunk in self.chunks:
                state.handle_chunk(chunk)
            self.completion = state.current_completion_snapshot
        else:
            self.completion = self.client.chat.completions.create(**request)
        message = self.completion.choices[0].message
        kept = {"role": "assistant", "content": message.content or message.refusal}
        if message.tool_calls:
            fields = {"id": True, "type": True, "function": {"name", "arguments"}}
            kept["tool_calls"] = [entry.model_dump(include=fields) for entry in message.tool_calls]
        self.messages.append(kept)
        return message

    @property
    def finish_reason(self):
        return self.completion.choices[0].finish_reason

    @property
    def code(self):
        """The approval code in the last reply."""
        return re.search(r"approve (\w+)", self.messages[-1]["content"])[1]
