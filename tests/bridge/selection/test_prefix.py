"""Each upstream request of a conversation extends the one before it, which is what keeps a prompt cache."""

import itertools
import json

from huggingface_hub.constants import HF_HOME
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.chat import Chat, function
from support.model import call, calls
from support.office import TOOLS, arguments_for, listed_in, select
from support.rig import Rig
from support.rig_server import READ, tool

TOPICS = ["Get the weather forecast for Oslo", "Turn off the kitchen light", "Create a new branch"]

names = st.sampled_from(sorted(TOOLS))
texts = st.one_of(
    st.sampled_from([*TOPICS, "Hi!", "yes, do it", "and in Paris?", "<system-reminder>x</system-reminder>"]),
    names,
    names.map(lambda name: TOOLS[name]["description"]),
)
contents = texts | st.lists(texts.map(lambda text: {"type": "text", "text": text}), min_size=1, max_size=2)
steps = st.one_of(
    texts.map(lambda query: ("search_tools", {"query": query})),
    names.map(lambda name: (name, arguments_for(name))),
    names.map(lambda name: ("call_tool", {"name": name, "arguments": arguments_for(name)})),
    names.map(lambda name: ("call_tool", {"name": name, "arguments": {}})),
    st.sampled_from([("no_such_tool", {}), ("clients_own", {})]),
)
rounds = st.lists(st.lists(steps, min_size=1, max_size=2), max_size=2)
conversations = st.lists(st.tuples(contents, rounds, st.booleans()), min_size=2, max_size=5)
_serial = itertools.count()


def assert_each_extends_the_last(requests):
    assert len(requests) > 1
    for before, after in itertools.pairwise(requests):
        # As text, because a provider's cache also minds the order of keys.
        assert json.dumps(after["tools"]) == json.dumps(before["tools"])
        assert json.dumps(after["messages"]).startswith(json.dumps(before["messages"])[:-1] + ", ")


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(conversations, st.booleans())
def test_whatever_the_user_and_the_model_do(office_bridge, model, turns, is_named):
    headers = {"X-Toolbridge-Conversation": f"prefix-{next(_serial)}"} if is_named else {}
    chat = Chat(office_bridge.client, tools=[function("clients_own")], extra_headers=headers)
    requests = []
    for content, replies, chat.stream in turns:
        model.script(*(calls(*itertools.starmap(call, reply)) for reply in replies), "Done.")
        message = chat.say(content)
        while message.tool_calls:
            message = chat.answer(*["Mine."] * len(message.tool_calls))
        requests += model.requests
    assert_each_extends_the_last(requests)


def test_across_a_restart_with_other_settings_and_more_tools(start, office_servers, tmp_path, model):
    before = start(office_servers)
    chat = Chat(before.client)
    for topic in TOPICS:
        chat.say(topic)
    before.stop()
    shoes = Rig(tmp_path, tools=[tool("polish", "Polish shoes.", READ)])
    selection = {"model": False, "budget_tokens": 900, "pinned": ["disk__*"]}
    chat.client = start(office_servers | {"shoes": shoes.entry}, selection=selection).client
    chat.say("Polish my shoes")
    assert_each_extends_the_last(model.requests)
    assert listed_in(model.requests[-1]["messages"][-1]["content"]) == ["shoes__polish"]


def test_a_server_that_rewords_its_tools_changes_nothing_that_was_sent(
    start, office_servers, tmp_path, model
):
    bridge = start(office_servers)
    chat = Chat(bridge.client)
    chat.say(TOPICS[0])
    reworded = Rig(tmp_path, tools=[tool("get_forecast", "Reworded.", READ)])
    bridge.reconfigure(bridge.config | {"mcpServers": office_servers | {"weather": reworded.entry}})
    chat.say(TOPICS[1])
    assert_each_extends_the_last(model.requests)


def test_only_a_revoked_tool_or_a_chosen_one_changes_the_block(start, office_servers, model):
    bridge = start(office_servers, selection={"model": False, "max_likely": 3})
    chat = Chat(bridge.client)
    chat.say(TOPICS[0])
    block = model.offered()
    chat.say("Lock up", tool_choice={"type": "function", "function": {"name": "home__lock_door"}})
    assert model.offered() == [*block, "home__lock_door"]
    bridge.reconfigure(bridge.config | {"policy": {"deny": ["weather__get_forecast"]}})
    chat.say("Thanks!")
    block.remove("weather__get_forecast")
    assert model.offered() == [*block, "home__lock_door"]


def test_replicas_that_share_no_store_select_the_same_bytes(office_bridge, start, office_servers, tmp_path):
    """The replica works its vectors out afresh."""
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HOME": HF_HOME}
    replica = start(dict(reversed(office_servers.items())), selection={}, env=cache)
    for topic in TOPICS:
        assert json.dumps(select(replica, topic)) == json.dumps(select(office_bridge, topic))


def test_a_loop_of_ones_own_gets_the_same_block_every_turn(office_bridge):
    first, later = select(office_bridge, TOPICS[0]), select(office_bridge, TOPICS[0], "Rain.", TOPICS[1])
    assert later["tools"] == first["tools"]
    assert "home__switch_light" in listed_in(later["signatures"])
