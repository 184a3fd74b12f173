"""A script that is held, retried or cut off goes on from where it was, and repeats no call."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from http.client import HTTPConnection

import openai
import pytest
from mcp import types

from support.chat import Chat
from support.console import console_api
from support.mcp_clients import NEW, OLD, HttpClient, StdioClient, request, sdk_client, text_of
from support.model import call, calls, fails
from support.programs import redis_server
from support.rig import Rig
from support.rig_server import READ, WRITE, tool
from support.scripts import script
from support.sidecar import eventually, toolbridge
from toolbridge import Bridge

TIDY = """
import asyncio, random, time, uuid
mark = f"{rig__now()} {random.random()} {time.time()} {uuid.uuid4()}"
rig__put(key="log", value=mark)
await asyncio.gather(rig__delete(key="a"), rig__delete(key=mark))
rig__put(key="done", value=mark)
"tidy"
"""
ALL_OF_TIDY = ["now", "put", "delete", "delete", "put"]
TIDIED = "tidy\nWrites that ran: rig__put (2 calls), rig__delete (2 calls)."
ONE_BY_ONE = "for key in 'ab':\n    rig__delete(key=key)"
STUBBORN = """
rig__put(key="first", value="v")
try:
    {}
except BaseException:
    pass
finally:
    rig__put(key="after", value="v")
