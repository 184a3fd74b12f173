"""What servers list, as models and `/v1/tools` get it."""

import re

from support.chat import Chat
from support.model import call
from support.rig import Rig


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}} | fields


def test_any_name_gets_a_valid_stable_public_one_that_reaches_its_tool(start, tmp_path):
    names = ["pages.list", "pages_list", "pages/get", "поиск", "чтение", "x" * 69 + "a", "x" * 69 + "b"]
    listings = {"Team Wiki": names, "a": ["b__c", "x.y", "x_y"], "a__b": ["c"]}

    def public_names(order):
        servers = {
            server: Rig(tmp_path, server, tools=[tool(name) for name in order(own)]).entry
            for server, own in order(listings.items())
        }
        bridge = start(servers)
        return bridge, [(each["name"], each["tool"]) for each in bridge.http.get("/v1/tools").json()["tools"]]

    bridge, listed = public_names(list)
    assert len(dict(listed)) == 11
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name, _ in listed)
    assert bridge.run(*(call(name) for name, _ in listed)) == [f"{own} ran with {{}}" for _, own in listed]
    assert public_names(reversed)[1] == listed


def test_definitions_lose_dead_weight_and_tools_for_others_are_left_out(start, model, tmp_path):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"unit": {"$ref": "#/$defs/Unit"}},
        "$defs": {"Unit": {"enum": ["celsius"]}, "Unused": {"type": "string"}},
    }
    tools = [
        tool("kept", inputSchema=schema),
        tool("bare", inputSchema=None),
        tool("widget", _meta={"ui": {"visibility": ["app"]}}),
        tool("excluded"),
        {"description": "No name."},
    ]
    bridge = start({"rig": Rig(tmp_path, tools=tools, exclude_tools=["ex*"]).entry})
    Chat(bridge.client).say("Hello.")
    assert model.offered() == ["rig__bare", "rig__kept", "read_result", "run_script"]
    sent = str(model.requests[0]["tools"])
    assert [word in sent for word in ("celsius", "Unused", "$schema")] == [True, False, False]
    assert "was not run" in bridge.run(call("rig__kept", {"unit": "kelvin"}))[0]


def test_select_gives_the_block_that_the_sidecar_sends(sidecar, model):
    chat = Chat(sidecar.client)
    chat.say("Add one to a number.")
    selected = sidecar.http.post("/v1/tools/select", json={"messages": chat.messages[:-1], "limit": 2}).json()
    assert selected["tools"] == model.requests[0]["tools"]
    assert len(selected["ranking"]) == 2
    assert selected["ranking"][0].items() >= {"name": "rig__add", "server": "rig", "tool": "add"}.items()


def test_models_are_the_upstreams(sidecar):
    assert [each.id for each in sidecar.client.models.list()] == ["m", "other"]
