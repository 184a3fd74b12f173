"""What the tool loop withstands, `/mcp` withstands too."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.mcp_clients import HttpClient, request
from support.rig import Rig


def greeted(bridge):
    client = HttpClient(bridge)
    client.greet()
    return client


def text(result):
    return result["content"][0]["text"]


@pytest.fixture
def client(sidecar, rig):
    return greeted(sidecar)


def test_concurrent_calls_overlap(client):
    def sleep(request_id):
        message = request("tools/call", request_id, name="rig__sleep", arguments={"seconds": 1})
        return json.loads(text(client.exchange(message)["result"]))

    with ThreadPoolExecutor() as threads:
        spans = list(threads.map(sleep, (1, 2)))
    assert max(span["from"] for span in spans) < min(span["to"] for span in spans)


def test_a_server_keeps_its_state_between_calls(client, sidecar):
    client.call("rig__put", key="kept", value="yes")
    assert text(greeted(sidecar).call("rig__get", key="kept")) == "yes"


def test_structured_content_alone_is_kept(client):
    result = client.call("rig__reply", result={"content": [], "structuredContent": {"n": 1}})
    assert result["structuredContent"] == {"n": 1}


def test_a_crash_is_an_error_and_the_next_call_works(start, tmp_path):
    rig = Rig(tmp_path)
    client = greeted(start({"rig": rig.entry}))
    crashed = client.call("rig__crash")
    assert (crashed["isError"], "outcome unknown" in text(crashed)) == (True, True)
    assert (text(client.call("rig__now")), rig.ran()) == ("noon", ["crash", "now"])


def test_a_foreign_origin_is_refused(sidecar):
    assert HttpClient(sidecar, origin="https://evil.example").send(request("ping")).status_code == 403
