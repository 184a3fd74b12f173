"""What a shared stdio server says without naming a call never reaches another caller."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.mcp_clients import HttpClient, request
from support.sidecar import eventually
from support.unruly import stats, unruly


class Client(HttpClient):
    def __init__(self, bridge, name):
        super().__init__(bridge, authorization=f"Bearer key-of-{name}")
        self.name = name
        self.greet(elicitation={})
        self.headers["accept"] = "application/json, text/event-stream"

    def hear(self, tool, **arguments):
        """All that is sent in the course of a call."""
        return self.send(request("tools/call", tool, name=f"wild__{tool}", arguments=arguments)).text

    def hold(self):
        return self.hear("hold", name=self.name)

    def cancel_hold(self):
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "hold"}})


@pytest.fixture
def shared(start):
    keys = {name: {"key": f"key-of-{name}"} for name in ("ann", "bob")}
    bridge = start({"wild": unruly(call_timeout_s=20)}, key="key-of-ann", keys=keys)
    with ThreadPoolExecutor() as threads:
        yield bridge, Client(bridge, "ann"), Client(bridge, "bob"), threads


@pytest.mark.parametrize("ending", ["cancelled first", "cancelled", "fails"])
def test_the_question_of_a_call_that_has_ended_is_not_put_to_another_key(shared, ending):
    bridge, ann, bob, threads = shared
    threads.submit(ann.hold)
    heard = threads.submit(bob.hold)
    eventually(lambda: stats(bridge).get("held") == 2)
    if ending == "cancelled first":
        ann.cancel_hold()
        eventually(lambda: stats(bridge).get("notifications/cancelled"))
    ann.hear("ask")
    stats(bridge)
    if ending == "cancelled":
        ann.cancel_hold()
    elif ending == "fails":
        ann.hear("finish", name="ann", fails=True)
    eventually(lambda: stats(bridge).get("refused"), timeout=15)
    ann.hear("finish", name="bob")
    assert json.loads(heard.result())["result"]["content"][0]["text"] == "finished"


def test_a_server_that_was_seen_to_ask_after_a_call_puts_no_question_to_another_key(shared):
    bridge, ann, bob, threads = shared
    ann.hear("ask")
    # No call may be running when it asks.
    time.sleep(2)
    eventually(lambda: stats(bridge).get("refused") == 1)
    heard = threads.submit(bob.hold)
    eventually(lambda: stats(bridge).get("held"))
    ann.hear("ask")
    time.sleep(1)
    eventually(lambda: stats(bridge).get("refused") == 2, timeout=15)
    ann.hear("finish", name="bob")
    assert "secret" not in heard.result()


def test_a_late_log_line_does_not_reach_another_key(shared):
    bridge, ann, bob, threads = shared
    assert "her own" in ann.hear("log", text="her own")
    heard = threads.submit(bob.hold)
    eventually(lambda: stats(bridge).get("held"))
    ann.hear("log", text="A secret", late=True)
    # No call of hers may be running when the line is written.
    time.sleep(1)
    ann.hear("finish", name="bob")
    assert "secret" not in heard.result()


def test_a_flood_of_questions_is_cut_short(shared):
    _, ann, _, _ = shared
    assert ann.hear("questions", times=2560).count("A secret question") == 256
