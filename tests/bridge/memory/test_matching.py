"""Which stored record is a reply's own, when several are stored under its key."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.core.caller import Caller
from toolbridge.dialects.chat import CHAT
from toolbridge.memory.history import ClientHistory
from toolbridge.memory.records import Record, Round, match_records

pytestmark = pytest.mark.pure


def exchanges(count):
    turns = [
        ({"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": "Done."})
        for n in range(count)
    ]
    return ClientHistory([message for turn in turns for message in turn], CHAT, Caller()).earlier


def record(parent=None, **fields):
    return Record(parent=parent, rounds=[Round([{"role": "assistant"}])], **fields)


def matched(*stored):
    return [match and match.id for match in match_records(exchanges(len(stored)), stored)]


def test_a_chain_is_followed_past_a_turn_with_no_record():
    assert matched({"a": record()}, {}, {"c": record("a")}) == ["a", None, "c"]


def test_records_that_cannot_be_told_apart_give_their_selection_and_no_rounds_or_approvals():
    equal = {name: record(block="tools", tail="signatures", granted=("s__delete",)) for name in "ab"}
    (match,) = match_records(exchanges(1), [equal])
    assert (match.id, match.record) == (None, Record(block="tools", tail="signatures"))


def test_a_later_record_says_which_of_two_was_ours():
    assert matched({"a": record(), "b": record()}, {"c": record("b")}) == ["b", "c"]


def test_a_record_that_the_next_turn_was_not_given_stays_out():
    assert matched({"a": record()}, {"b": record()}) == [None, "b"]
    assert matched({"a": record()}, {"other": record("a")}, {"c": record("a")}) == ["a", None, "c"]


def test_the_chain_starts_afresh_where_the_client_dropped_a_turn():
    assert matched({"a": record()}, {"c": record("dropped")}) == ["a", "c"]


def test_equal_replies_are_told_apart_by_history_then_by_prompt_then_by_ancestors():
    ours, first = exchanges(2)[1], {"a": record()}
    candidates = {
        "stranger": record("elsewhere"),
        "by ancestors": record("a"),
        "by prompt": record("elsewhere", prompt=ours.prompt),
        "by history": record("elsewhere", history=ours.history),
    }
    for best in ("by history", "by prompt", "by ancestors"):
        assert matched(first, candidates) == ["a", best]
        del candidates[best]


@given(st.integers(1, 8), st.integers(0, 8))
def test_a_reply_never_gets_the_rounds_of_a_conversation_that_began_the_same(turns, shared):
    stored = [
        {
            f"{whose} {n}": record(f"{whose} {n - 1}" if n else None)
            for whose in (["theirs", "ours"] if n < shared else ["ours"])
        }
        for n in range(turns)
    ]
    assert matched(*stored) == [f"ours {n}" if turns > shared else None for n in range(turns)]
