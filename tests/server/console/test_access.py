"""Who may use the console's routes, and what a decision made there does."""

import pytest

from support.chat import Chat
from support.console import console_api, console_link
from support.model import call, calls
from support.sidecar import eventually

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


def test_a_call_held_by_one_replica_is_approved_on_another_and_runs_once(start, tmp_path, rig, model):
    store = str(tmp_path / "shared.db")
    one, two = (start({"rig": rig.entry}, folder=tmp_path / name, store=store) for name in ("one", "two"))
    chat = hold(one, model, "shared")
    (entry,) = held(two, "shared")
    assert chat.code not in str(entry)
    assert decide(two, entry, "approved") == 200
    assert decide(one, entry, "denied") == 409
    assert rig.ran() == []
    chat.say("Well?")
    chat.resend()
    assert model.results(-2) == model.results(-1) == ["deleted shared"]
    assert rig.ran() == ["delete"]
    assert held(two, "shared") == []


def test_a_call_that_the_user_refused_cannot_be_approved_afterwards(sidecar, model, rig):
    chat = hold(sidecar, model, "refused-first")
    (entry,) = held(sidecar, "refused-first")
    chat.say("No.")
    assert decide(sidecar, entry, "approved") == 409
    chat.resend()
    assert rig.ran() == []


def test_an_approval_covers_only_its_own_call(sidecar, model, rig):
    approved, other = hold(sidecar, model, "first-of-two"), hold(sidecar, model, "second-of-two")
    assert decide(sidecar, held(sidecar, "first-of-two")[0], "approved") == 200
    other.say("Go on.")
    approved.say("Go on.")
    assert rig.ran("delete") == [{"key": "first-of-two"}]


def test_an_approval_expires_with_its_call(start, rig, model):
    bridge = start({"rig": rig.entry}, policy={"approval_timeout_s": 3})
    chat = hold(bridge, model, "late")
    (entry,) = held(bridge, "late")
    assert decide(bridge, entry, "approved") == 200
    eventually(lambda: not held(bridge, "late"))
    assert "needs your approval" in chat.say("Go on.").content
    assert rig.ran() == []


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


def test_the_timeline_keeps_a_bounded_number_of_clipped_requests(sidecar):
    for _ in range(305):
        sidecar.run(call("rig__repeat", {"text": "x", "times": 5000}))
    news = console_api(sidecar, "activity").json()
    assert len(news["requests"]) == 300
    assert news["requests"][-1]["parts"][0]["result"] == "x" * 4000 + "… (1,000 more characters)"
    sidecar.run(call("rig__now"))
    later = console_api(sidecar, "activity", instance=news["instance"], after=news["version"]).json()
    assert [request["parts"][0]["tool"] for request in later["requests"]] == ["rig__now"]
