"""Who gets in, and where credentials go."""

import httpx2
import openai
import psutil
import pytest

from support.chat import Chat
from support.model import call, calls
from support.rig import Rig
from support.sidecar import Sidecar, toolbridge

KEYS = {"reader": {"key": "reader-key", "tools": ["rig__now", "rig__repeat"]}, "other": {"key": "other-key"}}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, shared_model, shared_rig):
    config = {
        "mcpServers": {"rig": shared_rig.entry},
        "upstreams": {"main": {"base_url": shared_model.url, "api_key": "provider-key"}},
        "keys": KEYS,
    }
    with Sidecar(tmp_path_factory.mktemp("keyed"), config, "--verbose", key="reader-key") as bridge:
        yield bridge
    assert not any(secret in bridge.log for secret in ("reader-key", "other-key", "provider-key"))


@pytest.mark.parametrize(
    "path", ["/v1/tools", "/v1/models", "/v1/chat/completions", "/v1/embeddings", "/mcp"]
)
@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}])
def test_every_door_needs_a_key(keyed, path, headers):
    assert httpx2.post(keyed.url + path, headers=headers).status_code == 401


def test_the_probes_need_none_and_reveal_nothing(keyed):
    replies = [httpx2.get(keyed.url + path, headers={"host": "pod"}) for path in ("/healthz", "/readyz")]
    assert [reply.json() for reply in replies] == [{"status": "ok"}, {"status": "ready"}]


def test_a_key_sees_and_calls_only_its_tools(keyed, model, rig):
    assert (
        keyed.tool_names() == keyed.tool_names(**{"X-Toolbridge-Tools": "*"}) == ["rig__now", "rig__repeat"]
    )
    forbidden = [call("rig__add", {"x": 1}), call("call_tool", {"name": "rig__add", "arguments": {"x": 1}})]
    assert all("no tool named" in result for result in keyed.run(*forbidden))
    model.script(calls(*forbidden, call("search_tools", {"query": "add one to a number"})))
    Chat(keyed.client).say("Add one to a number.")
    assert model.offered() == ["rig__now", "rig__repeat", "read_result", "run_script"]
    assert ("Add one" in str(model.results()), rig.ran()) == (False, [])


def test_a_key_has_its_own_rounds_and_never_goes_upstream(keyed, model):
    model.script(calls(call("rig__now")), "Done.")
    chat = Chat(keyed.client)
    chat.say("Time?")
    chat.client = keyed.client.with_options(api_key="other-key")
    chat.say("And?")
    assert model.results() == []
    assert {headers["authorization"] for headers in model.headers} == {"Bearer provider-key"}


def test_a_clients_credential_is_passed_on_only_when_it_can_be_meant_for_the_one_upstream(start, model):
    bare = {"base_url": model.url}
    bridge = start({}, upstreams={"main": bare})

    def sent(**sections):
        bridge.reconfigure(bridge.config | sections)
        Chat(bridge.client).say("Hello.")
        return model.headers[-1].get("authorization")

    assert sent(retention_days=30) == "Bearer client-key"
    assert sent(upstreams={"main": bare, "second": bare}) is None
    assert sent(keys={"app": {"key": "client-key"}}) is None


def test_by_default_only_loopback_is_listened_on(sidecar):
    sockets = psutil.Process(sidecar.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_foreign_host_or_origin_is_refused(sidecar):
    def status(**headers):
        return sidecar.http.get("/v1/tools", headers=headers).status_code

    assert (status(host="evil.example"), status(host="localhost.evil.example")) == (421, 421)
    assert (status(origin="https://evil.example"), status(origin="null")) == (403, 403)
    assert (status(host="localhost:1"), status(origin=sidecar.url)) == (200, 200)


def test_an_allowed_origin_gets_cors(start):
    origin = "https://app.example"
    bridge = start({}, http={"allowed_origins": [origin]}, keys=KEYS)
    asking = {"origin": origin, "access-control-request-method": "POST"}
    preflight = httpx2.options(f"{bridge.url}/v1/chat/completions", headers=asking)
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, origin)


def test_any_address_but_loopback_needs_a_key(tmp_path):
    refused = toolbridge("serve", "--host", "0.0.0.0", "--port", "0", folder=tmp_path)
    assert (refused.returncode, "TOOLBRIDGE_KEY" in refused.stderr) == (2, True)


def test_an_upstream_that_is_the_bridge_itself_is_refused(start, tmp_path):
    refused = toolbridge("serve", "--port", "1", folder=tmp_path, OPENAI_BASE_URL="http://localhost:1/v1")
    assert (refused.returncode, "the bridge itself" in refused.stderr) == (2, True)
    first, second = (start({"rig": Rig(tmp_path).entry}, folder=tmp_path / name) for name in "ab")
    for bridge, other in ((first, second), (second, first)):
        bridge.reconfigure(bridge.config | {"upstreams": {"main": {"base_url": f"{other.url}/v1"}}})
    with pytest.raises(openai.BadRequestError, match="the bridge itself"):
        Chat(first.client).say("Hello.")
