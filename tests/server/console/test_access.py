"""Who may use the console's routes, and what a decision made there does."""

import pytest

from support.chat import Chat
from support.console import console_api, console_link
from support.model import call, calls

KEYS = {"app": {"key": "app-key", "tools": ["rig__add"]}, "ops": {"key": "ops-key", "admin": True}}


def statuses(sidecar, credential):
    """Of every console route in the OpenAPI document."""
    paths = sidecar.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/console/")]
    assert len(routes) >= 8
    headers = {"authorization": f"Bearer {credential}"}
    return {
        sidecar.http.request(method, path, json={}, headers=headers).status_code for method, path in routes
    }


def hold(sidecar, model, key):
    chat = Chat(sidecar.client)
    model.script(calls(call("rig__delete", {"key": key})))
    chat.say("Delete it.")
    return chat


def held(sidecar, key):
    return [each for each in console_api(sidecar, "held").json()["held"] if key in each["arguments"]]


def decide(sidecar, entry, decision):
    return console_api(sidecar, "held/decide", {"id": entry["id"], "decision": decision}).status_code


def test_a_bridge_with_no_keys_still_wants_the_token(sidecar):
    assert statuses(sidecar, "guess") == {401}
    assert console_api(sidecar, "servers").status_code == 200


def test_the_token_stands_in_until_there_is_an_admin_key(start, rig):
    bridge = start({"rig": rig.entry}, key="app-key", keys={"app": KEYS["app"]})
    token = console_link(bridge).partition("#token=")[2]
    assert statuses(bridge, "app-key") == {403}
    assert console_api(bridge, "servers").status_code == 200
    assert bridge.http.get("/v1/tools", headers={"authorization": f"Bearer {token}"}).status_code == 401
    bridge.reconfigure(bridge.config | {"keys": KEYS})
    assert statuses(bridge, token) == {401}
    assert statuses(bridge, "app-key") == {403}
    assert console_api(bridge, "servers", credential="ops-key").status_code == 200


def test_metrics_tell_a_key_only_of_its_own_tools(start, rig):
    bridge = start({"rig": rig.entry, "hidden": rig.entry}, key="ops-key", keys=KEYS)
    bridge.run(call("rig__add", {"x": 1}), call("rig__now"), call("hidden__now"))
    assert "#token" not in console_link(bridge)
    assert "hidden__now" in bridge.http.get("/metrics").text
    narrow = bridge.http.get("/metrics", headers={"authorization": "Bearer app-key"}).text
    assert "rig__add" in narrow
    assert "rig__now" not in narrow and "hidden" not in narrow
    assert bridge.http.get("/metrics", headers={"authorization": "Bearer guess"}).status_code == 401


def test_the_page_has_a_strict_policy_and_only_its_own_files_are_served(sidecar):
    policy = sidecar.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert sidecar.http.get("/console/static/main.js").headers["content-type"].startswith("text/javascript")
    assert sidecar.http.get("/console/static/..%2Fsite.py").status_code == 404


def test_a_call_held_by_one_replica_is_denied_on_another_and_both_are_told(start, tmp_path, rig, model):
    store = str(tmp_path / "shared.db")
    one, two = (start({"rig": rig.entry}, folder=tmp_path / name, store=store) for name in ("one", "two"))
    chat = hold(one, model, "shared")
    (entry,) = held(two, "shared")
    assert chat.code not in str(entry)
    assert (decide(two, entry, "denied"), decide(one, entry, "denied")) == (200, 409)
    assert chat.say(f"approve {chat.code}").content.startswith("An operator denied")
    (result,) = model.results()
    assert ("operator" in result, "user" in result, rig.ran(), held(two, "shared")) == (True, False, [], [])


def test_the_console_cannot_approve_for_a_user_in_a_chat(sidecar, model, rig):
    chat = hold(sidecar, model, "theirs")
    (entry,) = held(sidecar, "theirs")
    assert decide(sidecar, entry, "approved") == 409
    chat.say("No, do not delete it.")
    assert (rig.ran(), decide(sidecar, entry, "denied")) == ([], 409)


def test_a_regenerated_hold_has_one_card_whose_denial_covers_both_codes(sidecar, model, rig):
    chat = hold(sidecar, model, "twice")
    (old,), first_reply = held(sidecar, "twice"), chat.messages[-1]
    model.script(calls(call("rig__delete", {"key": "twice"})))
    chat.resend()
    (new,) = held(sidecar, "twice")
    assert (decide(sidecar, old, "denied"), decide(sidecar, new, "denied")) == (409, 200)
    chat.messages[-1] = first_reply
    chat.say(f"approve {chat.code}")
    assert rig.ran() == []


def test_a_card_has_all_the_calls_and_the_request_behind_a_short_message(sidecar, model, rig):
    chat = Chat(sidecar.client)
    chat.say("Clear out the drafts.")
    model.script(
        calls(call("rig__delete", {"key": "card"}), call("rig__now"), call("rig__delete", {"key": "b"}))
    )
    chat.say("continue")
    (entry,) = held(sidecar, "card")
    assert [each["arguments"] for each in entry["others"]] == ['{"key":"b"}']
    assert [each["tool"] for each in entry["behind"]] == ["rig__now"]
    assert entry["prompt"] == "Clear out the drafts.\n\ncontinue"


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("held/decide", {"id": "none", "decision": "approved"}, 409, "expired"),
        ("held/decide", {"id": "none", "decision": "maybe"}, 400, "'decision' must be"),
        ("servers/restart", {"server": "none"}, 404, "no server named"),
        ("call", {"name": "rig__now"}, 400, "'arguments' is required"),
    ],
)
def test_a_bad_action_says_what_is_wrong(sidecar, path, body, status, words):
    reply = console_api(sidecar, path, body)
    assert (reply.status_code, words in reply.json()["error"]["message"]) == (status, True)


def test_only_the_latest_requests_have_their_results_and_those_are_cut(start, rig):
    bridge = start({"rig": rig.entry})
    for _ in range(305):
        bridge.run(call("rig__repeat", {"text": "x", "times": 5000}))
    shown = console_api(bridge, "activity", limit=400).json()["requests"]
    results = [request["parts"][0]["result"] for request in shown]
    assert results == [None] * 5 + ["x" * 4000 + "… (1,000 more characters)"] * 300
