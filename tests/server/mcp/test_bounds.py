"""What clients and servers can make the endpoint keep has a bound, past which it goes on working."""

import json
from contextlib import closing
from http.client import HTTPConnection

from support.console import console_api
from support.mcp_clients import OLD, HttpClient, full_server, request, text_of
from support.rig import Rig


def flood(bridge, messages, **headers):
    """Sends them on one bare connection, which costs a fraction of what a full client does."""
    headers = {"content-type": "application/json", "authorization": "Bearer client-key"} | headers
    with closing(HTTPConnection(bridge.url.removeprefix("http://"))) as connection:
        for message in messages:
            connection.request("POST", "/mcp", json.dumps(message).encode(), headers)
            assert "result" in json.load(connection.getresponse())


def test_only_the_sessions_that_were_used_last_are_kept(start):
    bridge = start({})
    idle, busy = HttpClient(bridge), HttpClient(bridge)
    for client in (busy, idle):
        client.greet()
    greeting = request("initialize", protocolVersion=OLD, capabilities={}, clientInfo={"name": "flood"})
    for _ in range(2):
        flood(bridge, [greeting] * 5000)
        busy.result("ping")
    assert idle.send(request("ping")).status_code == 404


def test_only_the_newest_links_are_followed(start, tmp_path):
    ide = HttpClient(start({"rig": Rig(tmp_path).entry, "a": full_server(OLD), "b": full_server(OLD)}))
    ide.call("a__link")
    assert "result" in ide.ask("resources/read", uri="unlisted://note")
    links = [{"type": "resource_link", "uri": f"many://{n}", "name": "n"} for n in range(20_000)]
    assert len(ide.call("rig__reply", result={"content": links})["content"]) == len(links)
    assert "error" in ide.ask("resources/read", uri="unlisted://note")
    ide.call("a__link")
    assert "result" in ide.ask("resources/read", uri="unlisted://note")


def test_the_newest_of_many_holds_can_be_approved_and_leave_room_for_other_callers(start, tmp_path):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry}, policy={"ask": ["rig__put"]})
    puts = [{"key": str(n), "value": "v"} for n in range(2000)]
    flood(bridge, (request("tools/call", name="rig__put", arguments=each) for each in puts))
    cards = console_api(bridge, "held").json()["held"]
    assert (len(cards), json.loads(cards[0]["arguments"])) == (200, puts[-1])
    console_api(bridge, "held/decide", {"id": cards[0]["id"], "decision": "approved"}).raise_for_status()
    assert text_of(HttpClient(bridge).call("rig__put", **puts[-1])) == "stored 1999"
    assert rig.ran("put") == puts[-1:]
    # That was this caller's whole share.
    ours, another = HttpClient(bridge), HttpClient(bridge, **{"X-Toolbridge-User": "bob"})
    assert "too many calls have been held" in text_of(ours.call("rig__put", key="more", value="v"))
    assert "is held" in text_of(ours.call("rig__put", **puts[0]))
    assert "is held" in text_of(another.call("rig__put", key="more", value="v"))


def test_a_key_that_names_many_users_leaves_room_for_the_holds_of_other_keys(start, tmp_path):
    keys = {"app": {"key": "client-key"}, "other": {"key": "other-key"}}
    bridge = start({"rig": Rig(tmp_path).entry}, policy={"ask": ["rig__put"]}, keys=keys)
    for user in ("ann", "bob", "cat"):
        puts = (
            request("tools/call", name="rig__put", arguments={"key": str(n), "value": "v"})
            for n in range(1700)
        )
        flood(bridge, puts, **{"X-Toolbridge-User": user})
    ours, another = HttpClient(bridge), HttpClient(bridge, authorization="Bearer other-key")
    assert "too many calls have been held" in text_of(ours.call("rig__put", key="more", value="v"))
    assert "is held" in text_of(another.call("rig__put", key="more", value="v"))
