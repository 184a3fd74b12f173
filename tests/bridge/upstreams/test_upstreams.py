"""Routing, credentials, retries, and the routes that are only relayed."""

import http.client
import socket
import time
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest

from support.apis import Fails, Provider
from support.chat import Chat
from support.doors import DOORS, ERRORS, Clients
from support.model import Raw, answers, call, calls, fails
from support.programs import free_port
from support.sidecar import toolbridge
from toolbridge.config import load_config
from toolbridge.core.caller import Caller, Credentials
from toolbridge.core.errors import BridgeError
from toolbridge.profiles.providers import Profile, settings_for
from toolbridge.upstreams import Router

AT_ONCE = {"retry-after-ms": "1"}


@pytest.mark.parametrize(
    "failure", [Fails(429, "Slow.", headers=AT_ONCE), Fails(529, "Busy.", after=""), Raw(b"")]
)
def test_a_passing_failure_is_retried_and_no_tool_runs_again(clients, provider, rig, api, failure):
    provider.script(
        calls(call("rig__put", {"key": "k", "value": "v"}), content="Storing."), failure, "Stored."
    )
    assert DOORS[api](clients, f"patient-{api}", stream=True).say("Store it.").text == "Storing.\n\nStored."
    assert (rig.ran(), provider.requests[1]) == (["put"], provider.requests[2])


def test_retry_after_is_obeyed(bridge, provider):
    times = []
    provider.script(
        then=lambda body: times.append(time.monotonic()) or Fails(429, "Slow.", headers={"retry-after": "1"})
    )
    with pytest.raises(openai.RateLimitError):
        Chat(bridge.client, model="patient-chat").say("Hello.")
    assert (len(times), times[1] - times[0] > 0.99, times[2] - times[1] > 0.99) == (3, True, True)


@pytest.mark.parametrize(
    "failure",
    [
        fails(400, "Bad."),
        fails(401, "Who?"),
        fails(429, "You exceeded your current quota.", "insufficient_quota"),
        fails(429, "Later.", **{"retry-after": "3600"}),
        fails(503, "Later.", **{"retry-after": "Fri, 31 Dec 2100 23:59:59 GMT"}),
        fails(503, "Never.", **{"x-should-retry": "false"}),
    ],
)
def test_a_lasting_failure_is_not_retried(bridge, provider, failure):
    provider.script(failure)
    with pytest.raises(openai.APIStatusError) as raised:
        Chat(bridge.client, model="patient-chat").say("Hello.")
    assert (raised.value.status_code, len(provider.requests)) == (failure.status, 1)


@pytest.mark.parametrize("stream", [True])
def test_nothing_is_retried_once_text_has_reached_the_client(connect, provider, api):
    provider.script(Fails(529, "Overloaded.", after="Once upon"))
    talk = connect(f"patient-{api}")
    with pytest.raises(ERRORS, match="Overloaded"):
        talk.say("Tell a story.")
    assert (talk.streamed_text(), len(provider.requests)) == ("Once upon", 1)


@pytest.fixture
def second():
    provider = Provider()
    yield provider
    provider.close()


