"""Replies that must not be acted on, that are mislabelled, or whose parts disagree, in each API."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.apis import chat, messages, responses
from support.model import Raw, Says, answers, call, calls
from toolbridge.dialects.streamed_arguments import join_arguments

MOCKS = {"chat": chat, "messages": messages, "responses": responses}
PUT = {"key": "k", "value": "v"}


def stopped(api, reason):
    """A reply with a call, which ends for `reason`."""
    usual, instead = {
        "chat": ('"finish_reason": "tool_calls"', f'"finish_reason": "{reason}"'),
        "messages": ('"stop_reason": "tool_use"', f'"stop_reason": "{reason}"'),
        "responses": ('"incomplete_details": null', f'"incomplete_details": {{"reason": "{reason}"}}'),
    }[api]

    def reply(body):
        mock, said = MOCKS[api], Says("Storing.", [call("rig__put", PUT)])
        if not body.get("stream"):
            return answers(json.loads(json.dumps(mock.whole(said, body)).replace(usual, instead)))
        return Raw(
            b"".join(map(mock.encode, mock.events(said, body))).replace(usual.encode(), instead.encode())
        )

    return reply


@pytest.mark.parametrize(
    ("upstream", "reason"),
    [
        ("chat", "content_filter"),
        ("messages", "refusal"),
        ("messages", "schema_enforcement_failed"),
        ("responses", "content_filter"),
    ],
)
def test_no_call_runs_from_a_reply_that_is_to_be_discarded(connect, provider, rig, door, upstream, reason):
    provider.script(stopped(upstream, reason), "Sorry.")
    talk = connect(f"{upstream}-model")
    seen = talk.say("Store it.")
    assert (rig.ran(), seen.calls, len(provider.requests)) == ([], [], 1)
    ending = "refusal" if door == "messages" and upstream != "messages" else reason
    assert f"'{ending}'" in repr([talk.reply, talk.events])
    assert (talk.say("Why not?").text, provider.refusals) == ("Sorry.", [])


@pytest.mark.parametrize(
    "told_in", ["function_call_arguments.done", "function_call_arguments.delta", "completed"]
)
@pytest.mark.parametrize("closes_with", ["", "{}"])
def test_a_call_gets_the_arguments_that_its_closing_item_lacks(clients, provider, rig, told_in, closes_with):
    def reply(body):
        events = json.loads(json.dumps(responses.events(calls(call("rig__put", PUT)), body)))
        events = [e for e in events if "arguments." not in e["type"] or e["type"].endswith(told_in)]
        events[-2]["item"]["arguments"] = closes_with
        if told_in != "completed":
            events[-1]["response"]["output"] = []
        return Raw([*map(responses.encode, events)])

    provider.script(reply)
    list(
        clients.openai.responses.create(
            model="responses-model", input=f"{told_in} {closes_with}", stream=True
        )
    )
    assert rig.ran("put") == [PUT]


@pytest.mark.parametrize("frame", ["%s", "\n\n%s\n\ndata: [DONE]\n\n", "data: %s\n\n"])
def test_a_whole_reply_may_be_labelled_as_a_stream(clients, provider, api, stream, frame):
    provider.script(lambda body: Raw((frame % json.dumps(MOCKS[api].whole(Says("Hello."), body))).encode()))
    request = {"model": f"{api}-model", "messages": [{"role": "user", "content": "Hi."}], "stream": stream}
    reply = clients.openai.chat.completions.create(**request)
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert "".join(part.content or "" for part in parts) == "Hello."


def test_a_stream_is_counted_although_its_client_asked_for_no_usage(start, model):
    bridge = start({})
    model.script(Says("Hello.", usage={"prompt_tokens": 4321, "completion_tokens": 5, "total_tokens": 4326}))
    request = {"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hi."}], "stream": True}
    assert "usage" not in bridge.http.post("/v1/chat/completions", json=request).text
    assert " 4321.0" in bridge.http.get("/metrics").text


def test_a_thread_is_refused_in_the_way_that_makes_its_client_go_on_without_one(bridge, provider):
    request = {"model": "claude-opus-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
    reply = bridge.http.post("/v1/messages", json=request | {"thread": {"type": "create"}})
    assert (reply.status_code, provider.requests) == (400, [])
    assert reply.json()["error"]["details"] == {"error_code": "thread_unsupported_request"}


VALUES = st.recursive(
    st.text(max_size=4) | st.integers(),
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@pytest.mark.pure
@given(st.dictionaries(st.sampled_from("ab"), VALUES), st.data())
def test_arguments_are_the_same_however_they_are_streamed(arguments, data):
    text = json.dumps(arguments)
    ends = [*sorted(data.draw(st.sets(st.integers(1, len(text) - 1)))), len(text)]
    deltas = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    for pieces in (deltas, [text[:end] for end in ends], [*deltas, text]):
        assert join_arguments(pieces) == join_arguments(["{}", *pieces]) == text
