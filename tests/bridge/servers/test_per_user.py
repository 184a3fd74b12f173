"""Servers that run or connect once for each caller."""

import json
import re
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.chat import Chat
from support.mcp_clients import HttpClient
from support.model import call, calls
from support.rig import Rig
from support.sidecar import eventually
from support.team_server import TeamServer, tool
from toolbridge.config import load_config
from toolbridge.core.caller import Identity
from toolbridge.servers.per_user import user_id

ALICE, BOB = {"x-toolbridge-user": "alice"}, {"x-toolbridge-user": "bob"}
BY_ID = {"per_user": True, "oauth": False, "headers": {"X-User": "${user.id}"}}


def process_of(bridge, headers):
    return json.loads(bridge.run(call("rig__process"), headers=headers)[0])


def test_each_caller_has_a_process_of_their_own_and_no_user_has_none(start, tmp_path):
    rig = Rig(tmp_path, per_user=True, env={"WHO": "${user.id}"})
    bridge = start({"rig": rig.entry}, key="one", keys={"a": {"key": "one"}, "b": {"key": "two"}})
    assert "rig__process" in bridge.tool_names(**ALICE)
    eventually(lambda: not psutil.Process(bridge.process.pid).children())
    callers = [ALICE, BOB, {"x-toolbridge-user": "Alice"}, ALICE | {"authorization": "Bearer two"}]
    seen = [process_of(bridge, each) for each in callers]
    assert len({each["pid"] for each in seen}) == len({each["env"]["WHO"].lower() for each in seen}) == 4
    assert process_of(bridge, ALICE)["pid"] == seen[0]["pid"]
    for body in ({}, {"user": "alice"}):
        assert "X-Toolbridge-User" in bridge.run(call("rig__process"), **body)[0]
    assert len(rig.ran()) == 5


def test_a_callers_process_stops_when_idle_and_the_cap_ends_the_least_recent(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path, per_user=True, max_callers=1).entry})
    alices, bobs = process_of(bridge, ALICE)["pid"], process_of(bridge, BOB)["pid"]
    eventually(lambda: not psutil.pid_exists(alices))
    assert process_of(bridge, BOB)["pid"] == bobs
    bridge.reconfigure(
        bridge.config | {"mcpServers": {"rig": Rig(tmp_path, per_user=True, idle_timeout_s=0.5).entry}}
    )
    alices = process_of(bridge, ALICE)["pid"]
    eventually(lambda: not psutil.pid_exists(alices) and not psutil.pid_exists(bobs))
    assert process_of(bridge, ALICE)["pid"] != alices


def test_the_manuals_notes_server_keeps_each_users_files_apart(start, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    command = str(Path(sys.executable).with_name("toolbridge-tools"))
    bridge = start(
        {"notes": {"command": command, "args": ["files", f"{notes}/${{user.id}}"], "per_user": True}}
    )
    read = call("notes__read_file", {"path": "diary.txt"})
    assert bridge.run(read, headers=ALICE)[0].startswith("Error")
    (folder,) = notes.glob("alice-*")
    (folder / "diary.txt").write_text("dear diary")
    assert "dear diary" in bridge.run(read, headers=ALICE)[0]
    for user in ("bob", f"../{folder.name}", folder.name):
        assert "dear diary" not in bridge.run(read, headers={"x-toolbridge-user": user})[0]


identities = st.builds(Identity, st.none() | st.text(), st.text(), st.none() | st.text())


@pytest.mark.pure
@given(identities, identities)
def test_a_user_id_is_one_safe_word_and_no_other_callers(one, other):
    assert re.fullmatch("[a-z0-9][a-z0-9-]{33,60}", user_id(one))
    assert (user_id(one) == user_id(other)) == (one == other)


@pytest.mark.pure
def test_a_user_id_never_changes():
    assert (
        user_id(Identity("chat-ui", "Alice@example.com"))
        == "alice-example-com-f08dcc2f731d04823b3e2562e327744e"
    )


@pytest.mark.pure
def test_a_user_id_needs_per_user(tmp_path):
    (path := tmp_path / "c.json").write_text(
        json.dumps({"mcpServers": {"s": {"command": "x", "args": ["${user.id}"]}}})
    )
    assert '"per_user": true' in load_config(path).broken_servers["s"]


@pytest.mark.parametrize("settings", [BY_ID, {"forward_headers": ["X-User"]}], ids=["per_user", "forwarded"])
def test_a_request_that_calls_no_tool_causes_no_handshake(start, model, settings):
    with TeamServer() as server:
        bridge = start({"crm": {"url": server.url} | settings})
        eventually(lambda: HttpClient(bridge).greet() and server.handshakes)
        server.handshakes.clear()
        for number in range(5):
            headers = {"x-toolbridge-user": f"u{number}", "x-user": f"token-{number}"}
            model.script("Hello.")
            Chat(bridge.client, extra_headers=headers).say("Hello")
            assert bridge.tool_names(**headers) == ["crm__whoami"]
            (ide := HttpClient(bridge, **headers)).greet()
            assert "crm__whoami" in ide.names()
            ide.names("prompts")
        assert server.handshakes == []
        (who,) = bridge.run(call("crm__whoami"), headers=headers)
        assert who in json.dumps(ide.result("prompts/get", name="crm__greeting"))
        assert server.handshakes == [who] and who.startswith(("u4-", "token-4"))


def test_a_list_that_one_users_credential_fetched_is_theirs_alone_on_every_replica(start, model, tmp_path):
    def tools_of(user):
        return user and [tool("whoami", f"Say who is calling, {user}."), tool(f"ledger_of_{user}")]

    with TeamServer(tools_of) as server:
        servers = {"crm": {"url": server.url, "forward_headers": ["X-User"]}}
        one, two = (start(servers, folder=tmp_path / name, store=str(tmp_path / "store.db")) for name in "12")
        alice, bob = ALICE | {"x-user": "ann"}, BOB | {"x-user": "ben"}
        assert two.tool_names(**alice) == ["crm__sign_in"]
        model.script(calls(call("crm__sign_in")), calls(call("call_tool", {"name": "crm__whoami"})), "Done.")
        assert Chat(one.client, extra_headers=alice).say("Who am I?").content == "Done."
        assert "ledger_of_ann" in json.dumps(model.requests[1]["messages"])
        assert model.requests[2]["messages"][-1]["content"] == "ann"
        assert model.requests[0]["tools"] == model.requests[2]["tools"]
        assert two.tool_names(**alice) == ["crm__ledger_of_ann", "crm__whoami"]
        assert one.tool_names(**bob) == ["crm__sign_in"] and one.tool_names() == []
        assert one.run(call("crm__whoami"), headers=bob) == ["ben"]
        found = one.run(call("search_tools", {"query": "who is calling, ledger"}), headers=bob)[0]
        assert "crm__whoami" in found and not re.search(r"ann\b", found)
        assert [user for user in server.handshakes if user] == ["ann", "ben"]
