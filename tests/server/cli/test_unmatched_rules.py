"""`serve` says when a rule protects nothing."""

from support.sidecar import eventually


def test_a_rule_that_matches_nothing_is_logged_once_at_start_and_after_a_reload(start, shared_rig):
    bridge = start({"rig": shared_rig.entry}, policy={"deny": ["delete", "rig__put"]})
    eventually(lambda: '"delete" in policy.deny matches no tool. Did you mean "rig__delete"?' in bridge.log)
    bridge.reconfigure(bridge.config | {"policy": {"deny": ["delete"], "ask": ["*__drop_*"]}})
    eventually(lambda: '"*__drop_*" in policy.ask matches no tool' in bridge.log)
    assert bridge.log.count("matches no tool") == 2
