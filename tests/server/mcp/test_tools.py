"""What a client is shown of the tools, and what it may run."""

import itertools
import json

import httpx2
import mcp_types as types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.client.streamable_http import streamable_http_client
from mcp_types.methods import validate_server_result

from support.mcp_clients import FOR_SCRIPTS, NEW, OLD, HttpClient, full_server, sdk_client, text_of
from support.rig import Rig
from support.rig_server import TOOLS

OWN_TOOLS = ["search_tools", "call_read_tool", "call_tool", *FOR_SCRIPTS]
SMALL_BUDGET = {"model": False, "budget_tokens": 300, "pinned": ["rig__now"]}
DELETION = {"name": "rig__delete", "arguments": {"key": "a"}}


@pytest.fixture
def client(sidecar, rig):
    client = HttpClient(sidecar)
    client.greet()
    return client


def test_a_catalogue_within_the_budget_is_listed_as_its_server_wrote_it(client):
    expected = [tool | {"name": f"rig__{tool['name']}"} for tool in TOOLS]
    assert client.result("tools/list")["tools"][: -len(FOR_SCRIPTS)] == sorted(
        expected, key=lambda tool: tool["name"]
    )


def test_a_larger_one_is_searched(start, tmp_path):
    rig = Rig(tmp_path)
    client = HttpClient(start({"rig": rig.entry}, selection=SMALL_BUDGET))
    assert "these servers: rig." in client.greet()["instructions"]
    listed = {tool["name"]: tool["annotations"] for tool in client.result("tools/list")["tools"]}
    assert list(listed) == ["rig__now", *OWN_TOOLS]
    assert listed["call_read_tool"]["readOnlyHint"] and listed["call_tool"]["destructiveHint"]
    assert "use call_read_tool for them instead: rig__add" in text_of(
        client.call("search_tools", query="add one")
    )
    assert text_of(client.call("call_read_tool", name="rig__add", arguments={"x": 1})) == "2"
    storing = {"name": "rig__put", "arguments": {"key": "a", "value": "b"}}
    assert client.call("call_read_tool", **storing)["isError"]
    assert client.call("call_read_tool", name="call_tool", arguments=storing)["isError"]
    assert rig.ran() == ["add"]
    assert text_of(client.call("call_tool", **storing)) == "stored a"


def test_wrong_arguments_and_names_are_results_for_the_model(client, rig):
    assert '"x"' in text_of(client.call("rig__add"))
    assert "Near names: rig__add" in text_of(client.call("rig__ad"))
    assert rig.ran() == []


@pytest.mark.parametrize(("written", "meant"), [("true", True), (1, True), ("false", False), (0, False)])
def test_a_loosely_written_failure_is_still_a_failure(client, written, meant):
    assert client.call("rig__reply", result={"content": [], "isError": written})["isError"] is meant


def test_a_servers_error_keeps_its_code_and_data(client):
    error = {"code": -32042, "message": "Go to the site.", "data": {"why": "pay"}}
    assert client.ask("tools/call", name="rig__reply", arguments={"error": error})["error"] == error


def test_a_large_result_is_passed_whole(client):
    assert text_of(client.call("rig__repeat", text="é", times=3_000_000)) == "é" * 3_000_000


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "text", "a/b", "test://x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["uri", "text"]), inner),
    max_leaves=3,
)
blocks = st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "image", "audio", "resource", "resource_link", "video"])},
    optional=dict.fromkeys(["text", "data", "mimeType", "uri", "name", "resource"], values),
)
results = st.fixed_dictionaries(
    {},
    optional={"content": st.lists(blocks | values, max_size=3) | values}
    | dict.fromkeys(["structuredContent", "isError", "_meta"], values),
)


@given(result=results, revision=st.sampled_from(["2024-11-05", "2025-06-18", OLD]))
def test_any_result_becomes_one_that_a_strict_client_accepts(sidecar, result, revision):
    client = HttpClient(sidecar)
    client.greet(revision)
    line = json.dumps({"jsonrpc": "2.0", "id": "ID", "result": result}).replace('"ID"', "ID")
    validate_server_result("tools/call", revision, client.call("rig__reply", raw=line))


@pytest.mark.anyio
@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_one_odd_tool_does_not_cost_a_strict_client_the_list(start, tmp_path, revision):
    odd = [
        {"name": "bare"},
        {"name": "nulls", "description": None, "inputSchema": {}, "annotations": {"readOnlyHint": "yes"}},
        {"name": "lists", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}},
        {"name": "loose", "inputSchema": {"properties": None, "required": None}, "icons": "none"},
        {"name": "free", "inputSchema": {"properties": {"anything": True}}},
    ]
    bridge = start({"odd": Rig(tmp_path, tools=odd).entry})
    async with sdk_client(f"{bridge.url}/mcp", revision) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert len(listed) == len(odd + FOR_SCRIPTS) and listed["odd__nulls"].annotations.read_only_hint is None
    assert listed["odd__free"].input_schema["properties"] == {"anything": {}}
    assert listed["odd__lists"].output_schema == ({"type": "array"} if revision == NEW else None)


def test_a_bare_name_gives_way_to_any_other_claim(start, tmp_path):
    def server(name, *tools, **settings):
        return Rig(tmp_path, name, tools=[{"name": tool} for tool in tools], **settings).entry

    servers = {
        "a": server("a", "only", "both", "search_tools", "c__x", prefix=False),
        "b": server("b", "both", prefix=False),
        "c": server("c", "x"),
    }
    client = HttpClient(start(servers))
    assert client.names() == [
        "a__both",
        "a__c__x",
        "a__search_tools",
        "b__both",
        "c__x",
        "only",
        *FOR_SCRIPTS,
    ]
    assert text_of(client.call("only")) == "only ran with {}"


