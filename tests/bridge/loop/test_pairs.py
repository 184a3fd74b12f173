"""The loop's scenarios, each over all nine pairs of a door and an upstream, streamed and not."""

import json

import pytest
from pydantic import BaseModel

from support.apis import Fails, Thinks
from support.doors import ERRORS
from support.model import Says, call, calls

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = f"data:image/png;base64,{PNG}"


class Answer(BaseModel):
    time: str


def usage(prompt, completion, cached):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def test_a_plain_reply(talk, provider):
    provider.script("Hello there, you.")
    assert talk.say("Hello.")[:4] == ("Hello there, you.", [], "stop", (10, 5, 0))
    assert provider.seen() == [("system", talk.system), ("user", "Hello.")]
    assert "rig__now" in provider.offered()


def test_several_rounds_are_one_reply(talk, provider):
    provider.script(
        calls(call("rig__now"), call("rig__add", {"x": 1}), content="Looking."),
        calls(call("rig__add", {"x": 2})),
    )
    seen = talk.say("What time is it?")
    assert seen[:3] == ("Looking.\n\n3", [], "stop")
    assert provider.results() == ["noon", "2", "3"]
    assert not talk.stream or talk.streamed_text() == seen.text


def test_usage_is_summed_with_the_cached_tokens(talk, provider):
    provider.script(
        calls(call("rig__now"), usage=usage(100, 10, 0)), Says("Noon.", usage=usage(130, 20, 100))
    )
    assert talk.say("Time?").usage == (230, 30, 100)


def test_an_agent_gets_the_last_rounds_input(talk, provider):
    provider.script(
        calls(call("rig__now"), usage=usage(100, 10, 0)), Says("Noon.", usage=usage(130, 20, 100))
    )
    assert talk.say("Time?", tools=["pick"]).usage == (130, 30, 100)


def test_the_next_turn_extends_the_last_request(talk, provider):
    provider.script(calls(call("rig__now"), content="Looking."), "It is noon.", "Yes.")
    talk.say("Time?")
    talk.say("Sure?")
    assert provider.seen(2) == [*provider.seen(1), ("assistant", "It is noon."), ("user", "Sure?")]
    assert provider.offered(2) == provider.offered(0)


def test_bad_calls_are_results(talk, provider, rig):
    failing = call(
        "rig__reply", {"result": {"isError": True, "content": [{"type": "text", "text": "no such row"}]}}
    )
    provider.script(calls(call("get_moon"), call("rig__add", {"x": "many"}), failing), "Sorry.")
    assert talk.say("Go.").text == "Sorry."
    assert [text.startswith("Error") for text in provider.results()] == [True] * 3
    assert rig.ran() == ["reply"]


def test_a_clients_call_goes_to_the_client(talk, provider):
    provider.script(calls(call("pick", {"shade": "dark"}), content="Picking."))
    seen = talk.say("Pick one.", tools=["pick"])
    assert (seen.text, seen.calls[0][1:], seen.ending) == ("Picking.", ("pick", {"shade": "dark"}), "calls")
    assert talk.answer(seen, "blue", tools=["pick"]).text == "blue"


def test_a_mixed_reply_is_one_reply_to_the_model(talk, provider, rig):
    provider.script(calls(call("rig__now"), call("pick"), call("rig__add", {"x": 1})))
    seen = talk.say("Do it all.", tools=["pick"])
    assert ([name for _, name, _ in seen.calls], rig.ran()) == (["pick"], ["now"])
    assert talk.answer(seen, "blue", tools=["pick"]).text == "noon | blue | 2"
    talk.say("Thanks.", tools=["pick"])
    assert (provider.results(), rig.ran()) == (["noon", "blue", "2"], ["now", "add"])


@pytest.mark.parametrize("force", [True, "rig__now"])
def test_a_forced_choice_holds_for_one_round(talk, provider, force):
    provider.script(calls(call("rig__now")))
    assert talk.say("Time?", force=force).text == "noon"
    assert (provider.is_forced(0), provider.is_forced(1)) == (True, False)


def test_the_round_limit_ends_the_turn(talk, provider):
    provider.script(then=lambda body: calls(call("rig__now")))
    seen = talk.say("Go on for ever.")
    assert ("limit of 4 tool rounds" in seen.text, seen.ending) == (True, "stop")
    provider.script("Done.")
    assert talk.say("Stop.").text == "Done."


