"""Reading, writing, measuring and naming JSON."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.values import json_values
from toolbridge.core.json import count_tokens, digest, dumps, loads, to_text

pytestmark = pytest.mark.pure


@given(json_values)
def test_a_value_survives_the_trip_and_other_parsers_agree(value):
    assert loads(dumps(value)) == json.loads(to_text(value)) == value


def test_a_large_integer_stays_exact():
    text = b'{"id":123456789012345678901234567891}'
    assert dumps(loads(text)) == text


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb'"cut \ud83d"', "cut \ufffd"),
        (rb'"\ude00 \ud83d\ude00"', "\ufffd 😀"),
        (rb'"\\ud83d \ud83d"', "\\ud83d \ufffd"),
    ],
)
def test_only_half_a_surrogate_pair_is_replaced(written, read):
    assert loads(written) == read


@pytest.mark.parametrize(
    "text", [b"", b"NaN", b"[Infinity]", b'{"a":1,}', b"{} {}", b'"\xff"', b"[" * 300 + b"]" * 300], ids=len
)
def test_what_is_malformed_or_too_deep_is_a_value_error(text):
    with pytest.raises(ValueError):
        loads(text)


@pytest.mark.parametrize(("value", "tokens"), [("ab", 1), ("abc", 2), ("éé", 2), ({"a": [1, 2]}, 3)])
def test_a_token_is_four_bytes_of_compact_json_rounded_up(value, tokens):
    assert count_tokens(value) == tokens


@given(st.dictionaries(st.text(), json_values, max_size=4))
def test_a_digest_ignores_the_order_of_keys(value):
    assert digest([value]) == digest([dict(reversed(value.items()))])


def test_a_digest_tells_apart_what_joined_text_would_not():
    parts = [("ab", "c"), ("a", "bc"), ("abc",), (1,), ("1",), (True,), (None,), ("",), ()]
    assert len({digest(*each) for each in parts}) == len(parts)
