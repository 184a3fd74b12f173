"""Where dialects of regular expressions differ, or a check cannot finish, the server judges."""

import pytest

from support.model import call
from support.rig import Rig
from support.rig_server import READ, tool
from toolbridge.core.arguments import BadArguments
from toolbridge.execution.arguments import ArgumentChecker

WORDS = {"type": "string", "pattern": r"^[\w ]+$"}


def check(schema, value):
    return ArgumentChecker({"type": "object", "properties": {"x": schema}}).check({"x": value})["x"]


@pytest.mark.pure
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (WORDS, "Zürich"),
        ({"pattern": r"^\d+$"}, "٣"),
        ({"pattern": "^[a-z]+$"}, "line\n"),
        ({"pattern": "^(?!.*secret)(?:.|\n)*$"}, "a" * 1_000_000),
        ({"pattern": "^(?:(?!secret).)*$"}, "a" * 1_000_000),
        ({"anyOf": [WORDS, {"type": "null"}]}, "Zürich"),
        ({"oneOf": [WORDS, {"type": "integer"}]}, "Zürich"),
        ({"not": {"pattern": r"\W"}}, "Zürich"),
        ({"propertyNames": WORDS}, {"Zürich": 1}),
        ({"patternProperties": {r"^\w+$": {}}, "additionalProperties": False}, {"Zürich": 1}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_a_server_may_accept_is_passed_on(schema, value):
    assert check(schema, value) == value


@pytest.mark.pure
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (WORDS, "no!"),
        ({"pattern": "^[a-z]+$"}, "zürich"),
        ({"pattern": "^(?!x)"}, "xy"),
        (WORDS | {"maxLength": 3}, "Zürich"),
    ],
)
def test_what_no_server_would_accept_is_refused(schema, value):
    with pytest.raises(BadArguments):
        check(schema, value)


def test_a_doubtful_value_reaches_the_server_and_no_answer_of_the_bridge_is_long(start, tmp_path):
    echo = tool("echo", "Repeat. " * 130_000, READ, n="integer")
    echo["inputSchema"]["properties"]["body"] = WORDS
    bridge = start({"rig": Rig(tmp_path, tools=[echo]).entry})
    passed, wrong, found = bridge.run(
        call("rig__echo", {"body": "Zürich"}),
        call("rig__echo", {"n": "many"}),
        call("search_tools", {"query": "rig__echo"}),
    )
    assert ("rich" in passed, "Error" in passed) == (True, False)
    assert ('"n":{"type":"integer"}' in wrong, len(wrong) < 5000, len(found) < 100_000) == (True, True, True)
