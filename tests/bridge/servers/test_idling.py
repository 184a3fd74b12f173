import json

import psutil

from support.model import call
from support.rig import Rig
from support.sidecar import eventually


def test_an_idle_server_stops_keeps_its_tools_and_starts_for_the_next_call(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path, idle_timeout_s=0.3).entry})
    first = json.loads(bridge.run(call("rig__process"))[0])["pid"]
    eventually(lambda: not psutil.pid_exists(first))
    assert "rig__now" in bridge.tool_names()
    assert bridge.http.get("/readyz").status_code == 200
    assert json.loads(bridge.run(call("rig__process"))[0])["pid"] != first
    assert "is down" not in bridge.log


def test_a_call_that_outlasts_the_idle_time_is_not_cut_off(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path, idle_timeout_s=0.2).entry})
    assert not bridge.run(call("rig__sleep", {"seconds": 1}))[0].startswith("Error")
