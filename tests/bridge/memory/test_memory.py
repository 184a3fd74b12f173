"""Rounds that the client never saw come back next turn, in their own conversation and no other."""

import json
import re

import openai
import pytest

from support.chat import Chat
from support.model import call, calls, fails
from support.rig_server import READ, tool

NAMED = {"extra_headers": {"X-Toolbridge-Conversation": "c1"}}


def looks_up(model, chat, secret, question="Look it up.", answer="Done."):
    model.script(calls(call("rig__repeat", {"text": secret, "times": 1})), answer)
    chat.say(question)


def remembered(model, chat):
    model.script("Fine.")
    chat.say("And now?")
    return model.results()


def test_the_next_request_extends_the_last(chat, model):
    looks_up(model, chat, "first")
    before = model.requests[-1]
    assert remembered(model, chat) == ["first"]
    after = model.requests[0]
    assert after["tools"] == before["tools"]
    assert after["messages"][: len(before["messages"])] == before["messages"]


def test_a_history_that_the_bridge_has_never_seen_works(chat, model):
    chat.messages += [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    assert remembered(model, chat) == []
    assert model.requests[0]["messages"] == chat.messages[:-1]


def twins(sidecar, name, **second):
    return Chat(sidecar.client, system=name), Chat(sidecar.client, system=name, **second)


def test_twins_that_cannot_be_told_apart_get_no_rounds(sidecar, model):
    first, second = twins(sidecar, "Twins.")
    looks_up(model, first, "first")
    looks_up(model, second, "second")
    assert remembered(model, first) == remembered(model, second) == []


def test_a_twin_that_ran_nothing_gets_nothing(sidecar, model):
    first, second = twins(sidecar, "One idle twin.")
    looks_up(model, first, "first")
    model.script("Done.")
    second.say("Look it up.")
    assert remembered(model, second) == []


def test_a_late_twin_does_not_strip_a_conversation_that_has_moved_on(sidecar, model):
    first, late = twins(sidecar, "A late twin.")
    looks_up(model, first, "first")
    assert remembered(model, first) == ["first"]
    looks_up(model, late, "late")
    assert remembered(model, first) == ["first"]
    assert remembered(model, late) == []


@pytest.mark.parametrize(
    "difference",
    [
        {"user": "bob"},
        {"extra_headers": {"X-Toolbridge-User": "bob"}},
        {"extra_headers": {"Authorization": "Bearer another-key"}},
        NAMED,
    ],
    ids=["body", "header", "credential", "conversation"],
)
def test_twins_of_different_callers_each_keep_their_own(sidecar, model, difference):
    first, second = twins(sidecar, f"Apart by {difference}.", **difference)
    if difference is NAMED:
        second.options["extra_headers"] = {"X-Toolbridge-Conversation": "apart"}
    looks_up(model, first, "first")
    looks_up(model, second, "second")
    assert (remembered(model, first), remembered(model, second)) == (["first"], ["second"])


def test_a_named_conversation_survives_trimming_and_changing_context(sidecar, model):
    chat = Chat(sidecar.client, **NAMED)
    looks_up(model, chat, "first", answer="One.")
    looks_up(model, chat, "second", question="Again.", answer="Two.")
    chat.messages[:4] = [
        {"role": "system", "content": "It is now a quarter past."},
        {"role": "user", "content": "<context>A page.</context>\nAgain."},
    ]
    assert remembered(model, chat) == ["second"]


def test_a_regenerated_reply_has_its_own_rounds(chat, model):
    looks_up(model, chat, "first")
    model.script(calls(call("rig__repeat", {"text": "second", "times": 1})), "Done again.")
    chat.resend()
    assert model.results(0) == []
    assert remembered(model, chat) == ["second"]


def test_an_edited_question_loses_the_rounds_of_the_old_one(chat, model):
    looks_up(model, chat, "first")
    chat.messages[1]["content"] = "Something else."
    assert remembered(model, chat) == []


OVERFLOW = fails(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded")


def test_on_overflow_old_results_become_stubs_that_can_be_read(chat, model):
    long = "word " * 1000 + "end"
    looks_up(model, chat, long)
    model.script(OVERFLOW, "Fine.")
    assert chat.say("And now?").content == "Fine."
    (stub,) = model.results()
    assert len(stub) < 400
    model.script(calls(call("read_result", json.loads(re.search(r"\{.*?\}", stub)[0]))), "Read.")
    chat.say("Read it again.")
    assert model.results() == [stub, long]


def test_overflow_is_tried_once_more_only(chat, model):
    looks_up(model, chat, "word " * 1000)
    model.script(then=OVERFLOW)
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        chat.say("And now?")
    assert len(model.requests) == 2


@pytest.mark.parametrize("retries", [1, 9])
def test_the_retries_of_a_turn_do_not_hide_the_turn_that_replaced_it(start, model, rig, retries):
    bridge = start({"rig": rig.entry})
    chat = Chat(bridge.client)

    def stores(key):
        model.script(calls(call("rig__put", {"key": key, "value": "v"})), then="Done.")
        return {"extra_headers": {"Idempotency-Key": key}}

    chat.say("Store it.", **stores("first"))
    for version in range(retries):
        # With another block, the retry's record differs from the first.
        bridge.run(call("rig__relist", {"replace": [tool("now", f"Version {version}.", READ)]}))
        model.script("Done.")
        chat.resend(extra_headers={"Idempotency-Key": "first"})
    chat.resend(**stores("second"))
    assert (remembered(model, chat), rig.ran().count("put")) == ([], 2)
    assert "may have called rig__put" in str(model.requests[0])
