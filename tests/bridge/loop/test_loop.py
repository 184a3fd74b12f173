"""The rules of the tool loop, streamed and not."""

import json

import openai
import pytest

from support.chat import Chat, function
from support.model import Says, call, calls, fails

PICK = function("pick_color")


def named(name):
    return {"type": "function", "function": {"name": name}}


def test_a_tool_round_is_one_reply_with_no_calls_for_the_client(chat, model):
    model.script(calls(call("rig__add", {"x": 1}), content="Checking."), "It is 2.")
    message = chat.say("What follows 1?")
    assert (message.content, message.tool_calls or None) == ("Checking.\n\nIt is 2.", None)
    assert chat.finish_reason == "stop"
    assert model.results() == ["2"]
    if chat.stream:
        choices = [choice for chunk in chat.chunks for choice in chunk.choices]
        assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["stop"]
        assert [choice.delta.role for choice in choices if choice.delta.role] == ["assistant"]
        assert len({chunk.id for chunk in chat.chunks}) == 1


def test_rounds_follow_one_another(chat, model):
    model.script(calls(call("rig__add", {"x": 1})), calls(call("rig__add", {"x": 2})))
    assert chat.say("Count.").content == "3"
    assert model.requests[1]["messages"][2]["content"] is None


def usage(prompt, completion, cached):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


@pytest.mark.parametrize(("tools", "expected"), [([], usage(230, 30, 100)), ([PICK], usage(130, 30, 100))])
def test_usage_is_summed_except_for_an_agents_input(chat, model, tools, expected):
    model.script(calls(call("rig__now"), usage=usage(100, 10, 0)), Says("Noon.", usage=usage(130, 20, 100)))
    chat.say("Time?", tools=tools)
    reported = chat.completion.usage.model_dump(exclude_none=True)
    assert reported.pop("toolbridge") == usage(230, 30, 100) | {"rounds": 2}
    assert reported == expected
    assert not chat.stream or sum(chunk.usage is not None for chunk in chat.chunks) == 1


def test_unknown_fields_pass_both_ways(chat, model):
    signed = call("rig__now", extra_content={"google": {"thought_signature": "c2ln"}})
    last = Says("Noon.", message_extra={"mood": "calm"}, extra={"provider": "acme"})
    model.script(calls(signed, message_extra={"reasoning_content": "Need time."}), last)
    chat.messages.append({"role": "user", "content": "Time?", "weight": 1})
    message = chat.send(extra_body={"top_k": 3, "big": 2**70})
    assert all(
        (body["top_k"], body["big"], body["messages"][1]["weight"]) == (3, 2**70, 1)
        for body in model.requests
    )
    replayed = model.requests[1]["messages"][2]
    assert (replayed["reasoning_content"], replayed["tool_calls"]) == ("Need time.", [signed])
    assert (message.mood, (chat.chunks[-1] if chat.stream else chat.completion).provider) == ("calm", "acme")


def test_reads_run_together(chat, model):
    model.script(calls(*(call("rig__sleep", {"seconds": 0.5}) for _ in range(5))))
    chat.say("Wait.")
    spans = [json.loads(result) for result in model.results()]
    assert len(spans) == 5
    assert max(span["from"] for span in spans) < min(span["to"] for span in spans)


def test_parallel_tool_calls_off_runs_one_at_a_time(chat, model):
    model.script(calls(*(call("rig__sleep", {"seconds": 0.05}) for _ in range(2))))
    chat.say("Wait.", parallel_tool_calls=False)
    first, second = map(json.loads, model.results())
    assert first["to"] <= second["from"] + 0.001
    assert [body["parallel_tool_calls"] for body in model.requests] == [False, False]


def test_a_write_is_ordered_between_the_reads_around_it(chat, model):
    key = {"key": chat.messages[0]["content"]}
    slow_put = call("rig__put", key | {"value": "new", "seconds": 0.1})
    model.script(calls(call("rig__get", key | {"seconds": 0.2}), slow_put, call("rig__get", key)))
    chat.say("Store it.")
    assert model.results()[::2] == ["nothing", "new"]


def test_client_tools_pass_unchanged_and_win_clashes(chat, model, rig):
    theirs = [PICK, function("rig__add"), function("mcp__bridge__rig__now")]
    model.script(calls(call("rig__add", {"x": 1})))
    message = chat.say("Go.", tools=theirs)
    assert model.requests[0]["tools"][:3] == theirs
    assert "rig__get" in model.offered()
    assert "rig__now" not in model.offered()
    assert [entry.function.name for entry in message.tool_calls] == ["rig__add"]
    assert rig.ran() == []


def test_a_client_call_goes_to_the_client(chat, model):
    model.script(calls(call("pick_color", id="c1")))
    message = chat.say("Pick.", tools=[PICK])
    assert ([entry.id for entry in message.tool_calls], chat.finish_reason) == (["c1"], "tool_calls")
    assert chat.answer("red", tools=[PICK]).content == "red"


def test_a_mixed_reply_runs_in_order_around_the_clients_calls(chat, model, rig):
    chat.options["tools"] = [PICK]
    mixed = [call("rig__now"), call("pick_color"), call("rig__add", {"x": 1}), call("pick_color")]
    model.script(calls(*mixed))
    message = chat.say("Go.")
    assert [entry.id for entry in message.tool_calls] == [mixed[1]["id"], mixed[3]["id"]]
    assert rig.ran() == ["now"]
    assert chat.answer("red", "blue").content == "noon | red | 2 | blue"
    assert model.requests[-1]["messages"][2]["tool_calls"] == mixed
    assert chat.resend().content == "noon | red | 2 | blue"
    chat.say("Thanks.")
    assert model.requests[-1]["messages"][:7] == model.requests[-2]["messages"]
    assert rig.ran() == ["now", "add"]