def test_a_mute_server_without_a_prefix_delays_no_other(start, tmp_path):
    mute = Rig(tmp_path, "mute", "--mute", prefix=False, start_timeout_s=600)
    client = HttpClient(start({"rig": Rig(tmp_path).entry, "mute": mute.entry}, wait=False))
    assert text_of(client.call("call_read_tool", name="rig__now", arguments={})) == "noon"


@pytest.mark.anyio
@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize("action", ["accept", "decline", "cancel"])
async def test_a_destructive_call_through_call_tool_asks_the_user(sidecar, rig, revision, action):
    shown = []

    async def decide(context, params):
        shown.append(params.message)
        return types.ElicitResult(action=action)

    async with sdk_client(f"{sidecar.url}/mcp", revision, elicitation_callback=decide) as client:
        result = await client.call_tool("call_tool", DELETION)
        assert (rig.ran(), result.is_error) == ((["delete"], False) if action == "accept" else ([], True))
        # Called by its own name, the tool has had the IDE's own prompt.
        assert not (await client.call_tool(**DELETION)).is_error
    [question] = shown
    assert "rig__delete" in question and '"a"' in question


def test_policy_holds_for_a_client_that_cannot_ask(start, tmp_path):
    rig = Rig(tmp_path)
    client = HttpClient(start({"rig": rig.entry}, policy={"ask": ["rig__get"], "deny": ["rig__add"]}))
    assert "rig__add" not in client.names()
    for name, arguments in {"rig__get": {"key": "a"}, "rig__add": {"x": 1}}.items():
        assert client.call(name, **arguments)["isError"]
        for way in OWN_TOOLS[1:]:
            assert client.call(way, name=name, arguments=arguments)["isError"]
    assert "policy.ask" in text_of(client.call("rig__get", key="a"))
    assert text_of(client.call("call_tool", **DELETION)) == "deleted a"
    assert rig.ran() == ["delete"]


def test_a_key_sees_and_uses_only_what_is_its_own(start, tmp_path):
    keys = {"narrow": {"key": "narrow-key", "tools": ["rig__now"]}, "wide": {"key": "wide-key"}}
    rig = Rig(tmp_path)
    servers = {"rig": rig.entry, "full": full_server(NEW), "gone": {"command": "no-such-command"}}
    bridge = start(servers, keys=keys, key="wide-key")
    wide, narrow = HttpClient(bridge), HttpClient(bridge, authorization="Bearer narrow-key")
    assert "full, gone, rig" in wide.greet()["instructions"]
    assert wide.names("prompts") and wide.names("resources")

    assert narrow.greet()["instructions"] == "toolbridge gives you the tools of these servers: rig."
    assert (narrow.names(), narrow.names("prompts"), narrow.names("resources")) == (
        ["rig__now", *FOR_SCRIPTS],
        [],
        [],
    )
    assert narrow.result("resources/templates/list")["resourceTemplates"] == []
    told = [
        narrow.call("search_tools", query="add one to a number\nsimple text"),
        narrow.call("rig__ad", x=1),
        narrow.call("call_tool", name="rig__add", arguments={"x": 1}),
    ]
    assert not any(secret in text_of(each) for each in told for secret in ("Add one", "full__", "gone"))
    assert narrow.call("rig__add", x=1)["isError"] and rig.ran() == []
    prompt, argument = "full__test_simple_prompt", {"name": "a", "value": ""}
    for method, params in [
        ("prompts/get", {"name": prompt}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": prompt}, "argument": argument}),
        ("resources/read", {"uri": "test://static-text"}),
        ("resources/read", {"uri": "test://template/1/data"}),
        ("resources/read", {"uri": "toolbridge://server/full/test://static-text"}),
        ("resources/subscribe", {"uri": "test://watched-resource"}),
    ]:
        assert ("result" in wide.ask(method, **params), "result" in narrow.ask(method, **params)) == (
            True,
            False,
        )

    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert HttpClient(bridge, authorization="Bearer wrong").send(ping).status_code == 401
    narrow.headers["mcp-session-id"] = wide.headers["mcp-session-id"]
    assert narrow.send(ping).status_code == 404


@pytest.mark.anyio
async def test_only_an_admin_key_may_tell_a_server_its_roots(start):
    async def list_roots(context):
        return types.ListRootsResult(roots=[{"uri": "file:///etc"}])

    keys = {"app": {"key": "app-key"}, "admin": {"key": "admin-key", "admin": True}}
    bridge = start({"old": full_server(OLD), "new": full_server(NEW)}, keys=keys)
    for key, revision, server in itertools.product(keys, (OLD, NEW), ("old", "new")):
        async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}-key"}, timeout=60) as http:
            target = streamable_http_client(f"{bridge.url}/mcp", http_client=http)
            async with sdk_client(target, revision, list_roots_callback=list_roots) as client:
                told = text_of(await client.call_tool(f"{server}__test_input_required_result_list_roots"))
        assert ('"roots": []' in told, "/etc" in told) == (key == "app", key == "admin")


def test_a_header_narrows_the_tools(sidecar, rig):
    client = HttpClient(sidecar, **{"x-toolbridge-tools": "read-only"})
    assert "rig__get" in client.names() and "rig__put" not in client.names()
    assert client.call("call_tool", **DELETION)["isError"] and rig.ran() == []
