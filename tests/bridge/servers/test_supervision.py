"""Servers that misbehave harm nobody else, and none outlives the bridge."""

import json
import os
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from support.chat import Chat
from support.model import call, calls
from support.rig import Rig
from support.sidecar import eventually


def process_of(bridge, server="rig", **options):
    return json.loads(bridge.run(call(f"{server}__process"), **options)[0])


def living(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_noisy_paged_and_touchy_servers_all_connect(start, tmp_path):
    flags = {probe: ["--probe", probe] for probe in ("refuse", "silent", "exit", "late", "new")}
    flags |= {"noisy": ["--noisy"], "paged": ["--page-size", "5"]}
    bridge = start({name: Rig(tmp_path, name, *more).entry for name, more in flags.items()})
    assert bridge.run(*(call(f"{name}__now") for name in flags)) == ["noon"] * len(flags)
    assert "paged__relist" in bridge.tool_names()
    assert "server late is up with 12 tools (MCP 2026-07-28)" in bridge.log
    assert "server noisy printed a line that is not MCP: b'ready!'" in bridge.log


def test_bad_servers_do_not_delay_a_good_one(start, tmp_path):
    servers = {
        "mute": Rig(tmp_path, "mute", "--mute", start_timeout_s=100).entry,
        "missing": {"command": "no-such-program"},
        "malformed": {"args": ["x"]},
        "good": Rig(tmp_path, "good").entry,
    }
    bridge = start(servers, wait=False)
    assert bridge.run(call("good__now")) == ["noon"]
    assert [bridge.http.get(probe).status_code for probe in ("/healthz", "/readyz")] == [200, 503]
    assert "the command 'no-such-program' was not found" in bridge.log
    assert "mcpServers.malformed" in bridge.log


def test_a_server_that_does_not_start_in_time_is_given_up_on(start, tmp_path):
    bridge = start({"mute": Rig(tmp_path, "mute", "--mute", start_timeout_s=0.3).entry})
    assert "did not start within 0.3 s" in bridge.log


def test_a_server_that_died_at_its_start_is_reported_with_its_last_words(start):
    script = "head -c 1000000 /dev/zero | tr '\\0' x >&2; echo ' set API_TOKEN' >&2; exit 1"
    bridge = start({"crm": {"command": "sh", "args": ["-c", script]}}, policy={"deny": ["*secret"]})
    absent, denied = bridge.run(call("crm__find"), call("crm__secret"))
    assert ("its server is not up" in absent, "no tool named" in denied) == (True, True)
    report = next(line for line in bridge.log.splitlines() if "server crm is down" in line)
    assert ("set API_TOKEN" in report, len(report) < 10_000) == (True, True)


def test_a_crash_fails_the_call_and_the_next_gets_a_fresh_process(start, tmp_path):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry})
    before = process_of(bridge)["pid"]
    crashed, after = bridge.run(call("rig__crash"), call("rig__process"))
    assert ("outcome unknown" in crashed, "timed out" in crashed) == (True, False)
    assert json.loads(after)["pid"] != before
    assert len(rig.ran("crash")) == 1


def test_a_crash_loop_backs_off(start, tmp_path):
    rig = Rig(tmp_path)
    results = start({"rig": rig.entry}).run(*(call("rig__crash", {"n": n}) for n in range(8)))
    assert "will be tried again in" in results[-1]
    assert len(rig.ran("crash")) < 6


def test_a_changed_list_reaches_the_next_round(start, model, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, policy={"deny": ["*secret"]})
    change = call("rig__relist", {"add": ["extra", "secret"], "remove": ["relist"]})
    model.script(calls(change), calls(call("rig__extra")))
    assert Chat(bridge.client).say("Unlock.").content == "extra ran with {}"
    assert {"rig__extra", "rig__secret", "rig__relist"} & set(model.offered(1)) == {"rig__extra"}
    found = bridge.http.post("/v1/tools/select", json={"messages": [{"role": "user", "content": "extra"}]})
    assert found.json()["ranking"][0]["name"] == "rig__extra"


def test_a_child_gets_its_own_variables_and_no_keys(start, tmp_path):
    rig = Rig(tmp_path)
    stub = tmp_path / "bin" / "npx"
    stub.parent.mkdir()
    stub.write_text(f'#!/bin/sh\nexec {shlex.join([rig.entry["command"], *rig.entry["args"]])} "$@"\n')
    stub.chmod(0o755)
    secrets = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "TOOLBRIDGE_KEY", "OTHER"], "client-key")
    ours = secrets | {"PATH": f"{stub.parent}:{os.environ['PATH']}", "NO_PROXY": "*"}
    entry = {"command": "npx", "args": ["demo", "a b"], "env": {"MODE": "x"}}
    child = process_of(start({"rig": entry}, env=ours))
    assert child["argv"][-2:] == ["demo", "a b"]
    assert child["env"].items() >= {"MODE": "x", "NO_PROXY": "*", "HOME": os.environ["HOME"]}.items()
    assert "client-key" not in child["env"].values()


