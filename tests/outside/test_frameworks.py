"""openai-agents and the Vercel AI SDK as clients of a sidecar that shows its work."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import studio_server
from support.agents import AI_SDK
from support.model import call, calls
from support.sidecar import Sidecar

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstreams, shared_rig):
    servers = {"rig": shared_rig.entry, "studio": studio_server.ENTRY}
    config = {"mcpServers": servers, "upstreams": upstreams, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("frameworks"), config) as running:
        yield running
    assert "Traceback" not in running.log


def reply(body):
    """Two reads at once and a call that is held, and then its result."""
    if results := [message["content"] for message in body["messages"] if message["role"] == "tool"]:
        return f"Result: {results[-1]}"
    reads = call("studio__render", {"steps": ["a", "b"]}), call("rig__add")
    return calls(*reads, call("rig__delete", {"key": "a"}), content="Working.")


def run(*command, home):
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    ran = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_openai_agents_decides_a_held_call_in_its_own_ways(python_with, bridge, model, rig, tmp_path):
    model.script(then=reply)
    ended = run(
        python_with("openai-agents==0.30.0"), PROGRAMS / "approving_agent.py", bridge.url, home=tmp_path
    )
    assert "the user refused this call" in ended.pop("rejected")
    assert ended == dict.fromkeys(["approved", "streamed", "chained", "callback"], "Result: deleted a")
    assert len(rig.ran("delete")) == 4
    assert "mcp" not in json.dumps(model.requests)


def test_the_ai_sdk_takes_every_stream_and_approves(npm_package, bridge, model, rig, tmp_path):
    model.script(then=reply)
    (tmp_path / "node_modules").symlink_to(npm_package(*AI_SDK))
    ended = run("node", shutil.copy(PROGRAMS / "ai_sdk.mjs", tmp_path), bridge.url, home=tmp_path)
    assert len(ended) == len(rig.ran("delete")) == 12
    for name, turn in ended.items():
        assert turn["answer"] == "Result: deleted a", name
        assert turn["approvals"] == (name == "responses native"), name
        if name in ("compatible reasoning", "messages reasoning", "responses reasoning"):
            assert "`studio__render` reports 100%: `b`" in turn["reasoning"], name
    assert not re.search("⚙|mcp|artifacts", json.dumps(model.requests, ensure_ascii=False))
