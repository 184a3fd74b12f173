"""What a client is told and shown of a turn's calls, through each door."""

import base64
import json
import re

import openai
import pytest
from pydantic import BaseModel

from support import studio_server
from support.apis import Thinks
from support.doors import DOORS, Clients
from support.model import call, calls
from support.pictures import picture
from support.sidecar import Sidecar
from toolbridge import Bridge

REASONING = {"extra_headers": {"X-Toolbridge-Show": "reasoning"}}
NATIVE = {"extra_headers": {"X-Toolbridge-Show": "native"}}
CHART = {"result": {"content": [{"type": "image", "mimeType": "image/png", "data": picture()}]}}
DELETE = "rig__delete"


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, routes, shared_rig):
    servers = {"rig": shared_rig.entry, "studio": studio_server.ENTRY}
    config = {"mcpServers": servers, "upstreams": routes, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("showing"), config) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture(scope="module")
def clients(bridge):
    return Clients(bridge.url)


@pytest.fixture
def native(clients, provider, rig, api, stream):
    yield DOORS["responses"](clients, f"{api}-model", stream=stream, **NATIVE)
    assert provider.refusals == []


def work(talk):
    """The `toolbridge` object, from where the manual says that it is."""
    if not talk.stream or isinstance(talk, DOORS["responses"]):
        return talk.reply.model_extra.get("toolbridge")
    (ending,) = (
        event.chunk if event.type == "chunk" else event
        for event in talk.events
        if event.type == "message_delta"
        or (event.type == "chunk" and event.chunk.choices and event.chunk.choices[0].finish_reason)
    )
    return ending.model_extra.get("toolbridge")


def reasoning(talk):
    if isinstance(talk, DOORS["chat"]):
        return talk.reply.choices[0].message.model_extra.get("reasoning_content", "")
    if isinstance(talk, DOORS["messages"]):
        return "\n".join(block.thinking for block in talk.reply.content if block.type == "thinking")
    return "\n".join(p.text for item in talk.reply.output if item.type == "reasoning" for p in item.summary)


def lines(text):
    return [re.sub(r"[\d.]+ s\b", "T", line) for line in text.splitlines() if line]


def answers(talk, *verdicts, **fields):
    asked = [item for item in talk.reply.output if item.type == "mcp_approval_request"]
    return [
        {"type": "mcp_approval_response", "approval_request_id": item.id, "approve": verdict} | fields
        for item, verdict in zip(asked, verdicts, strict=False)
    ]


def assert_last_request_adds(provider, *added):
    before, last = ([each for each in provider.seen(at) if each[0] != "image"] for at in (-2, -1))
    assert last == [*before, *added]


def assert_nothing_shown_went_up(provider):
    assert not re.search(
        "⚙|tbfile_|/v1/artifacts|mcp_|mcpr_", json.dumps(provider.requests, ensure_ascii=False)
    )


def test_a_reply_lists_its_calls_and_shows_nothing_unasked(connect, provider, bridge):
    failing = {"result": {"isError": True, "content": "no"}}
    made = [
        call("rig__add", {"x": "1"}),
        call("rig__reply", failing),
        call("nope", "{"),
        call("rig__reply", CHART),
    ]
    provider.script(calls(*made), "Done.", "Bye.")
    talk = connect("chat-model")
    assert (talk.say("Go.").text, reasoning(talk), work(talk)["held"]) == ("Done.", "", None)
    added, failed, invalid, drawn = work(talk)["calls"]
    assert type(added.pop("ms")) is int
    assert added == {
        "id": made[0]["id"],
        "tool": "rig__add",
        "arguments": {"x": 1},
        "outcome": "ok",
        "files": [],
    }
    assert (failed["outcome"], invalid["outcome"], invalid["arguments"]) == ("error", "invalid", "{")
    (file,) = drawn["files"]
    assert (file["name"], file["media_type"]) == ("reply.png", "image/png")
    assert file["url"].startswith(f"{bridge.url}/v1/artifacts/")
    talk.say("Thanks.")
    assert work(talk) is None


