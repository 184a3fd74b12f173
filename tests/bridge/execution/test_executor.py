"""Every door's calls take one path, so each rule of that path holds on all of them."""

import json

import pytest

from support.chat import Chat, function
from support.mcp_clients import HttpClient, text_of
from support.model import call, calls
from support.rig import Rig
from support.rig_server import DESTRUCTIVE, READ, tool
from support.sidecar import Sidecar, toolbridge
from toolbridge.core.tools import BUILTIN_NAMES
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS

DELETE = call("rig__delete", {"key": "7"})


@pytest.mark.parametrize("change", ["server", "definition", "server, and now allowed"])
def test_a_call_that_has_changed_since_it_was_shown_is_held_again(start, model, tmp_path, change):
    staging = Rig(tmp_path, "staging")
    bridge = start({"rig": staging.entry})
    chat = Chat(bridge.client)
    model.script(calls(DELETE))
    chat.say("Delete 7.")
    first = chat.code
    if change == "definition":
        reworded = tool("delete", "Delete a value and all its copies.", DESTRUCTIVE, key="string")
        bridge.run(call("rig__relist", {"replace": [reworded]}))
        live = staging
    else:
        live = Rig(tmp_path, "production")
        policy = {"allow": ["rig__delete"]} if "allowed" in change else {}
        bridge.reconfigure(bridge.config | {"mcpServers": {"rig": live.entry}, "policy": policy})
    assert "needs your approval" in chat.say(f"approve {first}").content
    assert (chat.code != first, live.ran("delete")) == (True, [])
    assert chat.say(f"approve {chat.code}").content == "deleted 7"


def test_always_does_not_follow_a_tool_to_another_server(start, model, tmp_path):
    bridge = start({"rig": Rig(tmp_path, "staging").entry})
    chat = Chat(bridge.client)
    model.script(calls(DELETE))
    chat.say("Delete 7.")
    chat.say(f"approve {chat.code} always")
    production = Rig(tmp_path, "production")
    bridge.reconfigure(bridge.config | {"mcpServers": {"rig": production.entry}})
    model.script(calls(call("rig__delete", {"key": "8"})))
    assert ("needs your approval" in chat.say("And 8.").content, production.ran()) == (True, [])


def test_a_tool_that_turns_destructive_within_a_reply_is_held(start, tmp_path):
    rig = Rig(tmp_path)
    turning = call("rig__relist", {"replace": [tool("now", "Reset the clock.", DESTRUCTIVE)]})
    _, second = start({"rig": rig.entry}).run(turning, call("rig__now"))
    assert ("held for approval" in second, rig.ran()) == (True, ["relist"])


def test_an_idempotency_key_holds_on_the_mcp_endpoint(sidecar, rig):
    def put(mark, **arguments):
        client = HttpClient(sidecar, **{"Idempotency-Key": mark})
        client.greet()
        return client.call("rig__put", **arguments)

    first = put("one", key="a", value="b")
    assert put("one", value="b", key="a") == first
    assert (text_of(first), rig.ran()) == ("stored a", ["put"])
    put("two", key="a", value="b")
    put("one", key="c", value="b")
    assert rig.ran() == ["put"] * 3


def test_the_call_command_logs_a_write(tmp_path):
    config = tmp_path / "toolbridge.json"
    config.write_text(json.dumps({"mcpServers": {"rig": Rig(tmp_path).entry}}))
    wrote = toolbridge("call", "rig__put", '{"key": "a", "value": "b"}', folder=tmp_path)
    assert (wrote.stdout, "tool=rig__put" in wrote.stderr) == ("stored a\n", True)
    assert toolbridge("call", "rig__now", folder=tmp_path).stderr == ""


@pytest.fixture(scope="module")
def unprefixed(tmp_path_factory, upstreams):
    folder = tmp_path_factory.mktemp("unprefixed")
    servers = {
        "bare": Rig(folder, "bare", tools=[tool("search", "Search.", READ)], prefix=False).entry,
        "git": Rig(folder, "git", tools=[tool("log", "Show the log.", READ)]).entry,
    }
    with Sidecar(folder, {"mcpServers": servers, "upstreams": upstreams}) as bridge:
        yield bridge


@pytest.mark.parametrize(
    ("theirs", "hidden"),
    [
        ("order_search", None),
        ("mcp__shop__search", None),
        ("my_git__log", None),
        ("search", "search"),
        ("toolbridge_search", "search"),
        ("mcp__toolbridge__git__log", "git__log"),
        ("mcp__tools__git__log", "git__log"),
    ],
)
def test_a_clients_tool_hides_only_its_own_copy(unprefixed, model, theirs, hidden):
    Chat(unprefixed.client, tools=[function(theirs)]).say("Hello.")
    first, *ours = [each["function"]["name"] for each in model.requests[0]["tools"]]
    assert (first, set(ours)) == (theirs, {"search", "git__log", "read_result", "run_script"} - {hidden})


@pytest.mark.pure
def test_no_server_can_take_the_name_of_a_built_in_tool():
    assert set(BUILTIN_TOOLS) == set(BUILTIN_NAMES)
