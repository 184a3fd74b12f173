"""The history, as `toolbridge log`, `usage` and `forget` show it, on both stores."""

import base64
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
import redis

from support.chat import Chat, function
from support.console import console_api
from support.mcp_clients import request
from support.model import call, calls
from support.programs import redis_server
from support.sidecar import COMMAND, eventually, isolated_environment, toolbridge
from toolbridge import Bridge


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    with ExitStack() as running:
        yield (
            running.enter_context(redis_server()) if request.param == "redis" else str(tmp_path / "store.db")
        )


@pytest.fixture
def bridge(store, start, rig):
    return start(
        {"rig": rig.entry}, store=store, keys={"app": {"key": "client-key"}}, loop={"max_result_tokens": 100}
    )


def as_user(name):
    return {"X-Toolbridge-User": name}


def printed(folder, *arguments):
    done = toolbridge(*arguments, folder=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def log(folder, *arguments):
    return [json.loads(line) for line in printed(folder, "log", "--json", *arguments).splitlines()]


def usage(folder, by):
    return {row.pop(by): row for row in json.loads(printed(folder, "usage", "--json", "--by", by))}


def all_bytes(store):
    if "://" not in store:
        return b"".join(file.read_bytes() for file in Path(store).parent.glob("store.db*"))
    with redis.from_url(store) as client:
        readers = {b"hash": client.hgetall, b"string": client.get, b"zset": client.zcard}
        return repr([(key, readers[client.type(key)](key)) for key in client.scan_iter()]).encode()


def settle(bridge):
    """The console stores what waits before it reads."""
    assert console_api(bridge, "activity").status_code == 200


def test_a_write_is_on_record_with_its_approver_though_the_bridge_is_killed(bridge, model, rig, tmp_path):
    chat = Chat(bridge.client.with_options(default_headers=as_user("ada")))
    model.script(calls(call("rig__delete", {"key": "draft", "seconds": 30})))
    chat.say("Delete the draft.")
    with ThreadPoolExecutor() as pool:
        pool.submit(chat.say, f"approve {chat.code}")
        eventually(rig.ran)
        bridge.process.kill()
    sent = log(tmp_path, "--user", "ada", "--writes")[-1]
    expected = {
        "user": "ada",
        "key": "app",
        "tool": "rig__delete",
        "outcome": "unknown",
        "approved_by": "ada",
    }
    assert expected.items() <= sent.items() and "draft" in sent["arguments"]
    assert usage(tmp_path, "tool") == {"rig__delete": {"calls": 1, "failed_calls": 0}}


def test_a_script_that_wrote_is_on_record_though_the_bridge_is_killed(bridge, rig, tmp_path):
    code = "rig__put(key='a', value='v')\nrig__put(key='b', value='v', seconds=30)"
    with ThreadPoolExecutor() as pool:
        pool.submit(bridge.run, call("run_script", {"code": code}))
        eventually(lambda: len(rig.ran()) == 2)
        bridge.process.kill()
    script, *writes = log(tmp_path)
    assert (json.loads(script["arguments"]), script["outcome"]) == ({"code": code}, "unknown")
    assert [each["parent"] for each in writes] == [script["id"]] * 2
    # With no script above them, they would seem to belong to whatever is there.
    assert [printed(tmp_path, "log", *only).count("  tool=") for only in ((), ("--writes",))] == [2, 0]


def test_a_refusal_in_a_script_is_on_record_for_the_call_that_was_refused(bridge, model, tmp_path):
    model.script(calls(call("run_script", {"code": "rig__put(key='a', value='v')\nrig__delete(key='a')"})))
    chat = Chat(bridge.client.with_options(default_headers={"X-Toolbridge-Show": "reasoning"}))
    chat.say("Tidy up.")
    assert "`run_script` was stopped" in chat.say("No.").reasoning_content
    bridge.stop()
    held, refused = log(tmp_path, "--writes", "--tool", "rig__delete")
    assert (held["outcome"], refused["outcome"], refused["arguments"]) == ("held", "refused", '{"key":"a"}')


def test_a_write_whose_caller_hangs_up_may_have_happened(bridge, rig, tmp_path):
    made = [call("rig__put", {"key": "k", "value": "v", "seconds": 30})]
    bridge.run(call("rig__now"))
    with pytest.raises(httpx2.TimeoutException):
        bridge.http.post("/v1/tools/call", json={"tool_calls": made}, timeout=2)
    (write,) = eventually(lambda: [each for each in log(tmp_path, "--writes") if each["ms"]])
    assert (write["outcome"], len(rig.ran("put"))) == ("unknown", 1)


def test_a_failed_script_leaves_its_error_but_nothing_that_it_read(bridge, store, tmp_path):
    bridge.run(call("run_script", {"code": "print(rig__repeat(text='ze' + 'bra', times=2))\n1 / 0"}))
    settle(bridge)
    assert "ZeroDivisionError" in log(tmp_path)[0]["error"] and b"zebra" not in all_bytes(store)


def test_a_search_finds_what_json_escapes(start, rig):
    bridge = start({"rig": rig.entry})
    code = "# Полтава\n" + r"rig__put(key=r'C:\Users\ada', value='v')"
    bridge.run(call("run_script", json.dumps({"code": code})))
    for words, count in ((r"C:\Users\ada", 1), ("полтава", 1), (r"C:\Users\bob", 0)):
        assert len(console_api(bridge, "activity", words=words).json()["requests"]) == count


def test_a_name_is_one_user_in_either_encoding(bridge, tmp_path):
    for name in ("José".encode(), "José".encode("latin-1"), "Ірина".encode()):
        bridge.run(call("rig__now"), headers=as_user(name))
    bridge.stop()
    assert [each["user"] for each in log(tmp_path)] == ["José", "José", "Ірина"]
    printed(tmp_path, "forget", "--user", "Ірина")
    assert [*usage(tmp_path, "user")] == ["José"]


def test_calls_are_filtered_and_added_up(bridge, model, tmp_path):
    model.script(
        calls(call("rig__put", {"key": "k", "value": "v"}), call("rig__add", {"x": "many"})), "Done."
    )
    Chat(bridge.client.with_options(default_headers=as_user("ada"))).say("Store it.")
    bridge.run(call("rig__now"), headers=as_user("Ada"))
    bridge.run(call("rig__now"))
    bridge.stop()
    assert [(each["user"], each["tool"], each["outcome"]) for each in log(tmp_path)] == [
        ("ada", "rig__put", "ok"),
        ("ada", "rig__add", "invalid"),
        ("Ada", "rig__now", "ok"),
        (None, "rig__now", "ok"),
    ]
    assert [each["tool"] for each in log(tmp_path, "--user", "ada", "--tool", "*__[op]u?")] == ["rig__put"]
    assert log(tmp_path, "--until", "1h") == []
    counts = {
        "requests": 1,
        "calls": 2,
        "failed_calls": 1,
        "input_tokens": 20,
        "cached_tokens": 0,
        "output_tokens": 10,
    }
    users = usage(tmp_path, "user")
    assert (users["ada"], [*users]) == (counts, ["ada", None, "Ada"])
    assert (usage(tmp_path, "model")["m"], usage(tmp_path, "key")["app"]["calls"]) == (counts, 4)
    assert "user=ada" in bridge.log


@pytest.mark.parametrize("payloads", [False, True])
def test_prompts_results_and_a_reads_arguments_are_kept_only_when_asked_for(start, store, rig, payloads):
    bridge = start({"rig": rig.entry}, store=store, history={"payloads": payloads})
    bridge.run(call("rig__repeat", {"text": "zebra", "times": 2}))
    Chat(bridge.client).say("quokka", extra_headers={"x-toolbridge-tools": "none"})
    settle(bridge)
    kept = all_bytes(store)
    assert [word in kept for word in (b"zebra", b"zebrazebra", b"quokka")] == [payloads] * 3


def test_forget_leaves_no_byte_of_one_user_and_all_of_another(bridge, store, model, tmp_path):
    for user in ("quokka", "wombat"):
        client = bridge.client.with_options(default_headers=as_user(user))
        word = f"{user[::-1]}-text"
        long, write = (
            call("rig__repeat", {"text": word, "times": 500}),
            call("rig__put", {"key": word, "value": "v"}),
        )
        model.script(calls(long, write), word, calls(call("rig__delete", {"key": word})))
        chat = Chat(client)
        chat.say(word)
        chat.say(f"Delete {word}")
        model.script(calls(call("rig__put", {"key": word, "value": "w"})), word)
        client.responses.create(model="m", input=word)
        bridge.run(
            call("rig__put", {"key": word, "value": "x"}), headers=as_user(user) | {"Idempotency-Key": "1"}
        )
    settle(bridge)
    before = usage(tmp_path, "user")["wombat"]
    assert "Forgot quokka" in printed(tmp_path, "forget", "--user", "quokka")
    kept = all_bytes(store)
    assert [word in kept for word in (b"quokka", b"akkouq", b"wombat", b"tabmow")] == [
        False,
        False,
        True,
        True,
    ]
    assert (usage(tmp_path, "user"), usage(tmp_path, "key")) == ({"wombat": before}, {"app": before})
    assert "akkouq" not in console_api(bridge, "activity").text
    assert "Nothing is stored" in printed(tmp_path, "forget", "--user", "quokka")


def test_forget_takes_files_scripts_and_counts_from_a_running_bridge(start, store, rig):
    keys = {"app": {"key": "client-key", "user_limits": {"calls_per_minute": 99}}}
    bridge, content = start({"rig": rig.entry}, store=store, keys=keys), b"akkouq" * 200_000
    resource = {"uri": "memo://akkouq.bin", "blob": base64.b64encode(content).decode()}
    made = [
        call("rig__reply", {"result": {"content": [{"type": "resource", "resource": resource}]}}),
        call("run_script", {"code": "rig__put(key='akkouq', value='v')\nrig__delete(key='akkouq')"}),
    ]
    reply = bridge.http.post("/v1/tools/call", json={"tool_calls": made}, headers=as_user("quokka")).json()
    url = reply["results"][0]["files"][0]["url"]
    assert httpx2.get(url).content == content and reply["held"] == [made[1]["id"]]
    settle(bridge)
    printed(bridge.folder, "forget", "--user", "quokka")
    assert httpx2.get(url).status_code == 404
    bridge.stop()
    assert not re.search(b"quokka|akkouq", all_bytes(store))


def test_no_code_is_kept_or_logged_though_a_prompt_or_a_path_has_it(start, rig, model):
    bridge = start({"rig": rig.entry}, history={"payloads": True})
    model.script(calls(call("rig__delete", {"key": "a"})))
    chat = Chat(bridge.client)
    chat.say("Delete it.")
    code, file = chat.code, f"tbfile_{'0' * 40}"
    bridge.http.options(f"/v1/artifacts/{file}")
    model.script("Yes.")
    Chat(bridge.client).say(f"Is {code} or {file} secret?")
    seen = console_api(bridge, "activity", words="secret").text + bridge.log + json.dumps(model.requests)
    assert "Is [code] or [file] secret?" in seen and file not in seen and code not in seen


def test_a_hold_that_is_told_in_an_error_is_on_record_without_its_code(sidecar, model):
    model.script(calls(call("rig__delete", {"key": "told-in-error"})))
    body = {"model": "m", "messages": [{"role": "user", "content": "Tidy up."}], "tool_choice": "required"}
    refusal = sidecar.http.post("/v1/chat/completions", json=body | {"tools": [function("own")]})
    code = re.search(r"approve (tb\w+)", refusal.json()["error"]["message"])[1]
    activity = console_api(sidecar, "activity", words="told-in-error").text
    assert "approve [code]" in activity and code not in activity


def test_the_history_expires_with_the_rest(start, rig, tmp_path):
    store = str(tmp_path / "store.db")
    bridge = start({"rig": rig.entry}, store=store, retention_days=2 / 86400)
    bridge.run(call("rig__put", {"key": "k", "value": "v"}))
    time.sleep(2)
    assert (log(tmp_path), usage(tmp_path, "tool")) == ([], {})


@pytest.mark.anyio
async def test_every_process_writes_to_the_one_history(tmp_path, rig):
    config = {
        "mcpServers": {"rig": rig.entry},
        "selection": {"model": False},
        "store": str(tmp_path / "store.db"),
    }
    (tmp_path / "toolbridge.json").write_text(json.dumps(config))
    printed(tmp_path, "call", "rig__delete", '{"key": "k"}', "--yes")
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "an-ide", "version": "1"},
    }
    options = {
        "cwd": tmp_path,
        "env": isolated_environment(tmp_path),
        "stdin": -1,
        "stdout": -1,
        "text": True,
    }
    with subprocess.Popen([COMMAND, "stdio", "--config", "toolbridge.json"], **options) as ide:
        for message in (request("initialize", **hello), request("tools/call", 2, name="rig__now")):
            print(json.dumps(message), file=ide.stdin, flush=True)
            next(line for line in ide.stdout if json.loads(line).get("id") == message["id"])
    async with Bridge.open(tmp_path / "toolbridge.json") as library:
        await library.call([call("rig__add", {"x": 1})])
    first, second, third = log(tmp_path)
    assert (first["door"], first["approved_by"]) == ("cli", "the user")
    assert (second["door"], second["client"], third["door"]) == ("mcp", "an-ide", "library")