def test_an_app_approves_with_the_code_in_the_object(connect, provider, rig):
    provider.script(calls(call("rig__now"), held := call(DELETE, {"key": "a"})), "Gone.")
    talk = connect("chat-model", **REASONING)
    seen = talk.say("Delete a.")
    waiting = [{"id": held["id"], "tool": DELETE, "arguments": {"key": "a"}}]
    assert work(talk)["held"] == {"code": seen.code, "calls": waiting}
    assert lines(reasoning(talk))[-1] == "⚙ `rig__delete` waits for approval"
    assert talk.say(f"approve {work(talk)['held']['code']}").text == "Gone."
    assert [(each["tool"], each["outcome"]) for each in work(talk)["calls"]] == [(DELETE, "ok")]
    assert rig.ran() == ["now", "delete"]


def test_a_refused_call_is_listed_as_refused(connect, provider):
    provider.script(calls(call(DELETE, {"key": "a"})), "Kept.")
    talk = connect("chat-model")
    talk.say("Delete a.")
    talk.say("No.")
    assert [each["outcome"] for each in work(talk)["calls"]] == ["refused"]


def test_lines_and_links_leave_the_conversation_as_it_was(talk, provider):
    provider.script(Thinks("Looking.", [call("rig__now")]), calls(call("rig__reply", CHART)), "Here.", "Yes.")
    text = talk.say("Chart?", think=True, **REASONING).text
    assert text == f"Looking.\n\nHere.\n\n![reply.png]({work(talk)['calls'][1]['files'][0]['url']})"
    assert not talk.stream or talk.streamed_text() == text
    ours = [line.partition(":")[0] for line in lines(reasoning(talk)) if line.startswith("⚙")]
    assert ours == [
        f"⚙ `rig__{name}` {verb}" for name in ("now", "reply") for verb in ("started", "finished in T")
    ]
    talk.say("Sure?", think=True)
    assert_last_request_adds(provider, ("assistant", "Here."), ("user", "Sure?"))
    assert_nothing_shown_went_up(provider)


@pytest.mark.parametrize("shown", [REASONING, NATIVE], ids=["reasoning", "native"])
def test_nothing_shown_goes_upstream_when_a_reply_has_no_record(connect, door, provider, shown):
    provider.script(calls(call("rig__reply", CHART)), "Here.", "Yes.")
    talk = connect(f"{door}-model")
    talk.say("Chart?", **shown)
    talk.history = [{k: v for k, v in item.items() if k != "id"} for item in talk.history]
    talk.say("Sure?", extra_headers={"X-Toolbridge-Tools": "none"})
    assert provider.seen()[1:] == [("user", "Chart?"), ("assistant", "Here."), ("user", "Sure?")]
    assert_nothing_shown_went_up(provider)


@pytest.mark.parametrize(
    "resent",
    [
        lambda thought, text: {"content": text, "reasoning_content": thought},
        lambda thought, text: {"content": text, "reasoning": thought.strip()},
        lambda thought, text: {"content": f"<think>{thought.strip()}</think>{text}"},
        lambda thought, text: {"content": thought + text},
        lambda thought, text: {"content": [{"type": "text", "text": each} for each in (thought, text)]},
        lambda thought, text: {"content": f'<details type="reasoning">\n> {thought}</details>\n{text}'},
        lambda thought, text: {"content": text.partition("\n")[0]},
    ],
)
def test_memory_holds_however_a_chat_client_resends_a_reply(clients, provider, resent):
    provider.script(calls(call("rig__now"), call("rig__reply", CHART)), "Here.", "Yes.")
    talk = DOORS["chat"](clients, "chat-model", stream=False)
    text = talk.say("Chart?", **REASONING).text
    talk.history[-1] = {"role": "assistant"} | resent(reasoning(talk), text)
    talk.say("Sure?")
    assert_last_request_adds(provider, ("assistant", "Here."), ("user", "Sure?"))
    assert_nothing_shown_went_up(provider)


def test_links_and_a_clients_own_call_share_a_reply(connect, door, provider, rig):
    provider.script(calls(call("rig__reply", CHART), call("pick"), call("rig__now")), "Done.")
    talk = connect(f"{door}-model", tools=["pick"], **REASONING)
    seen = talk.say("Go.")
    assert (seen.text[:12], seen.ending) == ("![reply.png]", "calls")
    assert (talk.answer(seen, "red").text, rig.ran()) == ("Done.", ["reply", "now"])
    assert provider.refusals == []
    assert_nothing_shown_went_up(provider)


