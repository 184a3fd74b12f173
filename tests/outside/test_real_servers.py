"""Five real servers in one config, with about twice the tools that the budget holds."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.chat import Chat
from support.model import call, calls

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]


def from_pypi(package):
    uvx = str(Path(sys.executable).with_name("uvx"))
    return {"command": uvx, "args": [package], "start_timeout_s": 160}


def test_a_task_across_three_servers_with_one_tool_found_by_search(
    start, model, npm_package, tmp_path, stream
):
    def from_npm(package, command, *arguments, **env):
        return {"command": str(npm_package(package) / ".bin" / command), "args": arguments, "env": env}

    project = tmp_path / "project"
    subprocess.run(["git", "init", "--quiet", project], check=True)
    graph = tmp_path / "graph.jsonl"
    servers = {
        "files": from_npm(
            "@modelcontextprotocol/server-filesystem@2026.8.31", "mcp-server-filesystem", str(project)
        ),
        "memory": from_npm(
            "@modelcontextprotocol/server-memory@2026.8.31", "mcp-server-memory", MEMORY_FILE_PATH=str(graph)
        ),
        "browser": from_npm("@playwright/mcp@0.0.88", "playwright-mcp", "--headless"),
        "git": from_pypi("mcp-server-git@2026.10.19"),
        "time": from_pypi("mcp-server-time@2026.10.19"),
    }
    bridge = start(servers, selection={})
    assert {name.partition("__")[0] for name in bridge.tool_names()} == set(servers)

    def through_call_tool(name, **arguments):
        return call("call_tool", {"name": name, "arguments": arguments})

    def uses_what_was_found(body):
        found = re.search(r"memory__create_entities", body["messages"][-1]["content"])[0]
        return calls(
            through_call_tool(found, entities=[{"name": "plan", "entityType": "file", "observations": []}])
        )

    model.script(
        calls(
            through_call_tool("files__write_file", path=str(project / "plan.txt"), content="Ship it."),
            through_call_tool("git__git_status", repo_path=str(project)),
        ),
        calls(call("search_tools", {"query": "create an entity in the knowledge graph"})),
        uses_what_was_found,
        "Done.",
    )
    chat = Chat(bridge.client, stream=stream)
    chat.say("Write plan.txt, then show me the git status.")
    assert chat.say(f"approve {chat.code}").content == "Done."
    first = str(model.requests[0])
    assert ("git__git_status(" in first, "memory__create_entities" in first) == (True, False)
    assert all(request["tools"] == model.requests[0]["tools"] for request in model.requests)
    assert (project / "plan.txt").read_text() == "Ship it."
    assert "plan.txt" in model.results()[1]
    assert '"plan"' in graph.read_text()
