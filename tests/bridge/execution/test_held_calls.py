"""A call from an MCP client that cannot ask its user is approved from outside, and then runs once."""

import time
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest
from mcp import types

from support.console import console_api
from support.mcp_clients import NEW, HttpClient, full_server, sdk_client, text_of
from support.rig import Rig
from support.sidecar import COMMAND, Sidecar, eventually, isolated_environment, toolbridge
from toolbridge.store import Entry
from toolbridge.store.sqlite import SqliteStore

ASK = {"ask": ["rig__put"]}


@pytest.fixture(scope="module")
def asking(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asking")
    with Sidecar(folder, {"mcpServers": {"rig": Rig(folder).entry}, "policy": ASK}) as bridge:
        yield bridge, folder


def put(bridge, key, value="v", **headers):
    return text_of(HttpClient(bridge, **headers).call("rig__put", key=key, value=value))


def cards(bridge, key):
    return [each for each in console_api(bridge, "held").json()["held"] if key in each["arguments"]]


def decide(bridge, key, decision):
    (card,) = cards(bridge, key)
    console_api(bridge, "held/decide", {"id": card["id"], "decision": decision}).raise_for_status()


@pytest.mark.parametrize(("answer", "result"), [("y", "stored typed"), ("n", "the user refused")])
def test_the_command_shows_the_call_and_its_answer_holds_once(start, tmp_path, answer, result):
    bridge = start({"rig": Rig(tmp_path).entry}, folder=tmp_path, policy=ASK)
    assert "toolbridge approve" in put(bridge, "typed", "\x1b[2K")
    terminal = pexpect.spawn(str(COMMAND), ["approve"], cwd=tmp_path, env=isolated_environment(tmp_path))
    terminal.expect_exact(r'rig__put {"key": "typed", "value": "\u001b[2K"}')
    terminal.expect_exact("Run once?")
    terminal.sendline(answer)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
    assert result in put(bridge, "typed", "\x1b[2K")
    assert "is held" in put(bridge, "typed", "\x1b[2K")


def test_the_command_takes_no_answer_from_a_pipe(asking):
    bridge, folder = asking
    put(bridge, "piped")
    assert toolbridge("approve", folder=folder, input="y\n").returncode == 2
    assert "is held" in put(bridge, "piped")


def test_an_approval_is_for_one_run_of_that_callers_same_call(asking):
    bridge, _ = asking
    put(bridge, "once")
    put(bridge, "once")
    decide(bridge, "once", "approved")
    assert "is held" in put(bridge, "once", "another value")
    assert "is held" in put(bridge, "once", **{"X-Toolbridge-User": "bob"})
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(lambda _: put(bridge, "once"), range(4))).count("stored once") == 1


def test_the_model_is_told_that_it_was_an_operator_who_denied(asking):
    bridge, _ = asking
    put(bridge, "denied")
    decide(bridge, "denied", "denied")
    assert "an operator" in put(bridge, "denied")


@pytest.mark.anyio
async def test_an_approval_lasts_through_the_servers_own_questions(start):
    async def sample(context, params):
        return types.CreateMessageResult(
            role="assistant", model="m", content={"type": "text", "text": "Oslo."}
        )

    bridge, name = start({"full": full_server(NEW)}, policy={"ask": ["full__*"]}), "full__test_sampling"
    async with sdk_client(f"{bridge.url}/mcp", NEW, sampling_callback=sample) as client:
        assert "is held" in text_of(await client.call_tool(name))
        decide(bridge, "{}", "approved")
        assert "Oslo." in text_of(await client.call_tool(name))


def test_an_approval_expires_with_its_hold(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, policy=ASK | {"approval_timeout_s": 3})
    put(bridge, "late")
    decide(bridge, "late", "approved")
    eventually(lambda: not cards(bridge, "late"))
    assert "is held" in put(bridge, "late")


@pytest.mark.anyio
async def test_past_the_cap_on_holds_a_call_is_refused_and_not_held_where_nobody_can_see_it(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, policy=ASK, store="store.db")
    hour = int(time.time() // 3600) + 1
    # As 5,000 holds leave it. The next hour is filled too, in case it begins meanwhile.
    lists = [f"holds:{hour}", f"holds:{hour + 1}"]
    store = SqliteStore(str(tmp_path / "store.db"), 600)
    await store.add([Entry(key, str(number), b"0") for key in lists for number in range(5000)])
    answers = [put(bridge, "crowded") for _ in range(2)]
    await store.delete(lists)
    await store.close()
    assert all("too many calls have been held" in answer for answer in answers)
    assert "is held" in put(bridge, "crowded")
    decide(bridge, "crowded", "approved")
    assert put(bridge, "crowded") == "stored crowded"
