"""Each user signs in to a protected server with their own account, on two replicas."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from support.chat import Chat, function
from support.console import console_api
from support.mcp_clients import NEW, OLD, HttpClient, sdk_client, text_of
from support.model import call, calls
from support.protected_server import ProtectedServer
from support.sidecar import Sidecar, toolbridge

SECRET = {"TOOLBRIDGE_SECRET": "0123456789abcdef" * 4}
KEYS = {"ui": {"key": "client-key"}, "narrow": {"key": "narrow-key", "tools": ["crm__get_*"]}}
_users = count()


@pytest.fixture(scope="module")
def crm():
    with ProtectedServer() as server:
        yield server


@pytest.fixture(scope="module")
def config(crm, upstreams, tmp_path_factory):
    store = str(tmp_path_factory.mktemp("store") / "store.db")
    servers = {"crm": {"url": crm.url, "per_user": True}}
    return {
        "mcpServers": servers,
        "upstreams": upstreams,
        "keys": KEYS,
        "store": store,
        "history": {"payloads": True},
        "selection": {"model": False},
    }


@pytest.fixture(scope="module")
def replicas(config, tmp_path_factory):
    with (
        Sidecar(tmp_path_factory.mktemp("one"), config, env=SECRET) as one,
        Sidecar(tmp_path_factory.mktemp("two"), config, env=SECRET) as two,
    ):
        yield one, two
    assert not re.search("Traceback|is down|tb-signin|access-|refresh-", one.log + two.log)


@pytest.fixture
def user():
    return {"x-toolbridge-user": f"user{next(_users)}"}


def call_secret(bridge, user):
    return bridge.http.post(
        "/v1/tools/call", json={"tool_calls": [call("crm__get_secret")]}, headers=user
    ).json()


def link_for(bridge, user):
    return call_secret(bridge, user)["sign_in"][0]["url"]


def sign_in(link, crm, account="somebody", back_at=None):
    """A user who opens the link, goes on and agrees. Gives the last page."""
    crm.account = account
    with httpx2.Client() as browser:
        browser.get(link).raise_for_status()
        back = browser.get(browser.post(link).headers["location"]).headers["location"]
        return browser.get(re.sub("^https?://[^/]+", back_at.url, back) if back_at else back)


def test_a_chat_ends_with_a_link_that_no_model_sees_and_goes_on_after_it(replicas, crm, model, user, stream):
    one, two = replicas
    assert one.tool_names(**user) == ["crm__sign_in"]
    chat = Chat(one.client, stream=stream, extra_headers=user)
    model.script(
        *[calls(call("crm__sign_in")) for _ in "12"],
        calls(call("call_tool", {"name": "crm__get_secret"})),
        "Got it.",
    )
    link = re.search(r"http\S+", chat.say("What is the secret?").content)[0]
    assert len(model.requests) == 1
    assert "Signed in" in sign_in(link, crm, "ann", back_at=two).text
    assert chat.say("Go on.").content == "Got it."
    assert "crm__get_secret" in model.requests[2]["messages"][-1]["content"]
    assert model.requests[-1]["messages"][-1]["content"] == "swordfish" and crm.callers[-1] == "ann"
    assert model.requests[0]["tools"] == model.requests[-1]["tools"]
    assert not re.search("tb-signin|access-|refresh-", json.dumps(model.requests))


def test_a_link_from_a_script_is_shown_to_the_user_alone_wherever_it_is_sent_back(
    replicas, config, model, user
):
    one, headers = replicas[0], user | {"x-toolbridge-show": "reasoning"}
    script = "try:\n    print(crm__sign_in())\nexcept Exception as error:\n    print(repr(error))"
    model.script(calls(call("run_script", {"code": script})), "A title.")
    body = {"model": "m", "messages": [{"role": "user", "content": "What is the secret?"}]}
    reply = one.http.post("/v1/chat/completions", json=body, headers=headers).json()
    said = reply["choices"][0]["message"].pop("content")
    assert "tb-signin" in said and "tb-signin" not in json.dumps(reply)
    # As a chat UI does when it asks for a title.
    quoting = body | {"messages": [{"role": "user", "content": f"Give this a title: {said}"}]}
    one.http.post("/v1/chat/completions", json=quoting, headers=user).raise_for_status()
    activity = console_api(one, "activity").text
    assert "Give this a title" in activity and "tb-signin" not in activity + json.dumps(model.requests)
    assert b"tb-signin" not in b"".join(map(Path.read_bytes, Path(config["store"]).parent.iterdir()))


def test_the_link_is_shown_though_the_reply_also_has_a_call_for_the_client(replicas, model, user, stream):
    chat = Chat(replicas[0].client, stream=stream, extra_headers=user, tools=[function("own")])
    model.script(calls(call("crm__sign_in"), call("own")))
    reply = chat.say("Do both.")
    assert "tb-signin" in reply.content and [each.function.name for each in reply.tool_calls] == ["own"]
    chat.answer("Mine.")
    assert "has to sign in" in model.results()[0] and "[code]" not in json.dumps(model.requests)


def test_the_link_is_shown_though_the_reply_also_has_a_held_call(start, crm, rig, model, user):
    bridge = start({"crm": {"url": crm.url, "per_user": True}, "rig": rig.entry}, env=SECRET)
    chat = Chat(bridge.client, extra_headers=user)
    model.script(calls(call("crm__sign_in"), call("rig__delete", {"key": "a"})))
    assert "tb-signin" in chat.say("Do both.").content
    chat.say(f"approve {chat.code}")
    assert rig.ran("delete") and "[code]" not in json.dumps(model.requests)


def test_doctor_says_that_users_cannot_sign_in_without_the_secret(replicas):
    without, given = (
        toolbridge("doctor", "--json", folder=replicas[0].folder, **env) for env in ({}, SECRET)
    )
    assert "TOOLBRIDGE_SECRET is not set" in without.stdout and without.returncode == 1
    assert "lists its tools only to a user" in given.stdout


def test_each_user_has_their_own_tokens_and_none_is_stored_readably(replicas, crm, config):
    one, two = replicas
    alice, bob = {"x-toolbridge-user": "alice"}, {"x-toolbridge-user": "bob"}
    reply = call_secret(one, alice)
    assert "tb-signin" not in json.dumps(reply["messages"]) and reply["sign_in"][0]["server"] == "crm"
    sign_in(reply["sign_in"][0]["url"], crm, "alice")
    assert (two.tool_names(**alice), two.tool_names(**bob)) == (["crm__get_secret"], ["crm__sign_in"])
    # The same name under another key is somebody else, whose key names only some of the server's tools.
    assert two.tool_names(**alice, authorization="Bearer narrow-key") == ["crm__sign_in"]
    sign_in(link_for(two, bob), crm, "bob")
    for bridge, who in ((one, bob), (two, alice)):
        assert bridge.run(call("crm__get_secret"), headers=who) == ["swordfish"]
    assert crm.callers[-2:] == ["bob", "alice"]
    store = Path(config["store"])
    assert not re.search(
        b"tb-signin|access-|refresh-", b"".join(map(Path.read_bytes, store.parent.iterdir()))
    )


def test_the_page_names_the_user_and_the_link_works_once_in_one_browser(replicas, crm):
    link = link_for(replicas[0], user := {"x-toolbridge-user": "<b>mallory</b>"})
    with httpx2.Client() as browser, httpx2.Client() as other:
        assert browser.post(link).status_code == 400
        assert "&lt;b&gt;mallory&lt;/b&gt;" in browser.get(link).text
        assert other.get(link).status_code == 200
        back = browser.get(browser.post(link).headers["location"]).headers["location"]
        assert other.get(link).status_code == other.post(link).status_code == 410
        assert other.get(back).status_code == httpx2.get(back).status_code == 400
        assert "sign_in" in call_secret(replicas[0], user)
        assert browser.get(back).status_code == 200
        assert browser.get(link + "0").status_code == browser.get(back + "0&state=x").status_code == 410


def test_a_user_who_says_no_is_told_so_and_can_try_again(replicas, crm, user, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(crm, "user_agrees", False)
        assert "The sign-in to crm failed" in sign_in(link_for(replicas[0], user), crm).text
    assert sign_in(link_for(replicas[0], user), crm).status_code == 200


def test_a_token_is_refreshed_once_across_replicas_and_a_refused_one_means_sign_in_again(replicas, crm, user):
    sign_in(link_for(replicas[0], user), crm)
    crm.access_tokens.clear()
    crm.grants.clear()
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(lambda bridge: bridge.run(call("crm__get_secret"), headers=user), replicas * 3)
    assert ([*results], crm.grants) == ([["swordfish"]] * 6, ["refresh_token"])
    crm.access_tokens.clear()
    crm.refresh_tokens.clear()
    sign_in(link_for(replicas[1], user), crm)
    assert replicas[0].run(call("crm__get_secret"), headers=user) == ["swordfish"]


def test_forgetting_a_user_deletes_their_tokens_and_lists(replicas, crm, user):
    one, two = replicas
    sign_in(link_for(one, user), crm)
    assert toolbridge("forget", "--user", user["x-toolbridge-user"], folder=one.folder).returncode == 0
    assert two.tool_names(**user) == ["crm__sign_in"]
    assert "sign_in" in call_secret(one, user)


@pytest.mark.parametrize("env", [{}, {"TOOLBRIDGE_SECRET": "f" * 64}], ids=["missing", "changed"])
def test_a_wrong_secret_is_a_clear_error_and_destroys_nothing(replicas, crm, config, user, tmp_path, env):
    sign_in(link_for(replicas[0], user), crm)
    with Sidecar(tmp_path, config, env=env) as wrong:
        reply = call_secret(wrong, user)
    assert "TOOLBRIDGE_SECRET" in reply["messages"][0]["content"] and "sign_in" not in reply
    assert replicas[1].run(call("crm__get_secret"), headers=user) == ["swordfish"]


@pytest.mark.anyio
@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_an_mcp_client_is_asked_to_open_the_link_and_its_call_then_runs(replicas, crm, user, revision):
    async def open_link(_, question):
        assert question.mode == "url"
        sign_in(question.url, crm, revision, back_at=replicas[1])
        return ElicitResult(action="accept")

    async with httpx2.AsyncClient(headers=user | {"authorization": "Bearer client-key"}, timeout=60) as http:
        transport = streamable_http_client(f"{replicas[0].url}/mcp", http_client=http)
        async with sdk_client(transport, revision, elicitation_callback=open_link) as client:
            assert "crm__sign_in" in [each.name for each in (await client.list_tools()).tools]
            assert "is signed in" in text_of(await client.call_tool("crm__sign_in", {}))
            assert text_of(await client.call_tool("crm__get_secret", {})) == "swordfish"
    assert crm.callers[-1] == revision


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("is_connected", "change"),
    [(True, {"policy": {"deny": ["crm__get_secret"]}}), (False, {"mcpServers": {}})],
)
async def test_a_call_is_checked_again_after_its_user_has_signed_in(start, crm, user, is_connected, change):
    servers = {"crm": {"url": crm.url, "per_user": True}}
    bridge = start(servers, env=SECRET)
    sign_in(link_for(bridge, user), crm)
    assert bridge.run(call("crm__get_secret"), headers=user) == ["swordfish"]
    if not is_connected:
        bridge.stop()
        bridge = start(servers, env=SECRET)
    for granted in (crm.access_tokens, crm.refresh_tokens, crm.callers):
        granted.clear()

    async def open_link(_, question):
        sign_in(question.url, crm)
        bridge.reconfigure(bridge.config | change)
        return ElicitResult(action="accept")

    async with httpx2.AsyncClient(headers=user, timeout=60) as http:
        transport = streamable_http_client(f"{bridge.url}/mcp", http_client=http)
        async with sdk_client(transport, elicitation_callback=open_link) as client:
            assert (await client.call_tool("crm__get_secret", {})).is_error
    assert crm.callers == []


def test_an_mcp_client_that_cannot_ask_gets_no_link_for_its_model(replicas, user):
    (ide := HttpClient(replicas[0], **user)).greet()
    result = ide.call("crm__sign_in")
    assert result["isError"] and "cannot show" in text_of(result) and "tb-signin" not in json.dumps(result)


def test_clients_that_do_not_register_themselves(start):
    public = "https://tools.example"
    with ProtectedServer() as by_hand, ProtectedServer() as by_document, ProtectedServer() as robots:
        robot = {"grant": "client_credentials", "client_id": "robot", "client_secret": "robot-secret"}
        servers = {
            "hand": {"url": by_hand.url, "per_user": True, "oauth": {"client_id": "ours"}},
            "doc": {
                "url": by_document.url,
                "per_user": True,
                "oauth": {"client_metadata_url": f"{public}/oauth/client.json"},
            },
            "robot": {"url": robots.url, "oauth": robot | {"issuer": robots.issuer}},
        }
        bridge = start(servers, env=SECRET, http={"public_url": public})
        assert bridge.run(call("robot__get_secret")) == ["swordfish"] and robots.grants == [
            "client_credentials"
        ]
        document = bridge.http.get("/oauth/client.json").json()
        by_hand.lets_clients_register = by_document.lets_clients_register = False
        by_hand.clients["ours"] = [f"{public}/oauth/hand/callback"]
        by_document.clients[document["client_id"]] = document["redirect_uris"]
        supported = (
            "client_id_metadata_document_supported",
            "authorization_response_iss_parameter_supported",
        )
        by_document.more_metadata = dict.fromkeys(supported, True)
        user = {"x-toolbridge-user": "alice"}
        for name in ("hand", "doc"):
            reply = bridge.http.post(
                "/v1/tools/call", json={"tool_calls": [call(f"{name}__sign_in")]}, headers=user
            )
            # As a proxy in front would, which also has the TLS that the cookie needs.
            link = reply.json()["sign_in"][0]["url"].removeprefix(public)
            cookie = {"cookie": bridge.http.get(link).headers["set-cookie"].partition(";")[0]}
            back = httpx2.get(bridge.http.post(link, headers=cookie).headers["location"]).headers["location"]
            assert "Signed in" in bridge.http.get(back.removeprefix(public), headers=cookie).text
            assert bridge.run(call(f"{name}__get_secret"), headers=user) == ["swordfish"]