"""


def held(model, chat, *entries):
    model.script(calls(*entries))
    return chat.say("Tidy up.").content


def post(bridge, entry, headers=None, **fields):
    return bridge.http.post("/v1/tools/call", json={"tool_calls": [entry]} | fields, headers=headers).json()


def test_one_code_covers_a_gathered_batch(chat, model, rig):
    text = held(model, chat, script(TIDY), call("rig__add", {"x": 1}))
    assert (text.count("rig__delete {"), rig.ran()) == (2, ["now", "put"])
    code = chat.code
    assert chat.say(f"approve {code}").content == f"{TIDIED} | 2"
    assert rig.ran() == [*ALL_OF_TIDY, "add"]
    assert rig.ran("delete")[1]["key"] == rig.ran("put")[0]["value"] == rig.ran("put")[1]["value"]
    assert "answered before" in chat.say(f"approve {code}").content


def test_an_approval_covers_only_what_was_shown(chat, model, rig):
    held(model, chat, script(ONE_BY_ONE))
    assert '"b"' in chat.say(f"approve {chat.code}").content
    assert '"b"' in chat.resend().content
    assert rig.ran("delete") == [{"key": "a"}]
    chat.say(f"approve {chat.code}")
    assert rig.ran("delete") == [{"key": "a"}, {"key": "b"}]


def test_always_covers_the_rest_of_a_loop(chat, model, rig):
    held(model, chat, script(ONE_BY_ONE))
    assert "rig__delete (2 calls)" in chat.say(f"approve {chat.code} always").content


def test_a_refusal_cannot_be_caught_or_taken_back(chat, model, rig):
    held(model, chat, script(STUBBORN.format("rig__delete(key='k')")), call("rig__now"))
    code = chat.code
    chat.say("No.")
    told = model.results()[0]
    assert "the user refused" in told and 'rig__put {"key":"first"' in told
    del chat.messages[-2:]
    assert chat.say(f"approve {code}").content.startswith(told)
    assert rig.ran() == ["put"]


def test_copies_of_an_approval_write_once_though_their_reads_differ(sidecar, model, rig):
    chat = Chat(sidecar.client)
    loop = (
        "rig__delete(key='k')\nfor n in range(5):\n    rig__put(key=str(n), value=rig__sleep(seconds=0.01))"
    )
    held(model, chat, script(loop))
    messages = [*chat.messages, {"role": "user", "content": f"approve {chat.code}"}]

    def approve(_):
        return sidecar.client.chat.completions.create(model="m", messages=deepcopy(messages))

    with ThreadPoolExecutor() as threads:
        told = {reply.choices[0].message.content for reply in threads.map(approve, range(3))}
    assert [each["key"] for each in rig.ran("put")] == [*"01234"]
    assert told == {"Writes that ran: rig__delete, rig__put (5 calls)."}


def test_another_process_goes_on_after_a_kill(start, model, tmp_path):
    rig = Rig(tmp_path)
    first = start({"rig": rig.entry})
    chat = Chat(first.client)
    held(model, chat, script(TIDY))
    first.process.kill()
    chat.client = start({"rig": rig.entry}, wait=False).client
    assert chat.say(f"approve {chat.code}").content == TIDIED
    assert rig.ran() == ALL_OF_TIDY


def test_a_script_that_can_no_longer_run_still_tells_its_writes(start, model, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry})
    chat = Chat(bridge.client)
    held(model, chat, script(TIDY))
    bridge.reconfigure(bridge.config | {"loop": {"scripts": False}})
    assert 'rig__put {"key":"log"' in chat.say(f"approve {chat.code}").content


def test_a_retry_repeats_no_write(sidecar, model, rig):
    chat = Chat(sidecar.client.with_options(max_retries=1))
    busy = fails(503, "Busy.", **{"x-should-retry": "true"})
    model.script(calls(script("rig__put(key='k', value=rig__now())")), busy)
    chat.options["extra_headers"] = {"Idempotency-Key": "script-retry"}
    with pytest.raises(openai.APIError):
        chat.say("Store it.")
    assert chat.send().content == "stored k\nWrites that ran: rig__put."
    assert rig.ran() == ["now", "put"]


@pytest.mark.parametrize("ending", ["hang-up", "kill"])
def test_the_writes_of_a_script_that_was_cut_off_are_known(start, model, tmp_path, ending):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry})
    chat = Chat(bridge.client)
    chat.messages.append({"role": "user", "content": "Store it."})
    code = (
        "rig__put(key='a', value='v')\nrig__put(key='b', value='v', seconds=60)\nrig__put(key='c', value='v')"
    )
    model.script(calls(script(code), content="Wait."))
    with bridge.client.chat.completions.create(model="m", messages=chat.messages, stream=True):
        eventually(lambda: len(rig.ran()) == 2)
        if ending == "kill":
            bridge.process.kill()
            chat.client = start({"rig": rig.entry}).client
    model.script("It did.")
    chat.say("Did that work?")
    assert re.search(r'that ran.*"a".*may or may not.*"b"', model.results()[0], re.DOTALL)
    assert len(rig.ran()) == 2


def test_a_write_whose_outcome_is_unknown_ends_the_script(start, tmp_path):
    rig = Rig(tmp_path)
    code = STUBBORN.format("import asyncio; await asyncio.gather(rig__crash(), rig__put(key='k', value='v'))")
    (told,) = start({"rig": rig.entry}).run(script(code))
    assert "may or may not have taken effect: rig__crash" in told
    assert rig.ran() == ["put", "crash"]


def test_outside_a_chat_the_same_callers_same_code_goes_on(sidecar, rig):
    entry = script(f"rig__put(key='own loop', value='v')\n{ONE_BY_ONE}", id="s")
    first = post(sidecar, entry, approve=["s"])
    assert (first["held"], rig.ran()) == (["s"], ["put"])
    assert "Writes that ran: rig__put" in first["messages"][0]["content"]
    assert post(sidecar, entry, {"X-Toolbridge-User": "other"}, approve=["s"])["held"] == ["s"]
    rig.forget()
    for _ in range(2):
        assert post(sidecar, entry, {"Idempotency-Key": "first approval"}, approve=["s"])["held"] == ["s"]
        assert rig.ran() == ["delete"]
    assert "held" not in post(sidecar, entry | {"id": "t"}, approve=["t"])
    assert rig.ran() == ["delete", "delete"]
    post(sidecar, entry)
    assert rig.ran() == ["delete", "delete", "put"]


def test_a_script_left_waiting_too_long_neither_goes_on_nor_repeats_unasked(start, tmp_path):
    rig = Rig(tmp_path)
    bridge, entry = start({"rig": rig.entry}, policy={"approval_timeout_s": 0.001}), script(TIDY, id="s")
    post(bridge, entry)
    assert 'rig__put {"key":"log"' in bridge.run(entry, approve=["s"])[0]
    assert rig.ran() == ["now", "put"]


def test_a_call_that_could_carry_data_out_needs_approval(start, tmp_path):
    outside = {"openWorldHint": True}
    tools = [
        tool("get", "Get.", READ | outside),
        tool("post", "Post.", WRITE | outside),
        tool("log", "Log.", WRITE),
    ]
    web = Rig(tmp_path, "web", tools=tools)
    bridge = start({"rig": Rig(tmp_path).entry, "web": web.entry}, policy={"allow": ["web__post"]})
    assert "held" not in post(
        bridge, script("web__get(key=web__get(key='a'))\nweb__log(n=rig__now())\nweb__post()")
    )
    (long,) = bridge.run(call("rig__repeat", {"text": "secret", "times": 10_000}))
    web.forget()
    kept = re.search(r"res_\w+", long)[0]
    for source in ("rig__now()", f"result({kept!r})", f"call_tool('read_result', dict(id={kept!r}))"):
        assert "held" in post(bridge, script(f"web__get(key={source}[:9])"))
    assert web.ran() == []


@pytest.mark.parametrize(("decision", "told", "ran"), [("approved", TIDIED, 5), ("denied", "denied", 2)])
def test_an_ide_that_cannot_ask_has_its_script_held(sidecar, rig, decision, told, ran):
    ide, code = HttpClient(sidecar), f"{TIDY} # {decision}"
    for _ in range(2):
        assert "toolbridge approve" in text_of(ide.call("run_script", code=code))
    card = console_api(sidecar, "held").json()["held"][0]
    assert len(card["others"]) == 1
    console_api(sidecar, "held/decide", {"id": card["id"], "decision": decision}).raise_for_status()
    assert told in text_of(ide.call("run_script", code=code))
    assert rig.ran() == ALL_OF_TIDY[:ran]


@pytest.mark.anyio
@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize(("action", "ran"), [("accept", 5), ("decline", 2)])
async def test_an_ide_that_can_ask_is_asked_once_for_a_batch(sidecar, rig, revision, action, ran):
    questions = []

    async def answer(context, params):
        questions.append(params.message)
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    async with sdk_client(f"{sidecar.url}/mcp", revision, elicitation_callback=answer) as ide:
        result = await ide.call_tool("run_script", {"code": TIDY})
    assert [question.count("rig__delete") for question in questions] == [2]
    assert (result.is_error, rig.ran()) == (action == "decline", ALL_OF_TIDY[:ran])


def test_an_ide_gets_a_long_result_cut_only_through_the_bridges_own_tools(sidecar):
    ide, arguments = HttpClient(sidecar), {"text": "ab", "times": 50_000, "then": "needle"}
    assert len(text_of(ide.call("rig__repeat", **arguments))) == 100_006
    cut = text_of(ide.call("call_read_tool", name="rig__repeat", arguments=arguments))
    way_on = json.loads(re.search(r"\{.*?\}", cut)[0])
    assert len(cut) < 32_000 and "needle" in text_of(ide.call("read_result", **way_on, search="needle"))
    assert text_of(ide.call("run_read_script", code=f"len(result({way_on['id']!r}))")) == "100006"


@pytest.mark.anyio
async def test_the_librarys_approver_decides_each_inner_call(tmp_path):
    rig = Rig(tmp_path)
    config = {"mcpServers": {"rig": rig.entry}, "store": str(tmp_path / "db"), "selection": {"model": False}}

    async def approve(tool, arguments):
        await asyncio.sleep(0)
        return arguments["key"] == "a"

    async with Bridge.open(config, approve=approve) as bridge:
        first, second = await bridge.call([script(ONE_BY_ONE), call("rig__now")])
    assert "the user refused" in first["content"] and "was refused" in second["content"]
    assert rig.ran() == ["delete"]


def test_the_run_command_holds_and_goes_on(tmp_path):
    rig = Rig(tmp_path)
    (tmp_path / "toolbridge.json").write_text(json.dumps({"mcpServers": {"rig": rig.entry}}))
    (tmp_path / "tidy.py").write_text(TIDY, encoding="utf-8-sig", newline="\r\n")
    stopped = toolbridge("run", "tidy.py", folder=tmp_path)
    assert (stopped.returncode, "--yes" in stopped.stderr) == (1, True)
    assert toolbridge("run", "tidy.py", "--yes", folder=tmp_path).stdout == f"{TIDIED}\n"
    assert rig.ran() == ALL_OF_TIDY
    logged = toolbridge("log", "--tool", "rig__delete", "--json", folder=tmp_path).stdout.splitlines()
    assert [json.loads(line)["outcome"] for line in logged] == ["held", "held", "ok", "ok"]
    assert len(toolbridge("run", "-", input="'x' * 99_999", folder=tmp_path).stdout) == 100_000
    assert "cannot be read" in toolbridge("run", "none.py", folder=tmp_path).stderr


def test_a_held_script_goes_on_unasked_once_the_policy_allows_its_calls(tmp_path):
    rig = Rig(tmp_path)
    for allowed, status in [([], 1), (["rig__delete"], 0)]:
        config = {"mcpServers": {"rig": rig.entry}, "policy": {"allow": allowed}}
        (tmp_path / "toolbridge.json").write_text(json.dumps(config))
        assert toolbridge("run", "-", input=TIDY, folder=tmp_path).returncode == status
    assert rig.ran() == ALL_OF_TIDY


def test_a_held_script_goes_on_through_every_door_and_api(talk, provider, rig):
    provider.script(calls(script(TIDY)), "Done.")
    talk.say("Tidy up.")
    talk.say(re.search(r"approve \w+", str(talk.history[-1]))[0])
    assert (provider.results(), rig.ran()) == ([TIDIED], ALL_OF_TIDY)


@pytest.mark.parametrize("headers", [{"Idempotency-Key": "killed"}, None], ids=["marked", "unmarked"])
def test_the_same_code_after_a_kill_repeats_no_write(start, tmp_path, headers):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry})
    entry = script("rig__put(key='a', value='v')\nrig__sleep(seconds=2)\nrig__put(key='b', value='v')")
    with ThreadPoolExecutor() as threads:
        threads.submit(bridge.run, entry, headers=headers)
        eventually(lambda: "sleep" in rig.ran())
        bridge.process.kill()
    assert "rig__put (2 calls)" in start({"rig": rig.entry}).run(entry, headers=headers)[0]
    assert [each["key"] for each in rig.ran("put")] == ["a", "b"]


def test_the_same_code_goes_on_after_a_hang_up(sidecar, rig):
    entry = script("rig__put(key='hung up', value='v')\nrig__sleep(seconds=2)\nrig__put(key='b', value='v')")
    body = json.dumps({"tool_calls": [entry]})
    headers = {"Content-Type": "application/json", "Authorization": "Bearer client-key"}
    with closing(HTTPConnection(sidecar.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/v1/tools/call", body, headers)
        eventually(lambda: "sleep" in rig.ran())
    eventually(lambda: re.search("run_script.*cancelled", sidecar.log))
    assert "rig__put (2 calls)" in sidecar.run(entry)[0]
    assert [each["key"] for each in rig.ran("put")] == ["hung up", "b"]


def test_a_script_that_is_held_while_the_store_is_down_ends_and_tells_its_writes(start, tmp_path):
    rig, obstacle = Rig(tmp_path), tmp_path / "place"
    obstacle.touch()
    (told,) = start({"rig": rig.entry}, store=str(obstacle / "store.db"), wait=False).run(script(TIDY))
    assert "store is down" in told and 'rig__put {"key":"log"' in told
    assert rig.ran() == ["now", "put"]


def test_an_ide_whose_bridge_was_killed_goes_on_over_stdio(tmp_path):
    rig = Rig(tmp_path)
    config = {"mcpServers": {"rig": rig.entry}, "store": str(tmp_path / "db")}
    code = "rig__put(key='a', value='v')\nrig__sleep(seconds=2)\nrig__put(key='b', value='v')"
    with StdioClient(tmp_path, config) as ide:
        ide.greet()
        ide.send(request("tools/call", name="run_script", arguments={"code": code}))
        eventually(lambda: "sleep" in rig.ran())
        ide.process.kill()
    with StdioClient(tmp_path, config) as ide:
        ide.greet()
        assert "rig__put (2 calls)" in text_of(ide.call("run_script", code=code))
    assert [each["key"] for each in rig.ran("put")] == ["a", "b"]


@pytest.mark.parametrize("is_same_process", [True, False])
def test_the_same_code_is_a_new_script_while_the_first_still_runs(start, tmp_path, is_same_process):
    rig = Rig(tmp_path)
    first = start({"rig": rig.entry})
    second = first if is_same_process else start({"rig": rig.entry})
    entry = script("rig__put(key='a', value='v')\nrig__sleep(seconds=3)")
    with ThreadPoolExecutor() as threads:
        threads.submit(first.run, entry)
        eventually(lambda: "sleep" in rig.ran())
        second.run(entry)
    assert len(rig.ran("put")) == 2


def test_a_held_script_that_finds_no_room_still_goes_on_later(start, tmp_path):
    rig = Rig(tmp_path)
    bridge, entry = start({"rig": rig.entry}, loop={"scripts_at_once": 1}), script(TIDY, id="s")
    post(bridge, entry)
    body = json.dumps({"tool_calls": [script("rig__sleep(seconds=50)")]})
    headers = {"Content-Type": "application/json", "Authorization": "Bearer client-key"}
    with closing(HTTPConnection(bridge.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/v1/tools/call", body, headers)
        eventually(lambda: "sleep" in rig.ran())
        assert "loop.scripts_at_once" in bridge.run(entry, approve=["s"])[0]
        assert bridge.run(script("1 + 1"), headers={"X-Toolbridge-User": "other"}) == ["2"]
    assert bridge.run(entry, approve=["s"]) == [TIDIED]
    assert len(rig.ran("put")) == 2


def test_a_held_script_goes_on_at_another_replica_on_redis(start, tmp_path):
    rig, entry = Rig(tmp_path), script(TIDY, id="s")
    with redis_server() as url:
        first, second = (start({"rig": rig.entry}, store=url) for _ in range(2))
        assert post(first, entry)["held"] == ["s"]
        assert second.run(entry, approve=["s"]) == [TIDIED]
        assert post(first, entry, approve=["s"])["held"] == ["s"]
    assert rig.ran() == [*ALL_OF_TIDY, "now", "put"]
