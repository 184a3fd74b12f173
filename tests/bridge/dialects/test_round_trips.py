"""What a provider wants back gets back to it unchanged, and to no other."""

import json
import re
import uuid

import pytest

from support.apis import Fails, Thinks
from support.chat import Chat
from support.model import Raw, Says, call, calls, chunk, sse


def assistant_messages(provider):
    return [message for message in provider.requests[-1]["messages"] if message["role"] == "assistant"]


def thoughts(provider):
    return [value for kind, value in provider.seen() if kind == "thought"]


@pytest.mark.parametrize("vendor", ["google", "vertex"])
@pytest.mark.parametrize("name", ["rig__now", "pick"])
def test_geminis_signature_stays_on_its_call(connect, provider, vendor, name):
    signature = {vendor: {"thought_signature": "c2ln"}}
    provider.script(calls(call(name, extra_content=signature)))
    talk = connect("gemini-3-pro", tools=["pick"])
    if (seen := talk.say("Go.")).calls:
        talk.answer(seen, "blue")
    assert assistant_messages(provider)[0]["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize("pieces", [["Need ", "time."], [""]])
def test_deepseeks_reasoning_is_replayed_even_if_empty(bridge, provider, pieces):
    deltas = [
        *({"reasoning_content": piece} for piece in pieces),
        {"tool_calls": [call("rig__now") | {"index": 0}]},
    ]
    provider.script(Raw(sse(*map(chunk, deltas))))
    assert Chat(bridge.client, stream=True, model="my-deepseek").say("Time?").content == "noon"
    assert (assistant_messages(provider)[0]["reasoning_content"], provider.refusals) == ("".join(pieces), [])


def test_no_reasoning_or_empty_text_is_added_to_a_call(connect, provider):
    provider.script(calls(entry := call("rig__now")))
    connect("chat-model").say("Time?")
    assert assistant_messages(provider) == [{"role": "assistant", "content": None, "tool_calls": [entry]}]


def test_empty_and_redacted_thinking_is_replayed_in_order(connect, provider):
    redacted = {"type": "redacted_thinking", "data": "eHg="}
    provider.script(
        Thinks(tool_calls=[call("rig__now", id="t1")], thought="", message_extra={"blocks": [redacted]})
    )
    assert connect("messages-model").say("Time?").text == "noon"
    thinking, *rest = assistant_messages(provider)[0]["content"]
    assert (thinking["thinking"], provider.refusals) == ("", [])
    assert rest == [redacted, {"type": "tool_use", "id": "t1", "name": "rig__now", "input": {}}]


def test_unstored_reasoning_is_replayed_with_its_encrypted_content(connect, provider):
    provider.script(Thinks(tool_calls=[call("rig__now", id="c1")]))
    assert connect("responses-model").say("Time?").text == "noon"
    reasoning, entry, output = provider.requests[1]["input"][-3:]
    assert (provider.requests[0]["store"], provider.refusals) == (False, [])
    assert reasoning["encrypted_content"]
    assert (entry["call_id"], output["call_id"], output["output"]) == ("c1", "c1", "noon")


def test_a_model_that_refuses_to_encrypt_is_not_asked_again(bridge, provider, new_model):
    provider.script(Fails(400, "Encrypted content is not supported with this model."), then="Hello.")
    chat = Chat(bridge.client, model=f"responses-{new_model}")
    chat.say("Hello.")
    chat.say("Hello again.")
    assert ["include" in request for request in provider.requests] == [True, False, False]


def test_empty_ids_get_nine_letters_or_digits(connect, provider):
    nameless = [
        call("rig__now") | {"id": ""},
        call("rig__add", {"x": 1}) | {"id": ""},
        call("rig__now", id="abcDEF123"),
    ]
    provider.script(calls(*nameless))
    assert connect("mistral-large").say("Go.").text == "noon | 2 | noon"
    ids = [entry["id"] for entry in assistant_messages(provider)[0]["tool_calls"]]
    assert (len(set(ids)), ids[2], provider.refusals) == (3, "abcDEF123", [])
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)


MODELS = [
    "messages-model",
    "responses-model",
    "gemini-3-pro",
    "deepseek-reasoner",
    "mistral-large",
    "chat-model",
]


def test_a_conversation_can_move_between_providers(connect, provider):
    """Each makes ids that another refuses, and reuses them."""
    ids = {
        "chat-model": "functions.now:0",
        "responses-model": "call_" + "x" * 35,
        "mistral-large": "abcDEF123",
    }
    talk = connect("", tools=["pick"])
    for model in [*MODELS, MODELS[0]]:
        extra = {"extra_content": {"google": {"thought_signature": "c2ln"}}} if "gemini" in model else {}
        entry = call("rig__now", id=ids.get(model, "call_0"), **extra)
        provider.script(
            Thinks(tool_calls=[entry], thought=model), Thinks(f"Noon, says {model}.", thought=model)
        )
        assert talk.say("Time?", model=model).text == f"Noon, says {model}."
        assert (set(thoughts(provider)), provider.refusals) == ({model}, [])
    assert provider.results() == ["noon"] * 7
    assert len(thoughts(provider)) == 3


def test_reasoning_that_the_provider_no_longer_takes_is_dropped_once(connect, provider):
    talk = connect("messages-model", extra_headers={"x-toolbridge-conversation": str(uuid.uuid4())})
    provider.script(
        Thinks(tool_calls=[call("rig__now")]), Thinks("Noon."), Thinks("Yes.", thought="New."), "Bye."
    )
    talk.say("Time?")
    talk.system = "The system text has changed, and the signatures with it."
    talk.say("Sure?")
    assert talk.say("Thanks.").text == "Bye."
    assert (len(provider.refusals), thoughts(provider), provider.results()) == (1, ["New."], ["noon"])


def test_reasoning_is_kept_with_the_tools_off(connect, provider):
    provider.script(Thinks(tool_calls=[call("pick")]))
    talk = connect("messages-model:notools", tools=["pick"], think=True)
    talk.answer(talk.say("Pick."), "blue")
    assert (thoughts(provider), "thinking" in provider.requests[-1]) == (["Let me think."], True)


def test_another_apis_reasoning_is_shown_and_never_sent_on(connect, provider, door):
    provider.script(Says("Noon.", message_extra={"reasoning_content": "Pondering."}), "Yes.")
    talk = connect("deepseek-reasoner", think=True)
    talk.say("Time?")
    assert "Pondering." in talk.reply.model_dump_json(warnings=False)
    talk.say("Sure?", model="messages-model" if door == "messages" else "responses-model")
    assert ("Pondering." in json.dumps(provider.requests[-1]), provider.refusals) == (False, [])
