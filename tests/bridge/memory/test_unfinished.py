"""However a turn ends, the next one knows what it wrote."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from support.apis import Fails
from support.chat import Chat
from support.doors import ERRORS
from support.model import call, calls, fails
from support.rig import Rig
from support.sidecar import eventually
from toolbridge import Bridge
from toolbridge.store.sqlite import SqliteStore

BUSY = fails(503, "Busy.")


def put(key="k", **arguments):
    return call("rig__put", {"key": key, "value": "v"} | arguments)


def fails_after(model, chat, *replies, question="Store it."):
    model.script(*replies, BUSY)
    with pytest.raises(openai.APIError):
        chat.say(question)


def remembered(model, chat):
    model.script("It did.")
    chat.say("Did that work?")
    return model.results()


async def stalls(body):
    await asyncio.sleep(60)


@pytest.mark.parametrize("kept", [None, "Let me", "Let me store it.\n\nIt is"])
def test_a_write_is_known_after_the_provider_fails(talk, provider, rig, kept):
    provider.script(calls(put(), content="Let me store it."), Fails(400, "No."))
    with pytest.raises((*ERRORS, RuntimeError)):
        talk.say("Store it.")
    talk.history += [{"role": "assistant", "content": kept}] if kept else []
    provider.script("It did.", "Bye.")
    talk.say("Did that work?")
    talk.say("Thanks.")
    assert provider.results(0) == ["stored k"]
    assert provider.seen(1)[: len(provider.seen(0))] == provider.seen(0)
    assert str(provider.seen(0)).count("Let me") == 1
    assert rig.ran() == ["put"]


def test_a_write_is_known_when_the_client_joins_the_two_questions(chat, model):
    fails_after(model, chat, calls(put()))
    chat.messages.pop()
    model.script("It did.", "Bye.")
    chat.say([{"type": "text", "text": text} for text in ("Store it.", "Did that work?")])
    chat.say("Thanks.")
    assert model.results(0) == model.results(1) == ["stored k"]


def test_several_unfinished_turns_in_a_row_are_all_known(chat, model):
    fails_after(model, chat, calls(put("a")))
    fails_after(model, chat, question="Well?")
    chat.messages.append({"role": "assistant", "content": "I"})
    fails_after(model, chat, calls(put("b")), question="And b.")
    assert remembered(model, chat) == remembered(model, chat) == ["stored a", "stored b"]


def test_a_write_is_known_when_only_the_start_of_a_finished_reply_arrived(chat, model):
    model.script(calls(put()), "It is stored now.")
    chat.say("Store it.")
    chat.messages[-1]["content"] = "It is"
    assert remembered(model, chat) == ["stored k"]


def test_an_approved_call_is_known_with_what_followed_it(chat, model, rig):
    model.script(calls(call("rig__delete", {"key": "k"})))
    chat.say("Delete it.")
    code = chat.code
    fails_after(model, chat, calls(put()), question=f"approve {code}")
    assert remembered(model, chat) == remembered(model, chat) == ["deleted k", "stored k"]
    assert code not in str(model.requests) and rig.ran() == ["delete", "put"]


def test_an_approved_call_keeps_its_result_when_part_of_the_reply_is_resent(chat, model, rig):
    model.script(calls(call("rig__delete", {"key": "k"})))
    chat.say("Delete it.")
    fails_after(model, chat, question=f"approve {chat.code}")
    chat.messages.append({"role": "assistant", "content": "It is"})
    assert (remembered(model, chat), rig.ran()) == (["deleted k"], ["delete"])


def test_a_hang_up_during_the_write_leaves_it_known_as_uncertain(sidecar, model, rig):
    chat = Chat(sidecar.client)
    chat.messages.append({"role": "user", "content": "Store it."})
    model.script(calls(put(seconds=60), put("later"), content="Wait."))
    with sidecar.client.chat.completions.create(model="m", messages=chat.messages, stream=True):
        eventually(rig.ran)
    first, second = remembered(model, chat)
    assert "outcome unknown" in first and "changed nothing" in second


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_write_is_known_after_the_bridge_has_died(start, model, tmp_path, ending):
    servers = {"rig": Rig(tmp_path).entry}
    bridge = start(servers, http={"drain_timeout_s": 0.1})
    chat = Chat(bridge.client)
    model.script(calls(put()), stalls)
    with ThreadPoolExecutor() as threads:
        turn = threads.submit(chat.say, "Store it.")
        eventually(lambda: len(model.requests) == 2)
        getattr(bridge.process, ending)()
        assert isinstance(turn.exception(), openai.APIError)
    chat.client = start(servers).client
    assert remembered(model, chat) == ["stored k"]


def test_a_named_conversation_may_drop_the_question_too(sidecar, model):
    chat = Chat(sidecar.client, extra_headers={"X-Toolbridge-Conversation": "dropped"})
    fails_after(model, chat, calls(put()))
    chat.messages.pop()
    assert remembered(model, chat) == remembered(model, chat) == ["stored k"]
    assert model.requests[0]["messages"][1]["content"] == "Store it."


@pytest.mark.parametrize("goes_on_from", ["the last whole response", "the unfinished one"])
def test_a_chain_of_responses_knows_the_write(sidecar, model, goes_on_from):
    create = sidecar.client.responses.create
    model.script("Hello.", calls(put(), content="Wait."), BUSY, "It did.")
    ids = [create(model="m", input="Hi.").id]
    events = create(model="m", input="Store it.", previous_response_id=ids[0], stream=True)
    ids.append(next(events).response.id)
    with pytest.raises(openai.APIError):
        list(events)
    create(model="m", input="Did that work?", previous_response_id=ids[goes_on_from == "the unfinished one"])
    assert model.results() == ["stored k"]


@pytest.mark.parametrize("second_writes", [False, True])
def test_equal_unfinished_turns_do_not_get_each_others_results(sidecar, model, second_writes):
    first, second = (Chat(sidecar.client, system=f"Equal, {second_writes}.") for _ in range(2))
    fails_after(model, first, calls(put("private")))
    fails_after(model, second, *[calls(put())] * second_writes)
    assert remembered(model, second) == []
    sent = str(model.requests[0]["messages"])
    assert "private" not in sent and "may have called rig__put" in sent


@pytest.mark.anyio
async def test_all_that_turns_store_of_a_user_goes_when_they_are_forgotten(start, model, tmp_path):
    path = tmp_path / "store.db"
    bridge = start({"rig": Rig(tmp_path).entry}, store=str(path))
    chat = Chat(bridge.client, extra_headers={"X-Toolbridge-User": "ada", "X-Toolbridge-Conversation": "c"})
    fails_after(model, chat, calls(call("rig__repeat", {"text": "private", "times": 20_000}), put("private")))
    model.script(calls(call("rig__delete", {"key": "private"})))
    chat.say("Delete the private one.")
    chat.say(f"approve {chat.code}")
    bridge.stop()

    def private_keys():
        with closing(sqlite3.connect(path)) as db:
            return {key for key, value in db.execute("select key, value from fields") if b"private" in value}

    assert private_keys()
    store = SqliteStore(str(path), 60)
    await store.forget("ada")
    await store.close()
    assert private_keys() == set()


@pytest.mark.anyio
async def test_the_library_knows_a_write_after_its_stream_is_left(model, tmp_path):
    config = {"mcpServers": {"rig": Rig(tmp_path).entry}, "store": str(tmp_path / "store.db")}
    messages = [{"role": "user", "content": "Store it."}]
    model.script(calls(put()), "It is stored now.", "It did.")
    async with (
        Bridge.open(config | {"selection": {"model": False}}) as bridge,
        openai.AsyncOpenAI(base_url=model.url, api_key="k") as client,
    ):
        chunks = bridge.stream(client, model="m", messages=messages)
        async for chunk in chunks:
            if chunk.choices[0].delta.content:
                break
        await chunks.aclose()
        await bridge.chat(client, model="m", messages=[*messages, {"role": "user", "content": "Well?"}])
    assert model.results() == ["stored k"]