def behind_a_shell(rig):
    return {
        "command": "sh",
        "args": ["-c", shlex.join([rig.entry["command"], *rig.entry["args"]]) + "; true"],
    }


@pytest.fixture
def outside_nohup():
    """A bridge ignores SIGHUP if what starts it does, as these tests do under `nohup`."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("outside_nohup")
@pytest.mark.parametrize("ending", ["reload", signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_no_descendant_is_left(start, tmp_path, ending):
    bridge = start({"rig": behind_a_shell(Rig(tmp_path, "rig", "--stubborn", "--children"))})
    family = psutil.Process(bridge.process.pid).children(recursive=True)
    assert len(family) >= 4
    try:
        if ending == "reload":
            bridge.reconfigure(bridge.config | {"mcpServers": {}})
        else:
            bridge.process.send_signal(ending)
        eventually(lambda: not living(family), timeout=15)
    finally:
        for process in living(family):
            process.kill()


def test_sigterm_lets_requests_finish(start, model, tmp_path):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry})
    model.script(calls(call("rig__sleep", {"seconds": 1})), calls(call("rig__now")))
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(Chat(bridge.client, stream=True).say, "Sleep.")
        eventually(rig.ran)
        bridge.process.terminate()
        assert reply.result().content == "noon"
    assert bridge.process.wait(20) == 0


def test_a_request_that_outlasts_the_drain_is_told_so(start, tmp_path):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry}, http={"drain_timeout_s": 1})
    with ThreadPoolExecutor() as threads:
        body = {"tool_calls": [call("rig__sleep", {"seconds": 50})]}
        reply = threads.submit(bridge.http.post, "/v1/tools/call", json=body)
        eventually(rig.ran)
        bridge.process.terminate()
        assert (reply.result().status_code, reply.result().json()["error"]["code"]) == (503, "shutting_down")
    assert bridge.process.wait(20) == 0


def test_a_turn_that_outlasts_the_drain_names_its_writes(start, model, tmp_path, stream):
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry}, http={"drain_timeout_s": 1})
    slow = call("rig__sleep", {"seconds": 50})
    model.script(calls(call("rig__put", {"key": "k", "value": "v"}), slow, content="Wait."))
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(Chat(bridge.client, stream=stream).say, "Sleep.")
        eventually(lambda: rig.ran("sleep"))
        bridge.process.terminate()
        with pytest.raises(openai.APIError, match=r"bridge stopped.*rig__put"):
            reply.result()


def test_a_reload_touches_only_what_changed(start, tmp_path):
    rigs = {name: Rig(tmp_path, name) for name in ("dropped", "kept", "changed")}
    bridge = start({name: rig.entry for name, rig in rigs.items()})
    before = {name: process_of(bridge, name)["pid"] for name in rigs}
    servers = {"kept": rigs["kept"].entry, "changed": rigs["changed"].entry | {"env": {"NEW": "1"}}}
    with ThreadPoolExecutor() as threads:
        sleeping = threads.submit(bridge.run, *(call(f"{name}__sleep", {"seconds": 2}) for name in rigs))
        eventually(lambda: all(rig.ran("sleep") for rig in rigs.values()))
        bridge.reconfigure(bridge.config | {"mcpServers": servers})
        assert not any(result.startswith("Error") for result in sleeping.result())
    assert process_of(bridge, "kept")["pid"] == before["kept"]
    assert process_of(bridge, "changed")["env"]["NEW"] == "1"
    eventually(lambda: not psutil.pid_exists(before["dropped"]) and not psutil.pid_exists(before["changed"]))


def test_a_broken_save_keeps_the_last_good_config(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry})
    before = process_of(bridge)["pid"]
    bridge.reconfigure('{\n"mcpServers": {')
    assert "toolbridge.json" in bridge.log.splitlines()[-1]
    bridge.reconfigure(bridge.config | {"policy": {"deny": ["rig__now"]}})
    assert ("rig__now" in bridge.tool_names(), process_of(bridge)["pid"]) == (False, before)


def test_a_server_is_shared_unless_it_asks_for_a_process_per_key(start, tmp_path):
    servers = {"shared": Rig(tmp_path, "shared").entry, "own": Rig(tmp_path, "own", per_key=True).entry}
    bridge = start(servers, keys={"a": {"key": "a"}, "b": {"key": "b"}})

    def processes(server):
        return {
            process_of(bridge, server, headers={"authorization": f"Bearer {key}"})["pid"] for key in "aba"
        }

    assert (len(processes("shared")), len(processes("own"))) == (1, 2)


def test_only_the_process_of_a_removed_key_is_stopped(start, tmp_path):
    def process(key):
        return psutil.Process(process_of(bridge, "own", headers={"authorization": f"Bearer {key}"})["pid"])

    bridge = start(
        {"own": Rig(tmp_path, "own", per_key=True).entry}, keys={"a": {"key": "a"}, "b": {"key": "b"}}
    )
    kept, removed = process("a"), process("b")
    bridge.reconfigure(bridge.config | {"keys": {"a": {"key": "a"}}})
    eventually(lambda: not removed.is_running())
    assert process("a") == kept
