"""Cutting a client's history into exchanges, and the key under which each reply's record is found."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.core.caller import Caller, Credentials, Identity, RequestOptions
from toolbridge.dialects.chat import CHAT
from toolbridge.memory.history import ClientHistory

pytestmark = pytest.mark.pure

ROLES = {"s": "system", "u": "user", "a": "assistant"}
ANYONE, NAMED = Caller(), Caller(options=RequestOptions(conversation="c1"))


def messages(*lines):
    return [{"role": ROLES[line[0]], "content": line[2:]} for line in lines]


def key(*lines, caller=ANYONE):
    return ClientHistory(messages(*lines), CHAT, caller).earlier[-1].key


histories = st.lists(st.builds("{} {}".format, st.sampled_from("sua"), st.text(max_size=4)), max_size=8)


@given(histories)
def test_the_exchanges_hold_every_message_in_order(lines):
    history = ClientHistory(messages(*lines), CHAT, ANYONE)
    exchanges = [*history.earlier, history.current]
    assert [item for each in exchanges for item in each.inputs + each.reply] == messages(*lines)
    assert all({item["role"] for item in each.reply} == {"assistant"} for each in history.earlier)
    assert not any(item["role"] == "assistant" for each in exchanges for item in each.inputs)


@given(histories, st.text(max_size=4), st.sampled_from([ANYONE, NAMED]))
def test_a_reply_is_looked_for_where_it_was_stored(lines, reply, caller):
    history = ClientHistory(messages(*lines, "u Go."), CHAT, caller)
    history.concluded(messages("a A draft."))
    assert history.concluded(messages(f"a {reply}")).key == key(*lines, "u Go.", f"a {reply}", caller=caller)


@pytest.mark.parametrize("kept", [" Noon.\n", "<think>Hm.</think>\nNoon."])
def test_what_clients_do_to_a_reply_does_not_change_its_key(kept):
    assert key("u Time?", f"a {kept}") == key("u Time?", "a Noon.")


@pytest.mark.parametrize("edited", range(5))
def test_an_edit_anywhere_makes_another_unnamed_conversation(edited):
    lines = ["s Be brief.", "u Hello.", "a Hi.", "u Time?", "a Noon."]
    assert key(*lines) != key(*lines[:edited], f"{lines[edited]}!", *lines[edited + 1 :])


def test_a_named_conversation_may_lose_its_start_and_change_its_system_message():
    whole = key("s Monday.", "u Hello.", "a Hi.", "u Time?", "a Noon.", caller=NAMED)
    assert key("s Tuesday.", "u Time?", "a Noon.", caller=NAMED) == whole


@pytest.mark.parametrize("conversation", [None, "c1"])
def test_no_two_callers_share_a_key(conversation):
    options = RequestOptions(conversation=conversation)
    callers = [
        Caller(options=options),
        Caller(Identity(key="x"), options=options),
        Caller(Identity(user="x"), options=options),
        Caller(credentials=Credentials(provider_key="x"), options=options),
        Caller(credentials=Credentials(forwarded={"x": "x"}), options=options),
        Caller(options=RequestOptions(conversation="c2")),
    ]
    assert len({key("u Time?", "a Noon.", caller=caller) for caller in callers}) == len(callers)


def test_replies_that_the_client_names_are_kept_apart_and_found_by_id():
    history = ClientHistory(messages("u Go.", "a One.", "a Two."), CHAT, ANYONE, {1: "first", 2: "second"})
    assert [each.key for each in history.earlier] == [history.key_of("first"), history.key_of("second")]