def test_models_are_routed_and_their_lists_merged(start, provider, second):
    gpt = {"id": "gpt-x", "object": "model", "created": 5, "owned_by": "o"}
    claude = {"id": "claude-x", "type": "model", "display_name": "X", "created_at": "2026-01-01T00:00:00Z"}
    provider.script(models=[gpt, gpt | {"id": "claude-hidden"}])
    second.script(models=[claude])
    upstreams = {
        "anthropic": {"base_url": second.url, "api": "messages", "api_key": "a-key", "models": ["claude-*"]},
        "down": {"base_url": f"http://127.0.0.1:{free_port()}/v1", "models": ["local-*"], "max_retries": 0},
        "openai": {"base_url": provider.url, "models": ["gpt-*", "claude-*"]},
    }
    bridge = start({}, upstreams=upstreams)
    clients = Clients(bridge.url)
    assert [(m.id, m.created) for m in clients.openai.models.list()] == [
        ("claude-x", 1767225600),
        ("gpt-x", 5),
    ]
    with anthropic.Anthropic(base_url=bridge.url, api_key="k") as client:
        assert [(m.id, m.display_name) for m in client.models.list()] == [
            ("claude-x", "X"),
            ("gpt-x", "gpt-x"),
        ]
    assert clients.openai.models.retrieve("gpt-x").owned_by == "o"
    for model in ("claude-x", "gpt-x"):
        Chat(bridge.client, model=model).say("Hello.")
    assert (second.headers[0]["x-api-key"], provider.headers[0].get("authorization")) == ("a-key", None)
    with pytest.raises(anthropic.NotFoundError, match="No upstream serves"):
        DOORS["messages"](clients, "other", stream=False).say("Hello.")
    with pytest.raises(openai.InternalServerError, match="connection to the upstream failed"):
        Chat(bridge.client, model="local-x").say("Hello.")
    bridge.http.post("/v1/embeddings", json={"model": "gpt-embed"})
    bridge.http.post("/v1/audio/transcriptions", data={"model": "claude-ears"}, files={"file": b"sound"})
    bridge.http.get("/v1/files", headers={"anthropic-version": "2023-06-01"})
    assert [[path for _, path, _ in each.relayed] for each in (provider, second)] == [
        ["/v1/embeddings"],
        ["/v1/audio/transcriptions", "/v1/files"],
    ]


def test_the_environment_gives_both_vendors(start, provider, second):
    variables = {
        "OPENAI_BASE_URL": provider.url,
        "ANTHROPIC_BASE_URL": second.url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": "a-key",
    }
    bridge = start({}, upstreams={}, env=variables)
    for model in ("claude-x", "gpt-x"):
        Chat(bridge.client, model=model).say("Hello.")
    assert (second.paths, provider.paths) == (["/v1/messages"], ["/v1/chat/completions"])


def test_a_clients_own_credential_goes_on_as_it_came(start, provider):
    bridge = start({}, upstreams={"main": {"base_url": provider.url, "api": "messages"}})
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
    httpx2.post(
        f"{bridge.url}/v1/messages", json=body, headers={"x-api-key": "a-key", "anthropic-version": "1"}
    )
    with anthropic.Anthropic(base_url=bridge.url, auth_token="a-token") as client:
        client.messages.create(**body)
    Chat(bridge.client).say("Hello.")
    sent = [(headers.get("x-api-key"), headers.get("authorization")) for headers in provider.headers]
    assert sent == [("a-key", None), (None, "Bearer a-token"), ("client-key", None)]


@pytest.mark.pure
@pytest.mark.parametrize(
    ("facts", "api"),
    [
        ({"host": "api.openai.com", "model": "gpt-4.1", "door": "chat"}, None),
        ({"host": "api.openai.com", "model": "gpt-4.1", "door": "responses"}, "responses"),
        ({"host": "api.openai.com", "model": "gpt-6.2", "door": "chat"}, "responses"),
        ({"host": "api.anthropic.com", "model": "claude-x", "door": "chat"}, "messages"),
        ({"host": "openrouter.ai", "model": "openai/gpt-6.2", "door": "responses"}, None),
    ],
)
def test_the_api_is_picked_from_the_url_and_the_model(facts, api):
    assert settings_for(**facts).get("api") == api


@pytest.mark.parametrize(
    ("entry", "words"), [('"like": "gemmini"', "is no profile"), ('"profile": {"tols": 1}', "tols")]
)
def test_a_wrong_profile_is_named_at_the_start(tmp_path, entry, words):
    (tmp_path / "toolbridge.json").write_text(f'{{"upstreams": {{"main": {{{entry}}}}}}}')
    run = toolbridge("serve", "--port", "0", folder=tmp_path)
    assert (run.returncode, words in run.stderr, "upstreams.main" in run.stderr) == (2, True, True)


