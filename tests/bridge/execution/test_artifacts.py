"""Files and links in tools' results, and the twins of `/v1/tools/call`."""

import base64
import random

import httpx2
import pytest

from support import studio_server
from support.content import blob
from support.model import call, calls
from support.pictures import picture
from support.sidecar import Sidecar, toolbridge

KEY = "a-key-that-is-long-enough"


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstreams, shared_rig):
    config = {
        "mcpServers": {"rig": shared_rig.entry, "studio": studio_server.ENTRY},
        "upstreams": upstreams,
        "selection": {"model": False},
        "keys": {"app": {"key": KEY}},
    }
    with Sidecar(tmp_path_factory.mktemp("artifacts"), config, key=KEY) as running:
        yield running
    assert "Traceback" not in running.log


def twins(bridge, *tool_calls, **headers):
    return bridge.http.post("/v1/tools/call", json={"tool_calls": tool_calls}, headers=headers).json()[
        "results"
    ]


def kept(bridge, *blocks, **headers):
    return twins(bridge, call("rig__reply", {"result": {"content": blocks}}), **headers)[0]["files"]


def test_each_message_has_a_twin_also_on_a_retry(bridge):
    made = [
        call("rig__reply", {"result": {"content": [], "structuredContent": {"rows": [1]}}}),
        call("rig__add"),
        call("rig__put", {"key": "a", "value": "b"}),
        call("rig__delete", {"key": "a"}),
    ]
    first, again = (twins(bridge, *made, **{"Idempotency-Key": "twins"}) for _ in range(2))
    assert [each["id"] for each in first] == [each["id"] for each in made]
    told = [(each["is_error"], each["structured"]) for each in first]
    assert told == [(False, {"rows": [1]}), (True, None), (False, None), (True, None)]
    assert again == first


def test_files_open_whole_with_no_key_and_stay_out_of_the_log(bridge):
    large, image = random.Random(1).randbytes(1_300_000), picture((3000, 10))
    files = kept(
        bridge,
        {"type": "image", "mimeType": "image/png", "data": image},
        {"type": "audio", "mimeType": "audio/mpeg", "data": "AAEC"},
        blob("application/pdf", large, "file:///out/Q4%20%D0%B7%D0%B2%D1%96%D1%82.pdf?v=2"),
        {"type": "resource", "resource": {"uri": "memo://notes.txt", "text": "é"}},
        {"type": "image", "mimeType": "image/png", "data": "A"},
    )
    assert [each["name"] for each in files] == ["reply.png", "reply-2.mp3", "Q4 звіт.pdf", "notes.txt"]
    opened = [httpx2.get(each["url"]) for each in files]
    assert [each.content for each in opened] == [base64.b64decode(image), b"\0\1\2", large, "é".encode()]
    assert [each.headers["content-type"] for each in opened] == [each["media_type"] for each in files]
    assert httpx2.get(files[0]["url"][:-1]).status_code == 404
    assert "tbfile_" not in bridge.log


@pytest.mark.parametrize(
    "media_type", ["text/html", "image/svg+xml", "application/xhtml+xml", "text/javascript", "a/b\r\nX-Y: z"]
)
def test_a_file_is_never_a_page_of_the_bridge(bridge, media_type):
    (file,) = kept(bridge, blob(media_type, b"<script>1</script>", 'x://a/..%5C..%2F"a%0D%0A%E2%80%AEb'))
    headers = httpx2.get(file["url"]).headers
    assert headers["content-type"] == (media_type if "svg" in media_type else "application/octet-stream")
    assert headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''%22ab"
    assert headers["x-content-type-options"] == "nosniff"


def test_a_file_is_forgotten_with_its_user(bridge):
    hers, his = (kept(bridge, blob("a/b", b"1"), **{"X-Toolbridge-User": user})[0] for user in ("ann", "bob"))
    assert toolbridge("forget", "--user", "ann", folder=bridge.folder).returncode == 0
    assert [httpx2.get(file["url"]).status_code for file in (hers, his)] == [404, 200]


def test_only_the_callers_own_links_are_read(bridge):
    def read(name, user, **headers):
        asked = call("read_resource", {"uri": f"reports://all/{name}"})
        return bridge.run(asked, headers={"X-Toolbridge-User": user} | headers)[0]

    assert "is not a link" in read("q4", "ann")
    bridge.run(call("studio__publish", {"name": "q4"}), headers={"X-Toolbridge-User": "ann"})
    assert "the figures of q4" in read("q4", "ann")
    assert "is not a link" in read("q3", "ann")
    assert "is not a link" in read("q4", "bob")
    assert "is not a link" in read("q4", "ann", **{"X-Toolbridge-Tools": "rig__*"})


@pytest.mark.parametrize(
    "reading",
    [
        call("call_tool", {"name": "read_resource", "arguments": {"uri": "reports://all/may"}}),
        call("read_result", {"id": "reports://all/may"}),
    ],
)
def test_a_model_learns_of_read_resource_with_its_first_link(bridge, model, reading):
    model.script(calls(call("studio__publish", {"name": "may"})), calls(reading))
    reply = bridge.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "May?"}])
    assert "the figures of may" in reply.choices[0].message.content
    assert ["read_resource" in str(request) for request in model.requests] == [False, True, True]
    assert model.requests[0]["tools"] == model.requests[2]["tools"]
