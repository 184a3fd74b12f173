"""What a client is told of a hold, over every pair of a door and an upstream, streamed and not."""

import pytest

from support.console import console_api
from support.doors import ERRORS
from support.model import call, calls


def test_the_user_is_told_of_an_operators_denial(talk, provider, bridge):
    provider.script(calls(call("rig__delete", {"key": "k"})), "It stays.", "Welcome.")
    code = talk.say("Delete it.").code
    card = console_api(bridge, "held").json()["held"][0]
    console_api(bridge, "held/decide", {"id": card["id"], "decision": "denied"})
    told = talk.say(f"approve {code}").text
    assert (told.startswith("An operator denied"), told.endswith("It stays.")) == (True, True)
    talk.say("Thanks.")
    assert "an operator of the bridge" in str(provider.seen())


def test_a_hold_fails_a_request_that_waits_for_a_forced_call(talk, provider):
    provider.script(calls(call("rig__delete", {"key": "k"})))
    with pytest.raises(ERRORS, match="needs your approval"):
        talk.say("Delete it.", tools=["final_result"], force=True)