def test_follow_prints_each_call_once_with_its_outcome(bridge, tmp_path):
    bridge.run(call("rig__now"))
    command = [COMMAND, "log", "--follow", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, env=isolated_environment(tmp_path), stdout=-1) as follower:
        try:
            lines = [follower.stdout.readline()]
            for each in (
                call("rig__put", {"key": "k", "value": "v", "seconds": 1}),
                call("rig__add", {"x": 1}),
            ):
                bridge.run(each)
                lines.append(follower.stdout.readline())
        finally:
            follower.kill()
    shown = [(each["tool"], each["outcome"]) for each in map(json.loads, lines)]
    assert shown == [("rig__now", "ok"), ("rig__put", "ok"), ("rig__add", "ok")]


def test_a_users_text_cannot_forge_a_line_or_move_the_cursor(bridge, model, tmp_path):
    hostile = 'eve approved_by=root\n2026 forged \x1b[2J\u202e\x02ada\x07 "x"'
    model.script(calls(call("rig__put", {"key": hostile, "value": "v"})), "Done.")
    Chat(bridge.client, user=hostile).say("Go.")
    bridge.stop()
    (line,) = printed(tmp_path, "log").splitlines()
    table = printed(tmp_path, "usage")
    assert line.isprintable() and 'user="eve approved_by=root\\n' in line
    assert len(table.splitlines()) == 2 and "\x1b" not in table + bridge.log
    assert ([each["user"] for each in log(tmp_path)], log(tmp_path, "--user", "ada")) == ([hostile], [])


def test_a_period_that_is_no_period_is_refused(tmp_path):
    done = toolbridge("log", "--since", "tuesday", folder=tmp_path)
    assert (done.returncode, "--since takes an age" in done.stderr) == (2, True)


def test_an_operator_who_denies_a_call_is_named(start, rig, model, tmp_path):
    bridge = start(
        {"rig": rig.entry}, keys={"app": {"key": "client-key"}, "ops": {"key": "ops-key", "admin": True}}
    )
    chat = Chat(bridge.client)
    model.script(calls(call("rig__delete", {"key": "k"})))
    chat.say("Delete it.")
    (card,) = console_api(bridge, "held", credential="ops-key").json()["held"]
    console_api(bridge, "held/decide", {"id": card["id"], "decision": "denied"}, credential="ops-key")
    chat.say(f"approve {chat.code}")
    bridge.stop()
    shown = [(each["outcome"], each["refused_by"]) for each in log(tmp_path)]
    assert shown == [("held", None), ("refused", "key ops in the console")]
