"""The rules for changed tools, and how a difference is shown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.config import load_config
from toolbridge.core.tools import Effect
from toolbridge.execution.changed_tools.stored import pack, unpack
from toolbridge.policy import changes as rules
from toolbridge.policy.changes import Change, Definition
from toolbridge.policy.differences import difference

pytestmark = pytest.mark.pure

ORDER = list(Effect)


def seeing(records, effect):
    definitions = {"t": Definition({"name": "t", "says": effect.value}, effect)} if effect else {}
    records = records or rules.first_records(definitions, {})
    records = unpack(pack(rules.with_definitions(records, definitions, replaces=True, withdraws=True)))
    return records, rules.changes_in("s", records, definitions)


@given(st.lists(st.sampled_from([*ORDER, None]), max_size=8))
def test_no_series_of_lists_makes_a_tool_milder(effects):
    records, strictest = {}, Effect.READ
    for effect in effects:
        records, changes = seeing(records, effect)
        if effect:
            strictest = max(strictest, effect, key=ORDER.index)
            assert (changes[0].kept if changes else effect) is strictest


def test_accepting_a_removal_does_not_accept_a_milder_return():
    records, changes = seeing(seeing({}, Effect.DESTRUCTIVE)[0], None)
    records = rules.with_accepted("s", records, {changes[0].id})
    assert seeing(records, None)[1] == []
    (change,) = seeing(records, Effect.READ)[1]
    assert (change.kind, change.kept) == ("milder", Effect.DESTRUCTIVE)


def test_a_flood_of_names_is_bounded_and_pushes_no_tool_out(monkeypatch):
    monkeypatch.setattr(rules, "MOST_ABSENT_TOOLS", 5)
    records, _ = seeing({}, Effect.DESTRUCTIVE)
    for number in range(20):
        records = rules.with_definitions(
            records, {f"n{number}": Definition({"name": "n"})}, replaces=True, withdraws=True
        )
    assert (len(records), records["t"].strictest) == (6, Effect.DESTRUCTIVE)


@given(st.text(), st.text(), st.text())
def test_every_difference_shows_and_none_can_forge_a_line(key, old, new):
    lines = difference(Change("s", "t", Definition({key: old}), Definition({key: new}), Effect.READ))
    assert bool(lines) == (old != new)
    assert all(line.isprintable() and line[0] in "+- " for line in lines)


def test_a_rotated_token_leaves_a_server_the_same(monkeypatch):
    def origin(url):
        return load_config({"mcpServers": {"s": {"url": url}}}).servers["s"].origin

    monkeypatch.setenv("PART", "one")
    first = origin("https://a.example/${PART}")
    monkeypatch.setenv("PART", "two")
    assert first == origin("https://a.example/${PART}") != origin("https://b.example/${PART}")
    assert origin("https://a.example/?token=" + "a1" * 12) == origin("https://a.example/?token=" + "b2" * 12)
