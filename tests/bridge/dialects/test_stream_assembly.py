"""Streams as real providers send them, which is often not as the specification says."""

import json

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.chat import Chat, function
from support.model import Raw, answers, chunk, sse


def piece(arguments=None, name=None, **fields):
    named = {"name": name, "arguments": arguments}
    return fields | {"function": {key: value for key, value in named.items() if value is not None}}


def pieces(*entries, finish=None):
    return chunk({"tool_calls": list(entries)}, finish)


def opens(call_id, arguments, index=0):
    return piece(arguments, "rig__add", id=call_id, index=index)


END = chunk({}, "tool_calls")
STREAMS_OF_TWO_CALLS = {
    "no index": [
        pieces(piece('{"x":', "rig__add", id="a")),
        pieces(piece("1}", id="")),
        pieces(piece('{"x":2}', "rig__add", id="b")),
        END,
    ],
    "every index 0": [pieces(opens("a", '{"x":1}')), pieces(opens("b", '{"x":2}')), END],
    "indexes with gaps": [pieces(opens("a", '{"x":1}', 1)), pieces(opens("b", '{"x":2}', 4)), END],
    "index -1": [pieces(opens("a", '{"x":1}', -1)), pieces(opens("b", '{"x":2}', -1)), END],
    "name and id repeated": [
        pieces(opens("a", '{"x"')),
        pieces(opens("a", ":1}")),
        pieces(piece("", "", index=0)),
        pieces(opens("b", '{"x":2}', 1)),
        END,
    ],
    "interleaved, with the ending": [
        pieces(opens("a", '{"x":'), opens("b", '{"x":', 1)),
        pieces(piece("2}", index=1), piece("1}", index=0), finish="tool_calls"),
    ],
    "ends with stop": [pieces(opens("a", '{"x":1}'), opens("b", '{"x":2}', 1)), chunk({}, "stop")],
    "ends too early": [
        pieces(opens("a", '{"x":1}'), finish="tool_calls"),
        pieces(opens("b", '{"x":2}', 1)),
    ],
    "opens with an empty object": [
        pieces(opens("a", "{}")),
        pieces(piece('{"x":', index=0), piece("1}", index=0)),
        pieces(opens("b", {}, 1), piece('{"x":2}', "rig__add", index=1)),
        END,
    ],
    "each piece repeats the arguments so far": [
        *(pieces(opens("a", so_far)) for so_far in ('{"', '{"x":', '{"x":1}', '{"x":1}')),
        pieces(opens("b", "", 1)),
        *(pieces(piece(so_far, "rig__add", index=1)) for so_far in ("{", '{"x":2}', '{"x":2}')),
        END,
    ],
    "closes with it all again, or with nothing": [
        pieces(opens("a", '{"x":'), piece("1}", index=0), piece('{"x": 1}', index=0)),
        pieces(opens("b", '{"x":2}', 1), piece("{}", index=1)),
        END,
    ],
    "arguments as objects": [pieces(opens("a", {"x": 1})), pieces(opens("b", {"x": 2}, 1)), END],
}
each_stream = pytest.mark.parametrize("chunks", STREAMS_OF_TWO_CALLS.values(), ids=list(STREAMS_OF_TWO_CALLS))


def summary(tool_calls):
    return [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in tool_calls]


BOTH_CALLS = [("a", "rig__add", {"x": 1}), ("b", "rig__add", {"x": 2})]


@each_stream
def test_both_calls_run(chat, model, chunks):
    model.script(Raw(sse(chunk({"content": "Checking."}), *chunks)))
    assert chat.say("Add.").content == "Checking.\n\n2 | 3"
    assert chat.finish_reason == "stop"
    assert summary(model.requests[1]["messages"][2]["tool_calls"]) == BOTH_CALLS


@each_stream
def test_a_clients_calls_reach_it_numbered_from_zero(chat, model, rig, chunks):
    model.script(Raw(sse(chunk({"content": "Checking."}), *chunks)))
    chat.say("Add.", tools=[function("rig__add")])
    assert summary(chat.messages[-1]["tool_calls"]) == BOTH_CALLS
    assert (chat.finish_reason, rig.ran()) == ("tool_calls", [])