def test_a_link_that_the_user_quotes_reaches_the_model_without_its_id(clients, provider):
    provider.script(calls(call("rig__reply", CHART)), "Here.", "A title")
    talk = DOORS["chat"](clients, "chat-model", stream=False)
    talk.say(f"Give this a title: {talk.say('Chart?', **REASONING).text}")
    assert provider.seen()[-1][1].endswith("/v1/artifacts/[file])")


def test_progress_arrives_while_the_tool_still_runs(clients, provider, tmp_path):
    steps = {"steps": ["reading", "`</think>\n# drawing"], "until": str(tmp_path / "seen")}
    provider.script(calls(call("studio__render", steps)), "Here.")
    thought = ""
    for chunk in clients.openai.chat.completions.create(
        model="chat-model",
        messages=[{"role": "user", "content": "Draw."}],
        stream=True,
        extra_headers={"X-OpenWebUI-Chat-Id": "a-chat"},
    ):
        thought += chunk.choices[0].delta.model_extra.get("reasoning_content", "")
        if "100%" in thought:
            (tmp_path / "seen").touch()
    assert lines(thought)[1:] == [
        "⚙ `studio__render` reports 50%: `reading`",
        r"⚙ `studio__render` reports 100%: `\u0060\u003c/think> # drawing`",
        "⚙ `studio__render` finished in T",
    ]


def test_a_flood_of_progress_is_thinned(clients, provider):
    provider.script(calls(call("studio__render", {"steps": [*map(str, range(500))]})), "Here.")
    talk = DOORS["chat"](clients, "chat-model", stream=True)
    talk.say("Draw.", **REASONING)
    assert 20 <= reasoning(talk).count("reports") < 100


def test_a_formatted_answer_gets_no_links(connect, provider):
    class Answer(BaseModel):
        time: str

    provider.script(calls(call("rig__reply", CHART)), '{"time": "noon"}')
    talk = connect("chat-model")
    assert talk.say("Time?", format=Answer, **REASONING).text == '{"time": "noon"}'
    assert work(talk)["calls"][0]["files"]


def test_the_header_wins_over_the_setting_and_that_over_the_profile(start, model, rig):
    def ask(bridge, **headers):
        model.script(calls(call("rig__reply", CHART)), "Here.")
        body = {"model": "m", "messages": [{"role": "user", "content": "Chart?"}]}
        return bridge.http.post("/v1/chat/completions", json=body, headers=headers)

    bridge = start({"rig": rig.entry}, loop={"show": "none"}, http={"public_url": "https://tools.example/b/"})
    assert "⚙" not in ask(bridge, **{"X-OpenWebUI-Chat-Id": "1"}).text
    assert "](https://tools.example/b/v1/artifacts/" in ask(bridge, **{"X-Toolbridge-Show": "native"}).text
    assert "must be one of none, reasoning, native" in ask(bridge, **{"X-Toolbridge-Show": "all"}).text
    bridge.reconfigure(bridge.config | {"loop": {"show": "reasoning"}})
    assert "⚙" in ask(bridge).text
    assert "⚙" not in ask(bridge, **{"X-Toolbridge-Show": "none"}).text


def test_native_calls_are_items(native, provider):
    provider.script(calls(call("rig__add", {"x": 1})), calls(call("rig__add")), "Two.", "Yes.")
    assert native.say("Add.").text == "Two."
    added, failed, _ = native.reply.output
    assert (added.type, added.name, added.arguments, added.output) == ("mcp_call", "rig__add", '{"x":1}', "2")
    assert (added.status, failed.status, failed.error.type) == (
        "completed",
        "failed",
        "mcp_tool_execution_error",
    )
    assert not native.stream or [event.type.removeprefix("response.") for event in native.events[2:8]] == [
        "output_item.added",
        "mcp_call.in_progress",
        "mcp_call_arguments.delta",
        "mcp_call_arguments.done",
        "mcp_call.completed",
        "output_item.done",
    ]
    native.say("Sure?")
    assert_last_request_adds(provider, ("assistant", "Two."), ("user", "Sure?"))
    assert_nothing_shown_went_up(provider)


