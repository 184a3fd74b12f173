"""A tool's public name, its effect, and its place in the catalogue."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.core.tools import Catalogue, Effect, effect_of, public_names

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(
    ("name", "hints", "effect"),
    [
        ("delete_all", {"readOnlyHint": True}, Effect.READ),
        ("get_user", {"destructiveHint": False}, Effect.WRITE),
        ("get_user", {"readOnlyHint": False}, Effect.DESTRUCTIVE),
        ("get_user", {"readOnlyHint": "true"}, Effect.DESTRUCTIVE),
        ("get_user", {"title": "Get", "readOnlyHint": None}, Effect.READ),
        ("get_user", "nonsense", Effect.READ),
    ],
)
def test_a_servers_hints_come_before_the_name(name, hints, effect):
    assert effect_of({"name": name, "annotations": hints}) is effect


@pytest.mark.parametrize("name", ["list_files", "getUser", "READ-FILE"])
def test_a_name_that_only_reads_is_a_read(name):
    assert effect_of({"name": name}) is Effect.READ


@pytest.mark.parametrize("name", ["get_or_create", "deleteList", "mark_read", "forget", "query", "читати"])
def test_any_other_name_is_destructive(name):
    assert effect_of({"name": name}) is Effect.DESTRUCTIVE


@pytest.mark.parametrize(
    ("listed", "reads"),
    [
        ("empty_list increment_count unsubscribe_from_list get_list", "get_list"),
        ("shuffle_list shuffle_view bump_count bump_score opt_out_of_list opt_out_of_search", ""),
        ("like_post like_list", ""),
        ("repo.search repo.create HTTPGet HTTPPut", "repo.search HTTPGet"),
        ("jira_list_issues jira_post_comment wiki_get_page wiki_click", "jira_list_issues wiki_get_page"),
        ("maps_search_places maps_geocode", "maps_search_places"),
        ("list_create list_shuffle list_get", "list_get"),
    ],
)
def test_a_reading_verb_must_lead_after_what_the_siblings_share(listed, reads):
    tools = Catalogue.build({"city-maps": [{"name": name} for name in listed.split()]})
    assert {tool.tool for tool in tools.values() if tool.effect is Effect.READ} == set(reads.split())


names = st.text("ab_ .é1", min_size=1, max_size=4) | st.sampled_from(["a__b", "x" * 70, "search_tools"])


@given(st.lists(st.tuples(names, names), unique=True, max_size=8), st.sets(names, max_size=4))
def test_public_names_are_valid_distinct_and_the_same_in_any_order(pairs, unprefixed):
    public = public_names(pairs, unprefixed)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in public.values())
    assert len(set(public.values()) - {"search_tools"}) == len(pairs)
    assert public_names(pairs[::-1], unprefixed) == public


def test_a_bare_name_takes_over_no_other():
    pairs = [("git", "log"), ("bare", "git__log"), ("bare", "read_result"), ("bare", "free")]
    assert [*public_names(pairs, {"bare"}).values()] == [
        "git__log",
        "bare__git__log",
        "bare__read_result",
        "free",
    ]


def test_a_long_name_loses_the_servers_part_first():
    (name,) = public_names([("s" * 60, "create_pull_request")], ()).values()
    assert re.fullmatch(r"s+__create_pull_request_\w{6}", name) and len(name) == 64


def test_tools_that_a_model_cannot_call_are_left_out():
    listed = [
        {"name": "z", "_meta": {"ui": {"visibility": ["app", "model"]}}},
        {"name": "button", "_meta": {"ui": {"visibility": ["app"]}}},
        {"name": "task", "execution": {"taskSupport": "required"}},
        {"name": ""},
        "nonsense",
        {"name": "a"},
    ]
    assert list(Catalogue.build({"s": listed})) == ["s__a", "s__z"]


def test_a_bare_listing_still_makes_a_usable_definition():
    tool = Catalogue.build({"s": [{"name": "t", "description": " ", "title": "Title", "inputSchema": 5}]})[
        "s__t"
    ]
    parameters = {"type": "object", "properties": {}}
    assert tool.definition["function"] == {"name": "s__t", "description": "Title", "parameters": parameters}


def test_a_rebuild_keeps_the_tools_that_have_not_changed():
    same = [{"name": "t"}]
    old = Catalogue.build({"a": same, "b": [{"name": "t"}]})
    new = Catalogue.build({"a": same, "b": [{"name": "t", "description": "New."}]}, earlier=old.values())
    assert (new["a__t"] is old["a__t"], new["b__t"].description) == (True, "New.")


def test_a_narrowed_catalogue_knows_the_whole_and_costs_only_its_own_tools():
    whole = Catalogue.build({"s": [{"name": name} for name in "abc"]})
    part = whole.narrow(lambda tool: tool.tool != "a").narrow(lambda tool: tool.tool != "b")
    assert (list(part), part.whole, part.tokens) == (["s__c"], whole, whole["s__c"].tokens)
