"""Whatever a server returns reaches the model usefully."""

import json
import re

import pytest

from support.model import call, calls

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def text(value):
    return {"type": "text", "text": value}


def returning(*content, **fields):
    return call("rig__reply", {"result": {"content": list(content)} | fields})


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (returning(text("a"), text("b")), "a\nb"),
        (returning(), "The tool succeeded, with no output."),
        (returning(structuredContent={"n": 1}), '{"n":1}'),
        (returning(text('{\n "n": 1\n}'), structuredContent={"n": 1}), '{"n":1}'),
        (returning(text('{\n "n": 1\n}')), '{\n "n": 1\n}'),
        (returning(text("Found."), structuredContent={"n": 1}), 'Found.\n{"n":1}'),
        (returning(text("It is ok."), structuredContent={"state": "ok"}), "It is ok."),
        (returning(text("Looked."), structuredContent={"state": "ok"}), 'Looked.\n{"state":"ok"}'),
        (returning({"type": "resource", "resource": {"uri": "a:b", "text": "Hi."}}), "[resource a:b]\nHi."),
        (returning({"type": "resource_link", "uri": "a:b", "name": "Notes"}), "[link a:b] Notes"),
        (
            returning({"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}),
            "[audio/wav, 3 bytes, which cannot be shown]",
        ),
        (returning({"type": "novel", "x": 1}), '{"type":"novel","x":1}'),
        (returning(text("no such row"), isError=True), "Error: no such row"),
        (returning(isError=True), "Error: the tool failed and gave no reason."),
        (
            call("rig__reply", {"error": {"code": -32602, "message": "Bad."}}),
            "Error: Bad. (MCP error -32602)",
        ),
    ],
)
def test_each_kind_of_result(sidecar, entry, expected):
    assert sidecar.run(entry) == [expected]


@pytest.mark.parametrize(
    "line",
    [
        '{"jsonrpc":"2.0","id":ID,"result":null}',
        '{"jsonrpc":"2.0","id":ID,"result":{"content":7}}',
        '{"jsonrpc":"2.0","id":ID,"error":"broken"}',
        '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"half \\ud83d"}]}}',
        '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":' + "[" * 500 + "]" * 500 + "}}",
    ],
    ids=["null", "number", "error as text", "half an emoji", "deep"],
)
def test_a_malformed_reply_is_answered_without_waiting_for_the_time_out(sidecar, line):
    answer, following = sidecar.run(call("rig__reply", {"raw": line}), call("rig__now"))
    assert (bool(answer), "timed out" in answer, following) == (True, False, "noon")


@pytest.mark.parametrize("failed", [False, True])
def test_an_image_follows_all_the_tool_messages(chat, model, failed):
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    model.script(calls(returning(image, isError=failed), call("rig__now")))
    chat.say("Look.")
    first, second, shown = model.requests[1]["messages"][-3:]
    assert [message["role"] for message in (first, second, shown)] == ["tool", "tool", "user"]
    assert PNG not in first["content"]
    assert shown["content"][-1]["image_url"]["url"] == f"data:image/png;base64,{PNG}"


def way_on(page):
    found = re.search(r"\n\[Cut here.*?(\{.*?\})", page)
    return (page[: found.start()], json.loads(found[1])) if found else (page, None)


def test_a_huge_result_is_cut_and_can_be_searched(sidecar):
    (page,) = sidecar.run(call("rig__repeat", {"text": "é", "times": 2_500_000, "then": "needle"}))
    shown, arguments = way_on(page)
    assert (set(shown), len(page.encode()) <= 32_000) == ({"é"}, True)
    assert f"{2_500_006 - len(shown)} of 2500006 characters follow" in page
    (found,) = sidecar.run(call("read_result", arguments | {"search": "NEEDLE"}))
    assert found.endswith("éneedle")
    (refused,) = sidecar.run(call("read_result", arguments), headers={"X-Toolbridge-User": "mallory"})
    assert "no result with that id" in refused


def test_a_message_over_the_limit_fails_its_call_alone(sidecar):
    (refused,) = sidecar.run(call("rig__repeat", {"text": "x", "times": 65 * 2**20}))
    assert ("over 64 MB" in refused, sidecar.run(call("rig__now"))) == (True, ["noon"])


def test_the_pages_add_up_to_the_whole(sidecar):
    entry, pages = call("rig__repeat", {"text": "aé€😀\n", "times": 10_000}), []
    while entry:
        page, arguments = way_on(sidecar.run(entry)[0])
        pages.append(page)
        entry = arguments and call("read_result", arguments)
    assert (len(pages), "".join(pages)) == (4, "aé€😀\n" * 10_000)
