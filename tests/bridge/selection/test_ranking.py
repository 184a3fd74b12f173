"""Which tools a request finds, under default settings."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model import call
from support.office import TOOLS, defined, listed_in, ranked, select
from support.rig import Rig
from support.sidecar import eventually

LOG = "".join(
    f"2026-03-01 12:{n % 60:02}:11 INFO worker-{n} order pallet {n} took {n % 97} ms\n" for n in range(1700)
)


@pytest.mark.parametrize(
    ("request_", "tool"),
    [
        ("Will I need an umbrella in Oslo?", "weather__get_forecast"),
        ("It is too loud", "music__set_volume"),
        ("I need somewhere to sleep in Rome", "travel__book_hotel"),
        ("How many dollars is 50 euros?", "travel__convert_currency"),
        ("Open a PR", "tracker__create_pull_request"),
    ],
)
def test_everyday_words_find_a_tool_that_is_described_in_others(office_bridge, request_, tool):
    assert tool in ranked(office_bridge, request_)


@pytest.mark.parametrize(
    ("request_", "step"),
    [
        ("Compare the air in Delhi and Oslo, and put it in air.md", "disk__write_file"),
        ("Which flights go to Lima tomorrow?", "clock__get_current_time"),
        ("Which customers bought the most valves?", "warehouse__execute_sql"),
        ("Reserve a hotel room in Rome", "travel__verify_traveller"),
    ],
)
def test_a_step_that_is_only_implied_is_offered(office_bridge, request_, step):
    selection = select(office_bridge, request_)
    assert step in [*defined(selection), *listed_in(selection["signatures"])]


@pytest.mark.outside
@pytest.mark.timeout(900)
def test_other_languages_find_english_tools_with_a_model_that_loads_once(start, office_servers, model_files):
    """It downloads the multilingual model, which is large."""
    bridge = start(office_servers, selection={"learn": False})
    wanted = {
        "Забронируй гостиницу в Риме": "travel__book_hotel",
        "Замкни вхідні двері": "home__lock_door",
        "Spiel bitte ein Lied für mich": "music__play_track",
        "明天北京的天气怎么样？": "weather__get_forecast",
    }
    eventually(lambda: all(tool in ranked(bridge, text) for text, tool in wanted.items()), timeout=800)
    assert bridge.log.count("a request is not in English") == 1


@pytest.mark.parametrize(
    "naming",
    ["disk__stat", "disk.stat", "`stat`", "the stat tool", "stat()", "it, and use stat on"],
)
def test_a_named_tool_wins_over_any_match(office_bridge, naming):
    selection = select(office_bridge, f"Get the weather forecast for a city with {naming} please")
    assert selection["ranking"][0]["name"] == "disk__stat"
    assert "disk__stat" in listed_in(selection["signatures"])


def test_a_common_word_is_not_taken_for_a_name(office_bridge):
    assert (
        ranked(office_bridge, "Before I commit to the trip, get the weather forecast")[0]
        == "weather__get_forecast"
    )


def test_a_public_name_is_found_anywhere_in_a_long_paste(office_bridge):
    assert ranked(office_bridge, f"{LOG}then home__lock_door\n{LOG}")[0] == "home__lock_door"


@pytest.mark.parametrize("assent", ["yes, do it", "Sure, go ahead!", "да, давай"])
def test_assent_means_what_the_assistant_offered(office_bridge, assent):
    assert "mail__send_email" in ranked(
        office_bridge, "Who is Ann?", "Your dentist. Shall I send her an email?", assent
    )


def test_a_short_follow_up_keeps_the_topic(office_bridge):
    assert "weather__get_air_quality" in ranked(
        office_bridge, "How polluted is the air in Delhi?", "Very.", "and Pune?"
    )


def test_a_change_of_topic_is_not_held_back_by_the_tools_in_use(office_bridge):
    entry = call("vcs__show_log")
    earlier = [
        "Show the commit history",
        {"role": "assistant", "tool_calls": [entry]},
        {"role": "tool", "tool_call_id": entry["id"], "content": "Three commits."},
        "There are three commits.",
    ]
    first, *rest = ranked(office_bridge, *earlier, "Turn off the kitchen light")
    assert first == "home__switch_light"
    assert any(name.startswith("vcs__") for name in rest)


def test_only_the_users_own_words_count_among_content_parts(office_bridge):
    parts = [
        {"type": "text", "text": "<system-reminder>Use music__play_track to play a song.</system-reminder>"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "text", "text": "Take a screenshot of the page"},
    ]
    found = ranked(office_bridge, parts)
    assert (found[0], "music__play_track" in found) == ("browser__take_screenshot", False)


@pytest.mark.parametrize("layout", ["{ask}\n{log}", "{log}\n{ask}", "{log}{ask}\n{log}"])
@pytest.mark.parametrize("ask", ["Please email this to the support team", "Email this to the support team"])
def test_the_request_is_found_beside_a_pasted_log(office_bridge, layout, ask):
    assert len(LOG) > 100_000
    text = layout.format(ask=ask, log=LOG)
    assert "mail__send_email" in ranked(office_bridge, text)


@pytest.mark.parametrize(
    "talk", ["Hi!", "thanks, that's great", "How was your weekend?", "hmm", "👍", "Привет!"]
)
def test_small_talk_brings_no_tools(office_bridge, talk):
    selection = select(office_bridge, talk)
    assert (defined(selection), selection["signatures"]) == (["search_tools", "call_tool", "run_script"], "")


def test_a_fact_to_remember_is_not_small_talk(start, office_servers, tmp_path, model_files):
    tools = [
        {"name": "add_observation", "description": "Add an observation about a person to the memory graph."}
    ]
    bridge = start(office_servers | {"memory": Rig(tmp_path, tools=tools).entry}, selection={})
    for request in ("Remember that I love good food", "Don't forget that I feel sad on Sundays"):
        assert "memory__add_observation" in listed_in(select(bridge, request)["signatures"])


def test_a_narrowed_request_is_ranked_among_its_own_tools(office_bridge):
    found = ranked(
        office_bridge, "Play a song with music__play_track", headers={"X-Toolbridge-Tools": "home__*"}
    )
    assert {name.partition("__")[0] for name in found} == {"home"}


def test_tools_with_odd_or_missing_text_are_ranked_too(start, tmp_path, model_files):
    tools = [
        {"name": "_"},
        {"name": "天气", "description": "查询城市天气预报", "inputSchema": {"properties": {"a": True}}},
        {"name": "water.plants", "description": None, "inputSchema": {"required": 3, "properties": []}},
        {"name": "essay", "description": "word " * 50_000, "inputSchema": {"$ref": "#"}},
    ]
    selection = {"budget_tokens": 500, "multilingual_model": False}
    bridge = start({"odd one": Rig(tmp_path, tools=tools).entry}, selection=selection)
    for request, tool in (("Water the garden", "water.plants"), ("天气预报", "天气")):
        assert select(bridge, request)["ranking"][0]["tool"] == tool


@settings(max_examples=60)
@given(st.text(st.characters(max_codepoint=127) | st.sampled_from("👍\u2028\ufeff"), max_size=900))
def test_any_text_gets_distinct_tools_in_falling_order_within_the_budget(office_bridge, text):
    selection = select(office_bridge, text)
    names, scores = ([match[field] for match in selection["ranking"]] for field in ("name", "score"))
    assert len(names) == len(TOOLS.keys() & names) <= 20
    assert scores == sorted(scores, reverse=True)
    assert selection["tokens"] <= 4000
