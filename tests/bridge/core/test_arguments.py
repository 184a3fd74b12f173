"""Reading the arguments that a model wrote."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.values import json_objects, json_values
from toolbridge.core.arguments import BadArguments, parse_arguments, valid_json

pytestmark = pytest.mark.pure


@given(json_objects)
def test_an_object_is_read_the_same_plain_fenced_quoted_or_repeated(arguments):
    text = json.dumps(arguments)
    for written in (text, f"```json\n{text}\n```", json.dumps(text), text + text):
        assert parse_arguments(written) == arguments


@pytest.mark.parametrize("text", ["{'a': 'b\\nc'}", '{a: "b\\nc",}', '{"a": "b\nc"}'])
def test_a_slip_that_has_one_meaning_is_read(text):
    assert parse_arguments(text) == {"a": "b\nc"}


@pytest.mark.parametrize("text", ["[1]", "5", '"words"', '{"a":1}{"a":2}', '{"a": NaN}', r'{"a": "\d+"}'])
def test_anything_else_is_refused(text):
    with pytest.raises(BadArguments):
        parse_arguments(text)


@given(json_objects, st.data())
def test_text_that_stops_short_is_never_completed(arguments, data):
    text = json.dumps(arguments)
    with pytest.raises(BadArguments):
        parse_arguments(text[: data.draw(st.integers(1, len(text) - 1))])


@given(st.text("{}[]\"':,\\ a1\n`") | json_values.map(json.dumps))
def test_a_history_always_gets_a_json_object(text):
    assert isinstance(json.loads(valid_json(text)), dict)


def test_valid_arguments_keep_their_bytes_in_a_history():
    assert valid_json('{ "a" : 1.0 }') == '{ "a" : 1.0 }'