def test_other_routes_are_relayed_untouched(bridge, provider):
    body, headers = (
        bytes(range(256)) * 1000,
        {"content-type": "audio/wav", "cookie": "c=1", "x-toolbridge-user": "u"},
    )
    reply = bridge.http.put("/v1/audio/a%20b?status=201&q=%2F+x", content=body, headers=headers)
    assert (reply.status_code, reply.content, reply.headers["content-type"]) == (201, body, "audio/wav")
    assert (reply.headers["x-echo"], reply.headers.get("set-cookie")) == ("yes", None)
    ((method, path, sent),) = provider.relayed
    assert (method, path, sent["authorization"]) == (
        "PUT",
        "/v1/audio/a%20b?status=201&q=%2F+x",
        "Bearer provider-key",
    )
    assert not sent.keys() & {"cookie", "x-toolbridge-user"}


@pytest.mark.parametrize(
    "path",
    [
        "/v1/../admin",
        "/v1/a/%2e%2e/%2e%2e/admin",
        "/v1//chat/completions",
        "/v1/chat/completions/",
        "/v1/tools/run",
    ],
)
def test_the_relay_stays_below_the_base_url_and_off_the_bridges_routes(bridge, provider, path):
    connection = http.client.HTTPConnection(urlsplit(bridge.url).netloc, timeout=30)
    connection.request("POST", path, b"{}")
    assert (connection.getresponse().status, provider.relayed, provider.requests) == (404, [], [])
    connection.close()


def test_a_redirect_is_not_followed(bridge, provider):
    provider.script(answers({}, 307, location=f"{provider.url}/elsewhere"))
    with pytest.raises(openai.InternalServerError, match="correct its base URL"):
        Chat(bridge.client).say("Hello.")
    assert provider.relayed == []


def test_the_manual_lists_every_field_of_a_profile():
    manual = (Path(__file__).parents[3] / "docs/providers.md").read_text()
    assert [name for name in Profile.model_fields if f"| `{name}` |" not in manual] == []


@pytest.mark.pure
@pytest.mark.parametrize("host", ["api.openai.com", "gateway.example"])
@pytest.mark.anyio
async def test_account_headers_go_to_openai_alone_and_with_their_own_key(monkeypatch, host):
    """No request is made, as neither host is ours."""
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    caller = Caller(
        credentials=Credentials("sk-theirs", provider_headers={"openai-organization": "org-theirs"})
    )
    entry, sent = {"base_url": f"https://{host}/v1", "profile": {"lists_capabilities": False}}, []
    async with aclosing(Router()) as upstreams:
        for key in ({"api_key": "sk-ours"}, {}):
            config = load_config({"upstreams": {"main": entry | key}})
            sent.append((await upstreams.for_model("m", config, caller)).headers.get("openai-organization"))
        if host == "api.openai.com":
            with pytest.raises(BridgeError, match="not passed on"):
                await upstreams.for_model(
                    "claude-x", config, Caller(credentials=Credentials("sk-ant-theirs"))
                )
    assert sent == ["org-ours" if host == "api.openai.com" else None, "org-theirs"]


def test_a_silent_upstream_does_not_hold_up_the_list_of_models(start, provider):
    provider.script(models=[{"id": "gpt-x"}])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        entry = {"base_url": f"http://127.0.0.1:{silent.getsockname()[1]}/v1", "models": ["local-*"]}
        bridge = start({}, upstreams={"silent": entry, "main": {"base_url": provider.url}})
        assert [model.id for model in bridge.client.models.list()] == ["gpt-x"]


def test_a_model_that_is_not_listed_is_asked_for_by_name(bridge, provider):
    assert bridge.http.get("/v1/models/claude-latest").json()["id"] == "claude-1"
    assert bridge.http.get("/v1/models/claude-none").status_code == 404
