"""What is carried from one API to another, what is refused, and what a profile changes on the way."""

import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from support.apis import Fails
from support.chat import Chat
from support.doors import DOORS
from support.model import Raw, Says, answers, call, calls, sse
from support.pictures import picture

USER = {"role": "user", "content": "Hello."}
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
GOOD = {
    "chat": {"messages": [USER]},
    "messages": {"messages": [USER], "max_tokens": 99},
    "responses": {"input": [USER]},
}
SEARCH = {
    "messages": {"type": "web_search_20250305", "name": "web_search"},
    "responses": {"type": "web_search"},
}


def post(bridge, door, model, **fields):
    return bridge.http.post(PATHS[door], json={"model": model} | GOOD[door] | fields)


def saying(part):
    return [USER, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": [part]}]


@pytest.mark.parametrize(
    ("door", "api", "fields", "named"),
    [
        ("chat", "messages", {"logit_bias": {"1": 5}}, "logit_bias"),
        ("chat", "messages", {"n": 2}, "n"),
        ("chat", "responses", {"stop": ["x"]}, "stop"),
        ("chat", "messages", {"messages": saying({"type": "input_audio", "input_audio": {}})}, "messages[2]"),
        ("chat", "messages", {"tools": [{"type": "custom", "custom": {"name": "c"}}]}, "tools"),
        ("messages", "responses", {"stop_sequences": ["x"]}, "stop_sequences"),
        ("messages", "chat", {"mcp_servers": [{"name": "s"}]}, "mcp_servers"),
        (
            "messages",
            "chat",
            {"messages": saying({"type": "image", "source": {"type": "file"}})},
            "messages[2]",
        ),
        ("messages", "messages", {"max_tokens": None}, "max_tokens"),
        ("messages", "messages", {"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ("responses", "chat", {"prompt": {"id": "p"}}, "prompt"),
        ("responses", "chat", {"input": [USER, {"type": "item_reference", "id": "msg_gone"}]}, "input[1]"),
        ("responses", "messages", {"text": {"verbosity": "low"}}, "text.verbosity"),
        ("responses", "chat", {"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        ("messages", "responses", {"tools": [{"type": [], "name": "t"}]}, "tools[0].type"),
        ("chat", "responses", {"tools": [{"type": "namespace"}], "tool_choice": "none"}, "tools[0].name"),
        ("responses", "responses", {"background": True}, "background"),
        ("responses", "responses", {"input": [{"type": "function_call"}]}, "input[0].call_id"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(bridge, provider, door, api, fields, named):
    reply = post(bridge, door, f"{api}-model:notools", **fields)
    assert (reply.status_code, reply.json()["error"]["type"], provider.requests) == (
        400,
        "invalid_request_error",
        [],
    )
    assert f"'{named}'" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("door", "api", "fields", "expected"),
    [
        (
            "chat",
            "messages",
            {"max_completion_tokens": 7, "stop": "x", "user": "u", "n": 1},
            {"max_tokens": 7, "stop_sequences": ["x"], "metadata": {"user_id": "u"}},
        ),
        (
            "chat",
            "messages",
            {"parallel_tool_calls": False, "tool_choice": "required"},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        (
            "chat",
            "responses",
            {"max_tokens": 70, "reasoning_effort": "low", "temperature": 0},
            {"max_output_tokens": 70, "reasoning": {"effort": "low"}, "temperature": 0},
        ),
        (
            "messages",
            "chat",
            {"stop_sequences": ["x"], "output_config": {"effort": "high"}},
            {"stop": ["x"], "max_tokens": 99, "reasoning_effort": "high"},
        ),
        ("responses", "chat", {"max_output_tokens": 7, "top_p": 0.5}, {"max_tokens": 7, "top_p": 0.5}),
        ("responses", "messages", {"tool_choice": "none"}, {"tool_choice": {"type": "none"}}),
    ],
)
def test_settings_are_carried(bridge, provider, door, api, fields, expected):
    assert post(bridge, door, f"{api}-model", **fields).status_code == 200
    assert {name: provider.requests[0].get(name) for name in expected} == expected


def test_a_hint_that_is_left_out_is_named_in_a_header(bridge, provider):
    reply = post(bridge, "chat", "messages-model", prompt_cache_key="k", service_tier="flex")
    assert (reply.status_code, reply.headers["x-toolbridge-left-out"]) == (
        200,
        "prompt_cache_key, service_tier",
    )


def test_an_unknown_field_is_the_providers_to_judge(bridge, provider, door, api):
    reply = post(bridge, door, f"{api}-model", brand_new={"a": 1})
    assert (reply.status_code, "brand_new" in reply.text, provider.requests[0]["brand_new"]) == (
        400,
        True,
        {"a": 1},
    )


@pytest.mark.parametrize("door", SEARCH)
def test_a_hosted_tool_and_its_work_pass_untouched(connect, provider, door):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    work = {
        "blocks": [use, {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}],
        "items": [
            {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "q"}}
        ],
    }
    provider.script(calls(call("rig__now"), message_extra=work), "Noon.", "Yes.")
    talk = connect(f"{door}-model", extra_body={"tools": [SEARCH[door]]})
    assert talk.say("Search.").text == "Noon."
    assert '"query":"q"' in talk.reply.model_dump_json(warnings=False)
    talk.say("Sure?")
    assert (provider.requests[-1]["tools"][0], provider.refusals) == (SEARCH[door], [])
    assert str(provider.requests[-1]).count("'query': 'q'") == 1


def test_a_refusal_of_a_hosted_tool_is_passed_on(bridge, provider, door, api):
    hosted = {"type": "moon_search"}
    reply = post(bridge, door, f"{api}-model", tools=[hosted])
    assert (reply.status_code, [reply.json()["error"]["message"]]) == (400, provider.refusals)
    assert provider.requests[0]["tools"][0] == hosted


def test_it_is_not_taken_for_a_refusal_of_all_tools(bridge, provider):
    provider.script(Fails(400, "This model does not support tools of type web_search."))
    assert post(bridge, "responses", "responses-model", tools=[SEARCH["responses"]]).status_code == 400
    assert len(provider.requests) == 1


def test_a_tool_that_the_provider_defines_and_the_client_runs_goes_to_the_client(clients, provider, stream):
    provider.script(calls(call("bash", {"command": "ls"})))
    talk = DOORS["messages"](clients, "messages-model", stream=stream)
    seen = talk.say("List.", extra_body={"tools": [{"type": "bash_20250124", "name": "bash"}]})
    assert seen.calls[0][1:] == ("bash", {"command": "ls"})


def test_namespaced_and_free_text_tools_reach_any_upstream(bridge, provider):
    inner = {"type": "function", "name": "find", "parameters": {"type": "object"}}
    tools = [
        {"type": "namespace", "name": "mcp__docs", "tools": [inner]},
        {"type": "custom", "name": "patch"},
    ]
    for model in ("chat-model", "messages-model"):
        provider.script(calls(call("mcp__docs__find"), call("patch", {"input": "a\nb"})))
        found, patch = output = post(bridge, "responses", model, tools=tools, user=model).json()["output"]
        assert (found["namespace"], found["name"], patch["type"], patch["input"]) == (
            "mcp__docs",
            "find",
            "custom_tool_call",
            "a\nb",
        )
        results = [
            {"type": f"{each['type']}_output", "call_id": each["call_id"], "output": "ok"} for each in output
        ]
        assert (
            "ok | ok"
            in post(bridge, "responses", model, tools=tools, user=model, input=[USER, *output, *results]).text
        )


class Answer(BaseModel):
    time: str


def test_parse_works_where_a_format_is_refused_beside_tools(connect, provider):
    provider.script(calls(call("rig__now"), content="Looking."), "It is noon.", '{"time": "noon"}')
    seen = connect("gemini-3-pro").say("Time?", format=Answer)
    assert (seen.parsed, seen.usage[:2], provider.refusals) == (Answer(time="noon"), (30, 15), [])
    assert provider.seen(2) == provider.seen(1)


def test_that_is_learnt_from_a_refusal_too(connect, provider, new_model):
    provider.script(
        Fails(400, "json mode cannot be combined with tool/function calling"), "Noon.", '{"time": "noon"}'
    )
    assert connect(new_model).say("Time?", format=Answer).parsed == Answer(time="noon")
    assert [("tools" in each, "response_format" in each) for each in provider.requests] == [
        (True, True),
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize(("model", "refusals"), [("claude-opus-5-5", 0), ("messages-model", 1)])
def test_a_choice_that_cannot_be_forced_is_asked_for(connect, provider, model, refusals):
    provider.script(calls(call("rig__now")), "Noon.", "Yes.")
    talk = connect(model, think=True)
    talk.say("Time?", force=True)
    talk.say("Sure?")
    assert (provider.seen()[1], len(provider.refusals)) == (
        ("user", "Time?\n\nYou must call a tool before you answer this."),
        refusals,
    )


def test_a_tool_is_forced_without_its_name_where_the_choice_is_a_string(connect, provider):
    provider.script(calls(call("rig__now")))
    assert connect("smol.gguf").say("Time?", force="rig__now").text == "noon"
    assert (provider.offered(0), provider.requests[0]["tool_choice"], provider.refusals) == (
        ["rig__now"],
        "required",
        [],
    )


def test_a_model_that_takes_only_text_gets_no_image_from_a_tool(bridge, provider):
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": picture()}]}
    provider.script(calls(call("rig__reply", {"result": result})))
    assert "left out" in Chat(bridge.client, model="deepseek-chat").say("Look.").content


def test_tokens_are_counted_with_the_tools_that_would_be_sent(clients, provider, api):
    def count(model):
        return clients.anthropic.messages.count_tokens(model=model, messages=[USER]).input_tokens

    assert count(f"{api}-model") > count(f"{api}-model:notools") + 300
    assert provider.paths == ["/v1/messages"] * 2 * (api == "messages")


def test_overflow_is_worded_so_that_an_agent_compacts(clients, provider):
    provider.script(Fails(400, "This model's maximum context length is 8192 tokens."))
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long.*8192"):
        DOORS["messages"](clients, "chat-model", stream=False).say("Hello.")


FIELDS = st.sampled_from(
    """type role content text id name input arguments call_id tool_use_id tool_calls tool_call_id output source tools
    tool_choice system instructions thinking reasoning format schema output_config metadata user_id response_format
    json_schema stop include index delta item content_block output_index message response usage signature summary
    effort reasoning_effort function parameters input_schema description annotations cache_control namespace""".split()
)
KINDS = st.sampled_from(
    """user assistant tool system text image image_url tool_use tool_result thinking message function_call reasoning
    function_call_output custom_tool_call input_text output_text function custom namespace json_schema rig__now
    message_start content_block_start content_block_delta message_delta response.output_item.added
    response.output_item.done response.output_text.delta response.completed""".split()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | KINDS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.builds(
            lambda kind, rest: {"type": kind} | rest, KINDS, st.dictionaries(FIELDS, inner, max_size=3)
        )
    ),
    max_leaves=6,
)
OBJECTS = st.builds(
    lambda kind, rest: {"type": kind} | rest, KINDS, st.dictionaries(FIELDS, VALUES, max_size=3)
)
ITEMS = OBJECTS | st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system"]), "content": st.lists(OBJECTS, max_size=2)}
)
APIS = st.sampled_from(list(DOORS))
MODELS = st.builds(str.format, st.sampled_from(["{}-model", "toolless-{}"]), APIS)


@settings(max_examples=150)
@given(
    APIS,
    MODELS,
    st.lists(ITEMS, max_size=2),
    st.dictionaries(FIELDS, VALUES | st.lists(OBJECTS, max_size=2), max_size=2),
)
def test_no_request_is_the_bridges_own_failure(bridge, shared_provider, door, model, items, fields):
    shared_provider.script(then=Says("Hello."))
    history = {"input" if door == "responses" else "messages": [*items, USER]}
    assert "bridge failed" not in post(bridge, door, model, **history | fields).text, bridge.log[-1500:]


@settings(max_examples=150)
@given(
    APIS, MODELS, st.booleans(), st.lists(OBJECTS, max_size=3), st.dictionaries(FIELDS, VALUES, max_size=2)
)
def test_no_reply_is_the_bridges_own_failure(bridge, shared_provider, door, model, stream, parts, fields):
    whole = fields | {
        "content": parts,
        "output": parts,
        "choices": [{"message": fields | {"content": parts}}],
    }
    events = [{"type": "content_block_start", "index": 0, "content_block": part} for part in parts]
    events += [{"type": "response.output_item.added", "output_index": 0, "item": part} for part in parts]
    events += [{"index": 0, "output_index": 0, "choices": [{"delta": part}]} | part for part in parts]
    events.append({"type": "response.completed", "response": whole})
    shared_provider.script(Raw(sse(*events)) if stream else answers(whole))
    assert "bridge failed" not in post(bridge, door, model, stream=stream).text, bridge.log[-1500:]


def test_parts_of_a_setting_that_are_left_out_are_named_too(bridge, provider):
    reply = post(bridge, "responses", "chat-model", reasoning={"effort": "low", "summary": "auto", "a\nb": 1})
    assert reply.headers["x-toolbridge-left-out"] == "reasoning.a%0Ab, reasoning.summary"


def test_a_formats_description_reaches_the_model(bridge, provider):
    schema = {"name": "n", "description": "A tea order.", "schema": {"type": "object"}}
    post(bridge, "chat", "messages-model", response_format={"type": "json_schema", "json_schema": schema})
    assert provider.requests[0]["output_config"]["format"]["schema"]["description"] == "A tea order."


def test_a_limit_below_the_least_that_responses_takes_is_raised(bridge, provider, new_model):
    provider.script(Fails(400, "Invalid 'max_output_tokens': integer below minimum value."), "Hi.")
    assert post(bridge, "messages", f"responses-{new_model}", max_tokens=1).status_code == 200
    assert [request["max_output_tokens"] for request in provider.requests] == [1, 16]


def test_a_refusal_that_does_not_name_the_hosted_tool_is_passed_on_too(bridge, provider, new_model):
    provider.script(Fails(400, "Hosted tools are not supported here."))
    reply = post(bridge, "responses", f"responses-{new_model}", tools=[SEARCH["responses"]])
    assert (reply.status_code, len(provider.requests)) == (400, 1)


def test_hosted_tools_stay_switched_off_for_a_model_without_tools(bridge, provider):
    post(bridge, "responses", "toolless-responses", tools=[SEARCH["responses"]], tool_choice="none")
    assert provider.requests[0]["tool_choice"] == "none"


def test_thinking_is_not_switched_off_for_a_reply_that_the_client_has_begun(bridge, provider):
    thinking, begun = {"type": "enabled", "budget_tokens": 1024}, {"role": "assistant", "content": "{"}
    post(bridge, "messages", "messages-model", messages=[USER, begun], thinking=thinking, max_tokens=2000)
    assert provider.requests[0]["thinking"] == thinking
