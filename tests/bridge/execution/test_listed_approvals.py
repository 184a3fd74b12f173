"""An id in `approve` stands for the call that was shown under it."""

import pytest

from support.model import call
from support.rig import Rig


def delete(key, call_id):
    return call("rig__delete", {"key": key}, id=call_id)


def is_held(bridge, entry, **options):
    return "held for approval" in bridge.run(entry, **options)[0]


@pytest.mark.parametrize("change", ["arguments", "server"])
def test_a_call_that_has_changed_since_it_was_shown_is_held_again(start, tmp_path, change):
    live = Rig(tmp_path, "staging")
    bridge, entry = start({"rig": live.entry}), delete("7", "c")
    assert is_held(bridge, entry)
    if change == "arguments":
        entry = delete("8", "c")
    else:
        live = Rig(tmp_path, "production")
        bridge.reconfigure(bridge.config | {"mcpServers": {"rig": live.entry}})
    assert is_held(bridge, entry, approve=["c"])
    assert live.ran() == []
    assert not is_held(bridge, entry, approve=["c"])
    assert live.ran() == ["delete"]


def test_an_id_that_waits_for_nothing_is_approved_on_the_programs_word(sidecar, rig):
    assert is_held(sidecar, delete("theirs", "reused"), headers={"X-Toolbridge-User": "other"})
    assert not is_held(sidecar, delete("a", "reused"), approve=["reused"])
    assert is_held(sidecar, delete("b", "reused"))
    for key in "bc":
        assert not is_held(sidecar, delete(key, "reused"), approve=["reused"])
    assert [each["key"] for each in rig.ran("delete")] == [*"abc"]
