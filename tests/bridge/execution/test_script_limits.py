"""A script that goes too far gets an error that names its writes, and holds up nobody else."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.model import call
from support.rig import Rig
from support.scripts import script
from support.sidecar import Sidecar, eventually

WRITE = "rig__put(key='k', value='v')\n"
LIMITS = {"script_cpu_s": 1, "script_max_calls": 50, "script_memory_mb": 96, "scripts_at_once": 1}


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    rig = Rig(folder)
    with Sidecar(folder, {"mcpServers": {"rig": rig.entry}, "loop": LIMITS}) as bridge:
        yield bridge, rig
    assert "Traceback" not in bridge.log


@pytest.mark.parametrize(
    ("code", "setting"),
    [
        ("while True: pass", "script_cpu_s"),
        ("'x' * 2**30", "script_memory_mb"),
        ("for n in range(10_000):\n    try: rig__now()\n    except BaseException: pass", "script_max_calls"),
        ("import asyncio\nawait asyncio.gather(*(rig__now() for n in range(1000)))", "script_max_calls"),
    ],
)
def test_a_limit_is_named_with_the_writes(limited, code, setting):
    (told,) = limited[0].run(script(WRITE + code))
    assert f"loop.{setting}" in told and 'rig__put {"key":"k","value":"v"}' in told


def test_the_time_limit_ends_a_script_that_waits(start, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, loop={"script_timeout_s": 3})
    (told,) = bridge.run(script("rig__put(key='k', value='v', seconds=60)"))
    assert "loop.script_timeout_s" in told and "may or may not have taken effect: rig__put" in told


def test_a_crashed_worker_costs_only_its_own_script(limited):
    bridge, rig = limited
    rig.forget()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(bridge.run, script(WRITE + "import time\ntime.sleep(50)"))
        eventually(rig.ran)
        assert bridge.run(call("rig__now")) == ["noon"]
        assert bridge.run(script("1"), headers={"X-Toolbridge-User": "other"}) == ["1"]
        for child in psutil.Process(bridge.process.pid).children():
            if "sandbox" in " ".join(child.cmdline()):
                child.kill()
        assert 'rig__put {"key":"k","value":"v"}' in waiting.result()[0]
    assert bridge.run(script("3")) == ["3"]


def test_a_callers_scripts_take_turns(limited):
    bridge, rig = limited
    rig.forget()
    with ThreadPoolExecutor() as threads:
        list(threads.map(bridge.run, [script("rig__sleep(seconds=0.3)\nrig__now()")] * 2))
    assert rig.ran() == ["sleep", "now"] * 2
