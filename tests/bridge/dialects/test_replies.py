"""The parts of a provider's reply that are easily lost on the way to a client."""

import pytest

from support.apis import Thinks
from support.doors import DOORS, ERRORS
from support.model import Raw, Says, answers, chunk, sse

SOURCE = {"url": "https://tea.example", "title": "Tea"}


def message_of(blocks, stream):
    message = {"id": "msg_1", "model": "m", "stop_reason": "end_turn", "usage": {"input_tokens": 1}}
    if not stream:
        return answers(message | {"content": blocks})
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | {"text": ""}},
            {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": "text_delta", "text": block["text"]},
            },
            {"type": "content_block_stop", "index": index},
        ]
    return Raw(sse(*events, {"type": "message_stop"}))


def test_white_space_in_a_block_of_its_own_is_shown_and_not_sent_back(connect, provider, stream):
    provider.script(message_of([{"type": "text", "text": text} for text in ("One.", "\n\n", "Two.")], stream))
    talk = connect("messages-model")
    assert talk.say("Count.").text == "One.\n\nTwo."
    talk.say("Again.")
    assert provider.refusals == []


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_citations_reach_a_client_of_responses(clients, provider, api, stream):
    note = {"type": "url_citation", "url_citation": SOURCE | {"start_index": 0, "end_index": 4}}
    provider.script(
        Says("Tea.", message_extra={"annotations": [note]})
        if api == "chat"
        else message_of([{"type": "text", "text": "Tea.", "citations": [SOURCE]}], stream)
    )
    talk = DOORS["responses"](clients, f"{api}-model", stream=stream)
    talk.say("What is it?")
    assert [(each.url, each.end_index) for each in talk.reply.output[0].content[0].annotations] == [
        (SOURCE["url"], 4)
    ]


def test_a_citation_that_arrives_ahead_of_its_text_is_kept(clients, provider):
    note = {"type": "url_citation", "url_citation": SOURCE | {"start_index": 0, "end_index": 4}}
    early, text = chunk({"annotations": [note]}), chunk({"content": "Tea."}, "stop")
    provider.script(Raw([sse(early, done=False), 0.2, sse(text)]))
    talk = DOORS["responses"](clients, "chat-model", stream=True)
    talk.say("What is it?")
    assert [each.url for each in talk.reply.output[0].content[0].annotations] == [SOURCE["url"]]


@pytest.mark.parametrize("door", ["messages", "responses"])
@pytest.mark.parametrize("reason", ["model_length", "insufficient_system_resource"])
def test_a_reply_that_was_cut_off_does_not_pass_for_whole(connect, provider, reason):
    provider.script(Says("Once upon", finish_reason=reason))
    assert connect("chat-model").say("Tell a story.").ending == "length"


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("chat-model", Says("Once upon", finish_reason="error")),
        ("responses-model", answers({"status": "failed", "output": []})),
    ],
)
def test_nor_does_one_that_failed(connect, provider, model, reply):
    provider.script(reply)
    with pytest.raises(ERRORS, match="before the reply was complete"):
        connect(model).say("Tell a story.")


def test_the_signature_on_another_apis_reasoning_is_streamed_as_a_delta(clients, provider):
    provider.script(Says("Yes.", message_extra={"reasoning_content": "Hm."}))
    talk = DOORS["messages"](clients, "chat-model", stream=True)
    talk.say("Sure?", think=True)
    assert [event.signature for event in talk.events if event.type == "signature"] == ["toolbridge"]


@pytest.mark.parametrize("prefix", ["vertex_ai/", "us."])
def test_two_makers_behind_one_prefix_do_not_share_reasoning(clients, provider, prefix):
    provider.script(Thinks("Yes.", thought="c2ln"))
    talk = DOORS["chat"](clients, f"{prefix}alpha-1", stream=False)
    for model in ("alpha-1", "alpha-2", "beta-1"):
        talk.say("Sure?", model=prefix + model)
    assert ["c2ln" in str(request) for request in provider.requests] == [False, True, False]


def test_a_generated_image_is_not_lost_without_a_word(clients, provider, stream):
    image = {"type": "image_generation_call", "id": "ig_1", "result": "AAAA"}
    response = {"status": "completed", "output": [image]}
    provider.script(
        then=Raw(sse({"type": "response.completed", "response": response})) if stream else answers(response)
    )
    request = {
        "model": "responses-model",
        "messages": [{"role": "user", "content": "Draw."}],
        "stream": stream,
    }
    reply = clients.openai.chat.completions.create(**request)
    assert "data:image/png;base64,AAAA" in str(list(reply) if stream else reply)
    with pytest.raises(ERRORS, match="an image"):
        DOORS["messages"](clients, "responses-model", stream=stream).say("Draw.")


def test_the_next_round_runs_in_the_same_container(clients, provider, rig):
    asks = {"type": "tool_use", "id": "t1", "name": "rig__now", "input": {}}
    provider.script(answers({"content": [asks], "stop_reason": "tool_use", "container": {"id": "box"}}))
    DOORS["messages"](clients, "messages-model", stream=False).say("Time?")
    assert [request.get("container") for request in provider.requests] == [None, "box"]