def test_arguments_may_be_an_object_in_a_whole_reply(chat, model):
    message = {"role": "assistant", "tool_calls": [piece({"x": 1}, "rig__add", id="a", type="function")]}
    model.script(answers({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}))
    assert chat.say("Add.").content == "2"


def test_frames_with_no_delta_are_harmless(sidecar, model):
    body = b": waiting\n\n" + sse(
        {"id": "", "model": "", "choices": []},
        {"id": "real", "model": "m-1"} | chunk({"content": "hi"}),
        {"choices": [{"index": 0, "content_filter_results": {}}]},
    )
    model.script(Raw([part for at in range(0, len(body), 7) for part in (body[at : at + 7], 0.001)]))
    request = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello."}]}
    lines = sidecar.http.post("/v1/chat/completions", json=request).text.split("\n\n")
    assert lines[-2:] == ["data: [DONE]", ""]
    events = [json.loads(line.removeprefix("data: ")) for line in lines[:-2]]
    assert {(event["id"], event["model"]) for event in events} == {("real", "m-1")}
    deltas = [choice.get("delta", {}) for event in events for choice in event["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == "hi"


def test_a_stream_that_breaks_off_runs_nothing(chat, model, rig):
    model.script(Raw(sse(pieces(piece('{"key":"k","value":"v"}', "rig__put", id="a", index=0)), done=False)))
    with pytest.raises(openai.APIError):
        chat.say("Store it.")
    assert rig.ran() == []


NONSENSE = [
    b"",
    b"<html>Bad gateway</html>",
    b"data: [1]\n\n",
    b"data: {\n\n",
    b'{"choices": 3}',
    b'{"choices": [null]}',
    b'{"choices": [{"message": {"tool_calls": [7]}}]}',
    sse({"choices": "x"}),
    sse({"choices": [{"delta": "x"}]}),
    sse(chunk({"tool_calls": "x"})),
    sse(chunk({"tool_calls": [None, {"function": 3}, {"index": "a", "id": 4, "function": {"name": 5}}]})),
    sse(chunk({"content": 7}), {"choices": [], "usage": "lots"}),
    sse(chunk({"content": "a"}, ["stop"]), {"choices": [], "usage": {"prompt_tokens": "9"}}),
]


@pytest.mark.parametrize("body", NONSENSE)
def test_nothing_that_a_model_sends_is_the_bridges_own_failure(sidecar, model, stream, body):
    model.script(Raw(body))
    request = {"model": "m", "stream": stream, "messages": [{"role": "user", "content": "Hello."}]}
    assert sidecar.http.post("/v1/chat/completions", json=request).status_code in (200, 502)


def cut(data, whole):
    points = sorted(data.draw(st.sets(st.integers(0, len(whole)), max_size=6)))
    return [whole[start:end] for start, end in zip([0, *points], [*points, len(whole)], strict=True)]


@settings(max_examples=60)
@given(st.text(max_size=20), st.lists(st.text(max_size=12), min_size=1, max_size=4), st.data())
def test_any_chunking_gives_the_same_reply(sidecar, shared_model, text, values, data):
    arguments = [json.dumps({"body": value}, ensure_ascii=False) for value in values]
    waiting = [cut(data, each) for each in arguments]
    chunks = [chunk({"content": part}) for part in cut(data, text)]
    chunks += [pieces(piece("", "mine", id=f"c{i}", index=i)) for i in range(len(values))]
    for index in data.draw(st.permutations([i for i, parts in enumerate(waiting) for _ in parts])):
        chunks.append(pieces(piece(waiting[index].pop(0), index=index)))
    ending = data.draw(st.sampled_from(["\n", "\r\n"])) * 2
    events = [*(json.dumps(each, ensure_ascii=False) for each in [*chunks, END]), "[DONE]"]
    body = "".join(f"data: {event}{ending}" for event in events).encode()
    shared_model.script(Raw([part for some in cut(data, body) if some for part in (some, 0.002)]))
    message = Chat(sidecar.client, stream=True).say("Go.", tools=[function("mine")])
    assert (message.content or "") == text
    assert [entry.function.arguments for entry in message.tool_calls] == arguments
