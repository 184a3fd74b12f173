"""Sessions, bad requests and shutdown on `/mcp`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.mcp_clients import FOR_SCRIPTS, NEW, OLD, HttpClient, request, text_of
from support.rig import Rig
from support.sidecar import eventually

METHODS = """initialize ping tools/list tools/call prompts/list prompts/get resources/list resources/read
resources/subscribe resources/unsubscribe completion/complete logging/setLevel notifications/cancelled""".split()
FIELDS = "name arguments uri ref type argument level cursor _meta progressToken capabilities roots".split()


def ask_on_new_revision(sidecar, **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": NEW,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }
    headers = {"mcp-protocol-version": NEW, "mcp-method": "tools/call", "mcp-name": params["name"]}
    return HttpClient(sidecar, **headers).ask("tools/call", _meta=meta, **params)


@pytest.mark.parametrize(
    ("wanted", "agreed"), [("2024-11-05", "2024-11-05"), (OLD, OLD), ("2031-01-01", OLD)]
)
def test_the_handshake_agrees_on_a_revision(sidecar, wanted, agreed):
    assert HttpClient(sidecar).greet(wanted)["protocolVersion"] == agreed


def test_a_deleted_session_is_gone(sidecar):
    client = HttpClient(sidecar)
    client.greet()
    assert sidecar.http.delete("/mcp", headers=client.headers).status_code == 204
    assert client.send(request("ping")).status_code == 404


def test_a_call_that_sends_nothing_ahead_is_answered_as_plain_json(sidecar):
    response = HttpClient(sidecar, accept="application/json, text/event-stream").send(
        request("tools/call", name="rig__now")
    )
    assert (response.headers["content-type"], text_of(response.json()["result"])) == (
        "application/json",
        "noon",
    )


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (b"{", -32700, "not valid JSON"),
        (b"[" * 1000, -32600, "nested"),
        (json.dumps([request("ping")]).encode(), -32600, "object"),
        (b'{"id": 1, "method": "ping"}', -32600, "jsonrpc"),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}', -32600, '"id"'),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": 3}', -32600, '"params"'),
    ],
    ids=["cut off", "deep", "batch", "no version", "bad id", "bad params"],
)
def test_a_bad_message_is_refused_with_its_cause(sidecar, body, code, cause):
    response = sidecar.http.post("/mcp", content=body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], cause in error["message"]) == (400, code, True)


@given(
    method=st.sampled_from(METHODS),
    params=st.dictionaries(
        st.sampled_from(FIELDS),
        st.recursive(
            st.none()
            | st.integers()
            | st.sampled_from(["", "rig__now", "call_tool", "ref/prompt", "a://{b"]),
            lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner),
            max_leaves=4,
        ),
    ),
)
def test_no_parameters_make_the_bridge_fail(sidecar, method, params):
    reply = HttpClient(sidecar).exchange(request(method) | {"params": params})
    assert "result" in reply or reply["error"]["code"] in (-32601, -32602, -32002)


def test_an_approval_is_good_once_and_for_its_own_call(sidecar, rig):
    def deleting(key, **rest):
        arguments = {"name": "rig__delete", "arguments": {"key": key}}
        return ask_on_new_revision(sidecar, name="call_tool", arguments=arguments, **rest)

    asked = deleting("a")["result"]
    approval = {
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], {"action": "accept"}),  # noqa: RUF024
    }
    assert deleting("b", **approval)["error"]["code"] == -32602
    assert (
        deleting("a", inputResponses=approval["inputResponses"])["result"]["resultType"] == "input_required"
    )
    assert text_of(deleting("a", **approval)["result"]) == "deleted a"
    assert deleting("a", **approval)["error"]["code"] == -32602
    assert rig.ran("delete") == [{"key": "a"}]


def test_an_idle_stream_does_not_hold_up_shutdown(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, http={"drain_timeout_s": 600})
    client = HttpClient(bridge)
    client.greet()
    with bridge.http.stream("GET", "/mcp", headers=client.headers) as response:
        bridge.process.terminate()
        response.read()
    assert bridge.process.wait(60) == 0


def test_a_bridge_may_stand_behind_another_but_not_in_a_ring(start, tmp_path):
    inner = start({"rig": Rig(tmp_path).entry}, folder=tmp_path / "inner")
    servers = {"inner": {"url": f"{inner.url}/mcp"}}
    outer = start(servers, folder=tmp_path / "outer")
    expected = sorted(f"inner__{name}" for name in (*inner.tool_names(), *FOR_SCRIPTS))
    eventually(lambda: outer.tool_names() == expected)
    ring = {"outer": {"url": f"{outer.url}/mcp"}, "itself": {"url": f"{inner.url}/mcp"}}
    inner.reconfigure(inner.config | {"mcpServers": inner.config["mcpServers"] | ring})
    for name in ring:
        eventually(
            lambda name=name: f"server {name} is down: it is this bridge, or a bridge that" in inner.log
        )
    # While those two were starting, the inner bridge also listed its search tools.
    eventually(lambda: outer.tool_names() == expected)
    assert text_of(HttpClient(outer).call("inner__rig__now")) == "noon"