def test_a_destructive_call_waits_for_the_user(talk, provider, rig):
    provider.script(calls(call("rig__delete", {"key": "k"}), content="Deleting."), "Gone.", "Welcome.")
    held = talk.say("Delete k.")
    assert (rig.ran(), held.ending) == ([], "stop")
    assert talk.say(f"approve {held.code}").text == "Gone."
    talk.say("Thanks.")
    assert rig.ran() == ["delete"]
    assert held.code not in json.dumps(provider.requests)
    assert provider.seen(2)[:-2] == provider.seen(1)


def test_reasoning_goes_back_whole_in_every_round_and_turn(talk, provider):
    provider.script(
        Thinks(tool_calls=[call("rig__now")], thought="First."),
        Thinks(tool_calls=[call("pick")], thought="Second."),
        Thinks("Blue at noon.", thought="Third."),
        "Welcome.",
    )
    talk.options |= {"tools": ["pick"], "think": True}
    assert talk.answer(talk.say("Time and colour?"), "blue").text == "Blue at noon."
    talk.say("Thanks.")
    assert [value for kind, value in provider.seen() if kind == "thought"] == ["First.", "Second.", "Third."]


def test_images_reach_the_model_from_the_user_and_from_a_tool(talk, provider):
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": PNG}]}
    provider.script(calls(call("rig__reply", {"result": result}), call("rig__now")), "A dot.")
    assert talk.say(talk.image(IMAGE)).text == "A dot."
    assert [value for kind, value in provider.seen() if kind == "image"] == [IMAGE, IMAGE]


def test_parse_gets_the_last_round_alone(talk, provider):
    provider.script(calls(call("rig__now"), content="Looking."), '{"time": "noon"}')
    assert talk.say("Time?", format=Answer).parsed == Answer(time="noon")
    assert '"time"' in json.dumps(provider.requests[-1])


def test_a_reply_that_is_cut_off_says_so(talk, provider, door):
    provider.script(Says("It was a dark and", finish_reason="length"))
    assert talk.say("Tell a story.")[:3] == ("It was a dark and", [], "length")


def test_the_tools_can_be_switched_off(talk, provider):
    provider.script("Hello.")
    talk.say("Hello.", model=f"{talk.model}:notools")
    assert (provider.offered(), provider.requests[0]["model"]) == ([], talk.model)


@pytest.mark.parametrize("status", [400, 401, 429, 529])
def test_an_error_keeps_its_status_and_words_in_the_doors_shape(talk, provider, door, status):
    provider.script(Fails(status, "Not today.", headers={"retry-after": "7"}))
    with pytest.raises(ERRORS, match="Not today") as raised:
        talk.say("Hello.")
    response = raised.value.response
    assert (response.status_code, response.headers["retry-after"]) == (status, "7")
    assert response.json().keys() == ({"type", "error", "request_id"} if door == "messages" else {"error"})
    assert response.json()["error"]["type"]


def test_an_error_after_a_write_names_it(talk, provider, rig):
    provider.script(
        calls(call("rig__put", {"key": "k", "value": "v"}), content="Storing."), Fails(529, "Overloaded.")
    )
    with pytest.raises(ERRORS, match=r"Overloaded.*rig__put"):
        talk.say("Store it.")
    assert rig.ran() == ["put"]


def test_overflow_turns_old_results_into_stubs(talk, provider):
    provider.script(
        calls(call("rig__repeat", {"text": "long ", "times": 400})),
        "Read.",
        Fails(400, "prompt is too long"),
        "Fine.",
    )
    talk.say("Read it.")
    assert talk.say("And now?").text == "Fine."
    assert "read_result" in provider.results()[0]


def test_a_history_that_the_bridge_has_no_record_of_is_accepted(connect, api, provider):
    talk = connect(f"{api}-model", tools=["pick"], think=True)
    provider.script(Thinks("Looking.", [call("rig__now")]), Thinks(tool_calls=[call("pick")]))
    seen = talk.say("Time and colour?")
    assert talk.answer(seen, "blue", extra_headers={"x-toolbridge-user": "a stranger"}).text == "blue"


def test_a_regenerated_reply_has_its_own_rounds(talk, provider):
    provider.script(
        calls(call("rig__add", {"x": 1})), "Two.", calls(call("rig__add", {"x": 5})), "Six.", "Yes."
    )
    talk.say("Add.")
    talk.regenerate()
    talk.say("Sure?")
    assert provider.results() == ["6"]
