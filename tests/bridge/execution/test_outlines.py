"""An outline shows a value's shape, counts and first items, within its room."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.values import json_values
from toolbridge.execution.outlines import outline, shape_of

pytestmark = pytest.mark.pure


def test_an_outline():
    rows = [{"id": n, "tags": ["a"] * (n % 3)} | ({"note": None} if n % 2 else {}) for n in range(10_000)]
    assert outline({"rows": rows, "next page": "x"}, 1000).splitlines() == [
        'Shape: {rows: list[10000] of {id: int, tags: list[0..2] of str, note?: None}, "next page": str}',
        'Start: {"rows":[{"id":0,"tags":[]},{"id":1,"tags":["a"],"note":null},{"id":2,"tags":["a","a"]},'
        '"… 9997 more items"],"next page":"x"}',
    ]


def test_keys_that_are_data_are_counted():
    assert shape_of({f"user{n}": {"age": n} for n in range(500)}, 200) == "dict[500] of {age: int}"


def test_one_long_text_gets_most_of_the_room():
    assert "a" * 700 in outline({"body": "a" * 9000}, 1000)


@given(json_values, st.integers(1, 60), st.integers(60, 3000))
def test_any_value_fits(value, copies, room):
    assert len(outline([{"a": value}] * copies, room).encode()) <= room
