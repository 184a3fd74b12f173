"""Codex and opencode with the sidecar as their model provider."""

from contextlib import closing

import pytest

from support.agents import Codex, Opencode, after_the_title
from support.apis import Provider, Thinks
from support.model import call, calls

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]


@pytest.fixture
def provider():
    with closing(Provider()) as running:
        yield running


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_codex_finishes_a_turn_with_our_tool_and_its_own(npm_package, tmp_path, start, provider, rig, api):
    bridge = start({"rig": rig.entry}, upstreams={"main": {"base_url": provider.url, "api": api}})
    own = call("exec_command", {"cmd": "echo from-codex"})
    provider.script(
        Thinks("Adding.", [call("rig__add", {"x": 41})]), calls(own, call("rig__now")), "It is 42."
    )
    assert "It is 42." in Codex(npm_package, tmp_path, f"{bridge.url}/v1", {}).say("Add one to 41.")
    ours, theirs, later = provider.results()
    assert (ours, bool(theirs), later) == ("42", True, "noon")
    assert (rig.ran(), provider.refusals, len(provider.requests)) == (["add", "now"], [], 3)


def test_opencode_finishes_a_turn_and_its_title_gets_no_tools(npm_package, tmp_path, start, provider, rig):
    bridge = start({"rig": rig.entry}, upstreams={"main": {"base_url": provider.url, "api": "messages"}})
    own = call("glob", {"pattern": "*.none"})
    provider.script(
        then=after_the_title(Thinks(tool_calls=[call("rig__add", {"x": 41})]), calls(own), "It is 42.")
    )
    assert "It is 42." in Opencode(npm_package, tmp_path, f"{bridge.url}/v1", {}).say("Add one to 41.")
    assert sorted("tools" in request for request in provider.requests) == [False, True, True, True]
    assert (provider.results()[0], rig.ran(), provider.refusals) == ("42", ["add"], [])