def test_calls_after_one_that_the_client_abandons_do_not_run(chat, model, rig):
    model.script(calls(call("pick_color"), call("rig__put", {"key": "k", "value": "v"})))
    chat.say("Go.", tools=[PICK])
    chat.say("Never mind.", tools=[PICK])
    assert (len(model.results()), rig.ran()) == (2, [])


def calls_when_forced(body):
    return "Done." if body.get("tool_choice") in (None, "auto") else calls(call("rig__now"))


@pytest.mark.parametrize("choice", ["required", named("rig__now")])
def test_a_forced_choice_is_lifted_once_a_tool_has_run(chat, model, choice):
    model.script(then=calls_when_forced)
    assert chat.say("Time?", tool_choice=choice).content == "Done."
    assert [body["tool_choice"] for body in model.requests] == [choice, "auto"]


def test_a_search_or_an_invalid_call_does_not_lift_it(chat, model):
    model.script(
        calls(call("search_tools", {"query": "time"})), calls(call("rig__add")), then=calls_when_forced
    )
    chat.say("Time?", tool_choice="required")
    assert [body["tool_choice"] for body in model.requests] == ["required"] * 3 + ["auto"]


def test_with_client_tools_it_holds_until_one_of_them_is_called(chat, model):
    model.script(calls(call("rig__now")), calls(call("pick_color")))
    assert chat.say("Go.", tools=[PICK], tool_choice="required").tool_calls[0].function.name == "pick_color"
    assert [body["tool_choice"] for body in model.requests] == ["required", "required"]


def test_allowed_tools_limits_what_runs(chat, model, rig):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("rig__now")]}}
    model.script(calls(call("rig__add", {"x": 1})), calls(call("rig__now")))
    chat.say("Time?", tool_choice=choice)
    assert rig.ran() == ["now"]
    assert [body["tool_choice"]["allowed_tools"]["mode"] for body in model.requests] == [
        "required",
        "required",
        "auto",
    ]


def test_choice_none_keeps_the_block_and_runs_nothing(chat, model, rig):
    model.script(calls(call("rig__now")), "Fine.")
    assert chat.say("Time?", tool_choice="none").content == "Fine."
    assert ("rig__now" in model.offered(), rig.ran()) == (True, [])


def test_an_endless_loop_ends_at_the_round_limit(chat, model):
    model.script(then=lambda body: calls(call("rig__now")))
    assert "limit of 12 tool rounds" in chat.say("Loop.").content
    assert (len(model.requests), chat.finish_reason) == (12, "stop")
    model.script("Going on.")
    chat.say("Continue.")
    assert len(model.results()) == 12


def test_calls_beyond_the_limit_of_one_reply_are_refused(chat, model, rig):
    model.script(calls(*(call("rig__now") for _ in range(130))), "Done.")
    chat.say("Many.")
    assert len(rig.ran()) == 128
    assert ["at most 128 calls" in result for result in model.results()] == [False] * 128 + [True] * 2


def test_under_a_response_format_only_the_last_round_is_shown(chat, model):
    chat.options["response_format"] = {"type": "json_object"}
    model.script(calls(call("rig__now"), content="Let me look."), '{"time": "noon"}')
    assert chat.say("Time?").content == '{"time": "noon"}'
    model.script(then=lambda body: calls(call("rig__now")))
    message = chat.say("Loop.")
    assert (message.content or None, "limit" in message.refusal) == (None, True)


@pytest.mark.parametrize(
    "switch", [{"model": "m:notools"}, {"extra_headers": {"X-Toolbridge-Tools": "none"}}]
)
def test_tools_can_be_switched_off(chat, model, switch):
    model.script("Hello.")
    assert chat.say("Hi.", **switch).content == "Hello."
    assert (model.requests[0]["model"], model.requests[0]["messages"]) == ("m", chat.messages[:2])
    assert "tools" not in model.requests[0]


def test_the_header_narrows_what_is_offered_and_what_runs(chat, model, rig):
    model.script(
        calls(call("rig__put", {"key": "k", "value": "v"}), call("rig__now"), call("rig__get", {"key": "?"}))
    )
    chat.say("Go.", extra_headers={"X-Toolbridge-Tools": "read-only, rig__g*, rig__put"})
    assert (model.offered(), rig.ran()) == (["rig__get", "read_result", "run_script"], ["get"])
    chat.say("And with every tool?")
    assert "rig__put" in model.offered()


def test_several_replies_need_the_tools_off(sidecar, model):
    with pytest.raises(openai.BadRequestError, match=":notools") as refusal:
        Chat(sidecar.client).say("Hi.", n=2)
    assert refusal.value.param == "n"
    chat = Chat(sidecar.client)
    chat.say("Hi.", n=2, model="m:notools")
    assert [choice.index for choice in chat.completion.choices] == [0, 1]


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500, 503])
def test_an_upstream_error_keeps_its_status_and_message(chat, model, status):
    model.script(calls(call("rig__now")), fails(status, "Not today.", "nope", **{"retry-after": "7"}))
    with pytest.raises(openai.APIStatusError) as refusal:
        chat.say("Time?")
    assert (refusal.value.status_code, refusal.value.response.headers["retry-after"]) == (status, "7")
    assert refusal.value.body == {
        "message": "Not today.",
        "type": "provider_error",
        "param": None,
        "code": "nope",
    }


def test_an_error_after_text_has_streamed_comes_in_the_stream(sidecar, model):
    model.script(calls(call("rig__now"), content="Checking."), fails(500, "Not today."))
    with pytest.raises(openai.APIError, match="Not today"):
        Chat(sidecar.client, stream=True).say("Time?")
