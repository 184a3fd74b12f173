"""Arguments are checked against the server's schema, and repaired only where they can have one meaning."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model import Says, answers, call, calls
from support.rig import Rig
from support.sidecar import Sidecar, eventually


@pytest.mark.parametrize("arguments", [{"arguments": ""}, {"arguments": " "}, {"arguments": None}, {}])
def test_missing_arguments_are_an_empty_object(chat, model, rig, arguments):
    entry = {"id": "a", "type": "function", "function": {"name": "rig__now"} | arguments}
    message = {"role": "assistant", "content": None, "tool_calls": [entry]}
    model.script(answers({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}))
    assert chat.say("Time?").content == "noon"
    assert rig.ran("now") == [{}]
    assert model.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_strings_are_converted_only_where_the_schema_allows_none(chat, model, rig):
    model.script(
        calls(call("rig__echo", {"n": "3", "ok": "false", "ids": "[1,2]", "zip": "00420", "body": '{"k":1}'}))
    )
    chat.say("Echo.")
    assert rig.ran("echo") == [{"n": 3, "ok": False, "ids": [1, 2], "zip": "00420", "body": '{"k":1}'}]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"body":"cat"}{"body":"dog"}', []),
        ('{"body":"cat"}{"body":"cat"}', [{"body": "cat"}]),
        ('{"body":"}{"}', [{"body": "}{"}]),
        ('```json\n{"n": 1}\n```', [{"n": 1}]),
        ("{n: 1, 'ok': true,}", [{"n": 1, "ok": True}]),
        ('"{\\"n\\": 1}"', [{"n": 1}]),
        ('{"n": null}', [{}]),
        ('{"n": 123456789012345678901234567890}', [{"n": 123456789012345678901234567890}]),
        ('{"n": "three"}', []),
        ('{"n": 1.5}', []),
        ('{"n": NaN}', []),
        ("[1]", []),
        ("[" * 5000, []),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_call_runs_with_its_one_meaning_or_not_at_all(chat, model, rig, arguments, expected):
    model.script(calls(call("rig__echo", arguments)))
    answer = chat.say("Echo.").content
    assert rig.ran("echo") == expected
    assert answer.startswith("Error: rig__echo was not run") == (not expected)


@pytest.mark.parametrize("finish", ["tool_calls", "length"])
def test_cut_off_arguments_are_never_completed(chat, model, rig, finish):
    model.script(calls(call("rig__put", '{"key":"a.txt","value":"first ha'), finish_reason=finish))
    assert "cut off" in chat.say("Write.").content
    assert rig.ran() == []


def test_an_invented_tool_is_answered_with_near_names(chat, model, rig):
    model.script(calls(call("rig__now"), call("get_moon"), call("rig_slep")))
    chat.say("Time?")
    now, moon, misspelt = model.results()
    assert (now, rig.ran()) == ("noon", ["now"])
    assert moon.startswith('Error: there is no tool named "get_moon"')
    assert "Near names: rig__sleep" in misspelt


def test_a_call_written_as_text_is_passed_on_with_a_hint_in_the_log(chat, model, rig, sidecar):
    text = '<tool_call>{"name":"rig__now","arguments":{}}</tool_call>'
    model.script(Says(text))
    assert (chat.say("Time?").content, rig.ran()) == (text, [])
    eventually(lambda: "wrote a tool call as text" in sidecar.log)


def test_wrong_arguments_through_call_tool_get_the_schema_back(sidecar):
    (answer,) = sidecar.run(call("call_tool", {"name": "rig__put", "arguments": {"key": 1}}))
    assert '"value" is a required property' in answer
    assert '"seconds"' in answer


def taking(definitions=None, **properties):
    return {
        "type": "object",
        "properties": {"n": {"type": "integer"}} | properties,
        "$defs": definitions or {},
    }


FILTER = {"$ref": "#/$defs/Filter"}
OPERATORS = [
    {"type": "object", "properties": {"op": {"const": op}, "of": {"type": "array", "items": FILTER}}}
    for op in ("and", "or", "not", "xor")
]
FAULTY_SCHEMAS = {
    "dangling": taking(x={"$ref": "#/$defs/Gone"}),
    "pattern": taking(x={"type": "string", "pattern": "(?P<x"}),
    "required": taking(x={"type": "string", "required": True}),
    "type": taking(x={"type": "any"}),
}
SCHEMAS = FAULTY_SCHEMAS | {
    "filter": taking({"Filter": {"anyOf": [*OPERATORS, {"type": "string"}]}}, where=FILTER),
    "nullable": taking(due={"type": "string", "nullable": True}),
}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    tools = [{"name": f"get_{name}", "inputSchema": schema} for name, schema in SCHEMAS.items()]
    tools += [{"name": f"get_report_{number}", "inputSchema": taking()} for number in range(200)]
    config = {"mcpServers": {"odd": Rig(folder, tools=tools).entry}, "selection": {"model": False}}
    with Sidecar(folder, config) as bridge:
        yield bridge


@pytest.mark.parametrize("fault", FAULTY_SCHEMAS)
def test_one_fault_in_a_schema_leaves_the_rest_in_force(odd, fault):
    repaired, wrong = odd.run(*(call(f"odd__get_{fault}", {"n": n, "x": "a"}) for n in ("3", "three")))
    assert repaired.endswith('ran with {"n": 3, "x": "a"}')
    assert 'not run: n: "three" is not of type "integer"' in wrong


def test_a_null_that_openapi_allows_reaches_the_server(odd):
    assert odd.run(call("odd__get_nullable", {"due": None})) == ['get_nullable ran with {"due": null}']


def test_a_wrong_leaf_in_a_recursive_schema_is_refused(odd):
    def nested(leaf, depth):
        return {"op": "xor", "of": [nested(leaf, depth - 1)]} if depth else leaf

    # Deep enough to show the difference. Explaining every alternative at depth 8 would fill the memory.
    right, wrong = odd.run(*(call("odd__get_filter", {"where": nested(leaf, 6)}) for leaf in ("a", 1)))
    assert (right.startswith("get_filter ran"), "not run: a nested value" in wrong) == (True, True)
    assert "not run: where: 1 is not valid" in odd.run(call("odd__get_filter", {"where": 1}))[0]


def test_the_nearest_name_is_found_among_many(odd):
    assert "Near names: odd__get_report_137," in odd.run(call("get_reprot_137"))[0]


ECHO_ARGUMENTS = st.fixed_dictionaries(
    {},
    optional={
        "n": st.integers(),
        "ok": st.booleans(),
        "ids": st.lists(st.integers() | st.text(max_size=4), max_size=3),
        "zip": st.text(max_size=8) | st.sampled_from(["007", "true", "null", "[1]", "1e3"]),
    },
)


@settings(max_examples=60)
@given(ECHO_ARGUMENTS, st.sets(st.sampled_from(["n", "ok", "ids"])))
def test_repair_gives_back_what_was_meant(sidecar, meant, quoted):
    written = {name: json.dumps(value) if name in quoted else value for name, value in meant.items()}
    assert json.loads(sidecar.run(call("rig__echo", written))[0]) == meant


@settings(max_examples=60)
@given(ECHO_ARGUMENTS, st.data())
def test_no_beginning_of_valid_arguments_runs(sidecar, meant, data):
    text = json.dumps(meant)
    beginning = text[: data.draw(st.integers(1, len(text) - 1))]
    assert sidecar.run(call("rig__echo", beginning))[0].startswith("Error: rig__echo was not run")


STEPS = st.tuples(st.sampled_from(["get", "put"]), st.sampled_from("ab"), st.sampled_from([0, 0.01]))


@settings(max_examples=30)
@given(st.lists(STEPS, max_size=8))
def test_a_batch_gives_what_running_it_in_order_would(sidecar, steps):
    batch, expected, values = [], [], {}
    for position, (name, key, seconds) in enumerate([("put", "a", 0), ("put", "b", 0), *steps]):
        arguments = {"key": key, "seconds": seconds}
        if name == "put":
            values[key] = arguments["value"] = str(position)
        batch.append(call(f"rig__{name}", arguments))
        expected.append(f"stored {key}" if name == "put" else values[key])
    assert sidecar.run(*batch) == expected
