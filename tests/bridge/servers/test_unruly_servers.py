"""A stdio server that floods, hangs or bends the protocol costs the bridge and its other callers little."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.mcp_clients import HttpClient
from support.model import call
from support.sidecar import Sidecar, eventually
from support.unruly import stats, unruly

MODES = ("empty-cursor", "refuses-empty", "starts-again", "answers-notifications")


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    servers = {"wild": unruly()} | {mode: unruly(mode) for mode in MODES}
    with Sidecar(
        tmp_path_factory.mktemp("unruly"), {"mcpServers": servers, "selection": {"model": False}}
    ) as bridge:
        yield bridge
    assert "Traceback" not in bridge.log


def test_an_empty_cursor_ends_a_list_only_where_the_server_means_that(bridge):
    def tools_of(server):
        return {name.partition("__")[2] for name in bridge.tool_names() if name.startswith(f"{server}__")}

    assert tools_of("empty-cursor") == {"stats", "second", "third"}
    assert tools_of("refuses-empty") == tools_of("starts-again") == {"stats"}
    assert stats(bridge, "starts-again")["tools/list"] == 2


@pytest.mark.parametrize("no_id", [{"id": None}, {}])
def test_an_error_without_an_id_fails_the_only_call_with_its_reason(bridge, no_id):
    assert "could not be bound" in bridge.run(call("wild__orphan", no_id))[0]


def test_an_error_that_answers_a_notification_fails_no_request(bridge):
    assert stats(bridge, "answers-notifications")["initialize"] == 1
    assert "is down" not in bridge.log


def test_a_flood_waits_in_the_servers_pipe(bridge):
    process, flood = psutil.Process(bridge.process.pid), {"method": "notifications/message", "size": 2000}
    peak = before = process.memory_info().rss
    with ThreadPoolExecutor() as threads:
        flooding = threads.submit(bridge.run, call("wild__flood", flood | {"times": 40_000}))
        while not flooding.done():
            assert stats(bridge, "starts-again")
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    assert flooding.result() == ["flooded"]
    assert peak - before < 25 * 2**20


def test_a_burst_of_pings_is_answered(bridge):
    assert bridge.run(call("wild__pings", {"times": 3000})) == ["pinged"]
    assert stats(bridge)["answer"] == 3000


@pytest.mark.parametrize("id_last", [False, True])
def test_a_result_over_the_limit_fails_no_other_call(bridge, id_last):
    pid = stats(bridge)["pid"]
    with ThreadPoolExecutor() as threads:
        other = threads.submit(bridge.run, call("wild__hold", {"name": "other"}))
        eventually(lambda: stats(bridge).get("held"))
        assert "over 64 MB" in bridge.run(call("wild__huge", {"id_last": id_last}))[0]
        bridge.run(call("wild__finish", {"name": "other"}))
    assert (other.result(), stats(bridge)["pid"]) == (["finished"], pid)


def test_a_server_that_stops_reading_is_restarted_and_a_slow_one_is_not(start):
    bridge = start({name: unruly(call_timeout_s=1) for name in ("wild", "slow")})
    deaf, slow = (eventually(lambda name=name: stats(bridge, name))["pid"] for name in ("wild", "slow"))
    assert "timed out" in bridge.run(call("slow__hold", {"name": "long"}))[0]
    assert "timed out" in bridge.run(call("wild__hang"))[0]
    assert "timed out" in bridge.run(call("wild__stats", {"padding": "x" * 2**21}))[0]
    eventually(lambda: "server wild is down: it stopped reading its input" in bridge.log)
    assert eventually(lambda: stats(bridge))["pid"] != deaf
    assert eventually(lambda: stats(bridge, "slow"))["pid"] == slow


def test_a_list_that_is_always_said_to_have_changed_is_fetched_ever_more_slowly(start):
    bridge = start({"wild": unruly("restless")})
    began = time.monotonic()
    time.sleep(1)
    assert stats(bridge)["tools/list"] < 12 + (time.monotonic() - began)


def test_the_model_is_told_why_a_server_was_left_out(start):
    servers = {
        "wild": unruly(),
        "crm": unruly(env={"TOKEN": "${CRM_TOKEN_THAT_IS_UNSET}"}),
        "odd": unruly(env={"PASSWORD": "a${hunter 2}"}),
        "hidden": unruly(env={"TOKEN": "${HIDDEN_TOKEN_THAT_IS_UNSET}"}),
    }
    bridge = start(servers, policy={"deny": ["hidden__*"]})
    called, searched = bridge.run(call("crm__find"), call("search_tools", {"query": "find a customer"}))
    assert "its server is not up" in called
    for told in (called, searched, HttpClient(bridge).greet()["instructions"]):
        assert told.count("crm is unavailable: the variable CRM_TOKEN_THAT_IS_UNSET is not set") == 1
        assert ("odd is unavailable" in told, "hunter" in told, "hidden" in told) == (True, False, False)


def test_saved_lists_are_dropped_when_they_take_too_much_room(start, tmp_path):
    folder = tmp_path / "state" / "toolbridge" / "servers"
    folder.mkdir(parents=True)
    for number in range(40):
        with (folder / f"old-{number}.json").open("wb") as sparse:
            sparse.truncate(60 * 2**20)
    start({"wild": unruly()})
    assert (len([*folder.glob("old-*")]), len([*folder.iterdir()])) == (4, 5)
