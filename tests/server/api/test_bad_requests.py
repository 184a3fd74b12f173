"""A malformed request gets a 4xx in the provider's shape that names the field, and a limit is a quick refusal."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model import call
from support.rig import Rig
from support.sidecar import eventually

CHAT, SELECT, CALL = "/v1/chat/completions", "/v1/tools/select", "/v1/tools/call"
USER = {"role": "user", "content": "Hello."}
GOOD = {"model": "m", "messages": [USER]}


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        (CHAT, {"messages": [USER]}, "model"),
        (CHAT, {"model": "m"}, "messages"),
        (CHAT, GOOD | {"messages": []}, "messages"),
        (CHAT, GOOD | {"messages": [USER, "Hello."]}, "messages[1]"),
        (CHAT, GOOD | {"messages": [{"content": "Hello."}]}, "messages[0].role"),
        (CHAT, GOOD | {"messages": [USER | {"content": 7}]}, "messages[0].content"),
        (CHAT, GOOD | {"stream": "yes"}, "stream"),
        (CHAT, GOOD | {"tools": {}}, "tools"),
        (CHAT, GOOD | {"tools": [{"type": "function"}]}, "tools[0]"),
        (CHAT, GOOD | {"tool_choice": "always"}, "tool_choice"),
        (CHAT, GOOD | {"tool_choice": {"type": "function", "function": {"name": "no"}}}, "tool_choice"),
        (SELECT, {}, "messages"),
        (SELECT, {"messages": [USER], "limit": -1}, "limit"),
        (CALL, {"tool_calls": [7]}, "tool_calls[0]"),
        (CALL, {"tool_calls": [call("rig__now", id="a")] * 2}, "tool_calls"),
        (CALL, {"tool_calls": [], "approve": True}, "approve"),
    ],
)
def test_the_field_is_named(sidecar, path, body, field):
    reply = sidecar.http.post(path, json=body)
    error = reply.json()["error"]
    assert (reply.status_code, error["type"]) == (400, "invalid_request_error")
    assert error["param"].startswith(field)
    assert field in error["message"]


@pytest.mark.parametrize("path", [CHAT, SELECT, CALL])
@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"", "not valid JSON"), (b"\xff\xfe", "not valid JSON"), (b"[]", "object"), (b"[" * 10**6, "nested")],
    ids=["empty", "binary", "array", "deep"],
)
def test_a_body_that_is_no_object_is_refused(sidecar, path, body, cause):
    reply = sidecar.http.post(path, content=body)
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (400, True)


def test_a_byte_order_mark_and_half_an_emoji_are_accepted(sidecar, model):
    model.script("Hello.")
    body = json.dumps(GOOD | {"messages": [USER | {"content": "Hi \ud83d"}]}).encode("utf-8-sig")
    assert sidecar.http.post(CHAT, content=body).status_code == 200


def test_an_oversized_body_is_refused_before_it_is_sent(sidecar):
    with socket.create_connection(("127.0.0.1", urlsplit(sidecar.url).port), timeout=10) as connection:
        connection.sendall(
            f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {2**25 + 1}\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_the_limits_on_size_and_concurrent_work(start, tmp_path):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry}, http={"max_requests": 1, "max_body_mb": 0.01})
    unannounced = bridge.http.post(CHAT, content=iter([b" " * 20_000]))
    assert (unannounced.status_code, "http.max_body_mb" in unannounced.text) == (413, True)
    with ThreadPoolExecutor() as threads:
        threads.submit(bridge.run, call("rig__sleep", {"seconds": 2}))
        eventually(rig.ran)
        refused = bridge.http.get("/v1/tools")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert bridge.run(call("rig__now")) == ["noon"]


FIELDS = st.sampled_from(
    """model messages role content type text tools function name arguments id tool_calls tool_call_id tool_choice
    allowed_tools mode n user stream stream_options response_format parallel_tool_calls limit approve""".split()
)
WORDS = st.sampled_from("user assistant tool system function text required allowed_tools rig__now".split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=6,
)
MESSAGE = st.builds(
    lambda role, rest: {"role": role} | rest, WORDS, st.dictionaries(FIELDS, VALUES, max_size=2)
)


@settings(max_examples=300)
@given(
    st.sampled_from([CHAT, SELECT, CALL]),
    st.lists(MESSAGE, max_size=2),
    st.dictionaries(FIELDS, VALUES, max_size=2),
)
def test_no_request_is_the_bridges_own_failure(sidecar, shared_model, path, messages, fields):
    shared_model.script(then="Hello.")
    body = GOOD | {"messages": [*messages, USER]} | fields
    before = sidecar.log.count("Traceback")
    sidecar.http.post(path, json=body)
    assert sidecar.log.count("Traceback") == before