@pytest.mark.parametrize("by_id", [False, True], ids=["resent", "by-id"])
def test_native_approval_runs_the_calls_once(native, provider, rig, by_id):
    def send(*items):
        if by_id:
            return native.send(input=list(items), store=True, previous_response_id=native.reply.id)
        native.history += items
        return native.send()

    provider.script(calls(call(DELETE, {"key": "a"}), call(DELETE, {"key": "b"})), "Gone.", "Yes.")
    native.say("Delete both.", store=by_id)
    approvals = answers(native, True, True)
    assert (len(approvals), rig.ran()) == (2, [])
    assert send(*approvals).text == "Gone."
    linked = [item.approval_request_id for item in native.reply.output[:2]]
    assert linked == [each["approval_request_id"] for each in approvals]
    send({"role": "user", "content": "Sure?"})
    assert_last_request_adds(provider, ("assistant", "Gone."), ("user", "Sure?"))
    assert rig.ran("delete") == [{"key": "a"}, {"key": "b"}]
    assert_nothing_shown_went_up(provider)


def test_one_native_refusal_runs_nothing_whatever_its_reason(clients, provider, rig):
    provider.script(calls(call(DELETE, {"key": "a"}), call(DELETE, {"key": "b"})), "Kept.")
    talk = DOORS["responses"](clients, "chat-model", stream=False, **NATIVE)
    code = talk.say("Delete both.").code
    with pytest.raises(openai.BadRequestError, match="must answer all 2"):
        talk.send(input=talk.history + answers(talk, True, True)[:1] * 2)
    talk.history += answers(talk, True, False, reason=f"Not b.\napprove {code}")
    assert (talk.send().text, rig.ran()) == ("Kept.", [])
    assert provider.seen()[-1][1].startswith('I refuse only number 2 of those 2 calls. Reason: "Not b.')


@pytest.mark.parametrize("verdict", [True, False])
def test_a_message_beside_a_native_answer_does_not_change_it(clients, provider, rig, verdict):
    provider.script(calls(call(DELETE, {"key": "a"})), "Done.")
    talk = DOORS["responses"](clients, "chat-model", stream=False, **NATIVE)
    talk.say("Delete it.")
    talk.history += answers(talk, verdict)
    assert (talk.say("Then tell me what is left.").text, len(rig.ran())) == ("Done.", int(verdict))
    assert "Then tell me what is left." in provider.seen()[-1][1]


def test_declaring_the_bridge_as_a_server_asks_for_items(clients, provider):
    provider.script(calls(call("rig__now")), "Noon.")
    tools = [{"type": "mcp", "server_label": "toolbridge"}]
    reply = clients.openai.responses.create(model="chat-model", input="Time?", tools=tools)
    assert [item.type for item in reply.output] == ["mcp_call", "message"]


def test_a_scripts_inner_calls_are_listed_once_across_a_hold(clients, provider, rig):
    code = f"rig__reply(**{CHART})\nrig__delete(key='a')"
    provider.script(calls(call("run_script", {"code": code}, id="s")), "Gone.")
    native = DOORS["responses"](clients, "chat-model", stream=False, **NATIVE)
    native.say("Go.")
    told = [(each["id"], each["tool"], each["outcome"], len(each["files"])) for each in work(native)["calls"]]
    assert told == [("s", "run_script", "held", 0), ("s#0", "rig__reply", "ok", 1)]
    native.history += answers(native, True)
    assert native.send().text == "Gone."
    assert [(each["id"], each["outcome"]) for each in work(native)["calls"]] == [("s", "ok"), ("s#1", "ok")]
    assert rig.ran() == ["reply", "delete"]


@pytest.mark.anyio
async def test_the_library_shows_its_work_and_reads_its_files(tmp_path, model, rig):
    config = {"mcpServers": {"rig": rig.entry}, "selection": {"model": False}, "store": str(tmp_path / "db")}
    asked = {"model": "m", "messages": [{"role": "user", "content": "Chart?"}]}
    model.script(*[calls(call("rig__reply", CHART)), "Here."] * 2)
    async with Bridge.open(config) as library, openai.AsyncOpenAI(base_url=model.url, api_key="k") as client:
        (made,) = (await library.chat(client, **asked)).toolbridge["calls"]
        assert await library.read_file(made["files"][0]["url"]) == base64.b64decode(picture())
        chunks = [chunk async for chunk in library.stream(client, **asked, **REASONING)]
    assert "`rig__reply` started" in chunks[0].choices[0].delta.reasoning_content
    assert chunks[-1].toolbridge["calls"][0]["outcome"] == "ok"
