"""Checking and repairing arguments, with no server. `test_arguments.py` has what a model sees of it."""

import json
from contextlib import suppress
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.values import json_values
from toolbridge.core.arguments import BadArguments
from toolbridge.execution.arguments import ArgumentChecker

pytestmark = pytest.mark.pure


def check(schema, value, **root):
    return ArgumentChecker({"type": "object", "properties": {"x": schema}} | root).check({"x": value})


@pytest.mark.parametrize(
    ("schema", "given", "repaired"),
    [
        ({"type": "integer"}, " 5 ", 5),
        ({"type": "integer"}, "5.0", 5),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "array", "items": {"type": "number"}}, '["1.5", 2]', [1.5, 2]),
        ({"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}]}, ["1", "2"], ["1", 2]),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": "1"}, {"a": 1}),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "7", 7),
        ({"type": ["string", "integer"]}, "5", "5"),
        ({"type": "string", "nullable": True}, None, None),
    ],
)
def test_a_string_is_converted_only_where_the_schema_allows_none(schema, given, repaired):
    assert json.dumps(check(schema, given)) == json.dumps({"x": repaired})


@pytest.mark.parametrize(
    ("kind", "value"),
    [("integer", "007"), ("integer", "1.5"), ("boolean", "yes"), ("string", 5), ("array", "a")],
)
def test_a_guess_is_never_made_and_the_error_names_the_argument(kind, value):
    with pytest.raises(BadArguments, match=f"^x: .*{kind}"):
        check({"type": kind}, value)


def test_a_null_is_dropped_only_from_an_optional_argument():
    assert check({"type": "string"}, None) == {}
    with pytest.raises(BadArguments, match=r"^x: "):
        check({"type": "string"}, None, required=["x"])


@pytest.mark.parametrize("fault", [{"$schema": "no such draft"}, {"required": True}])
def test_the_sound_part_of_a_faulty_schema_is_still_enforced(fault):
    assert check({"type": "integer"}, "5", **fault) == {"x": 5}
    with pytest.raises(BadArguments):
        check({"type": "integer"}, "five", **fault)


@given(st.sampled_from(["string", "integer", "array", "object"]), json_values | json_values.map(json.dumps))
def test_a_repair_is_final_and_leaves_its_input_alone(kind, value):
    checker, arguments = ArgumentChecker({"properties": {"x": {"type": kind}}}), {"x": deepcopy(value)}
    repaired = {}
    with suppress(BadArguments):
        repaired = checker.check(arguments)
    assert (checker.check(repaired), arguments) == (repaired, {"x": value})
