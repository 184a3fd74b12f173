"""A reply under a `response_format` streams once it is known to be the answer."""

import json

import openai
import pytest

from support.chat import Chat
from support.model import Raw, call, calls, chunk, sse

JSON = {"type": "json_object"}
LONG = json.dumps({"story": "Once upon a time. " * 20})


def test_a_formatted_answer_streams_before_it_ends(sidecar, model):
    model.script(Raw([sse(chunk({"content": LONG[:-2]}), done=False), 600]))
    messages = [{"role": "user", "content": "A story."}]
    with sidecar.client.chat.completions.create(
        model="m", messages=messages, response_format=JSON, stream=True, timeout=20
    ) as stream:
        assert next(stream).choices[0].delta.content == LONG[:-2]


@pytest.mark.parametrize("remark", ['{"story": "Let me look."}', "Let me look. " * 30])
def test_a_remark_before_a_call_stays_hidden(sidecar, model, remark):
    model.script(calls(call("rig__now"), content=remark), LONG)
    assert Chat(sidecar.client, stream=True, response_format=JSON).say("A story.").content == LONG


def test_a_call_after_a_streamed_answer_fails_the_reply_and_does_not_run(sidecar, model, rig):
    model.script(calls(call("rig__put", {"key": "k", "value": "v"}), content=LONG))
    with pytest.raises(openai.APIError, match="after it had begun"):
        Chat(sidecar.client, stream=True, response_format=JSON).say("A story.")
    assert rig.ran() == []
