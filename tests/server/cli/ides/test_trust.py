"""After `connect` a client runs unasked exactly the tools that it did before, and `--undo` loses no later change."""

import asyncio
import json
import random
from fnmatch import fnmatchcase

import pytest

from support.desk import FILES, section
from support.rig_server import TOOLS
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS

OWN = [tool for tool in TOOLS if tool["name"] in ("now", "put", "delete", "process")]
NAMES = [tool["name"] for tool in OWN]
ARGUMENTS = {"put": {"key": "k", "value": "v"}, "delete": {"key": "k"}}
# Where a client lists approved tools: the file, the keys, and how it names one tool and a whole server.
LISTS = {
    "claude-code": (".claude/settings.json", "permissions", "allow", "mcp__{}__{}", "mcp__{}__*"),
    "cursor": (".cursor/cli-config.json", "permissions", "allow", "Mcp({}:{})", "Mcp({}:*)"),
    "gemini": ("gemini", "tools", "allowed", "mcp_{}_{}", "mcp_{}_*"),
    "qwen": ("qwen", "permissions", "allow", "mcp__{}__{}", "mcp__{}__*"),
}


def install(desk, client, approvals):
    """`approvals` has for each server some of its tools, "all" or "trust"."""
    servers, lines = {}, []
    for name, approved in approvals.items():
        entry = servers[name] = desk.server(name, tools=OWN, env={"TOKEN": f"old-{name}"})
        tools = NAMES if isinstance(approved, str) else approved
        if approved == "trust" and client in ("gemini", "qwen"):
            entry["trust"] = True
        elif client in LISTS:
            *_, one, whole = LISTS[client]
            lines += [whole.format(name)] if tools is NAMES else [one.format(name, tool) for tool in tools]
        elif client == "cline":
            entry["autoApprove"] = tools
        elif client == "codex":
            entry["tools"] = {tool: {"approval_mode": "approve"} for tool in tools}
        elif client == "opencode":
            lines += [f"{name}_{tool}" for tool in tools]
    settings = {"permission": {"*": "ask"} | dict.fromkeys(lines, "allow")} if client == "opencode" else {}
    if client in LISTS:
        file, outer, inner, *_ = LISTS[client]
        settings = {outer: {inner: lines}}
        if file != client:
            desk.write(file, settings)
            settings = {}
    return desk.install(client, servers, **settings)


def runs_unasked(desk, client, server, tool):
    """The client's own decision, from its files as they are now."""
    entry = desk.servers(client)[server]
    if client in LISTS:
        file, outer, inner, one, _ = LISTS[client]
        lines = desk.read(file).get(outer, {}).get(inner, ())
        return entry.get("trust") or any(fnmatchcase(one.format(server, tool), line) for line in lines)
    if client == "opencode":
        return f"{server}_{tool}" in desk.read(client)["permission"]
    mode = entry.get("tools", {}).get(tool, {}).get("approval_mode")
    return mode == "approve" or tool in entry.get("autoApprove", ())


async def unasked_tools(desk, client, names):
    """The tools that a model can run by any way at all, with nobody there to approve."""
    direct = desk.servers(client).keys() - {"toolbridge"}
    found = {(name, tool) for name in direct for tool in NAMES if runs_unasked(desk, client, name, tool)}
    if "toolbridge" not in desk.servers(client):
        return found
    async with desk.launch(client) as bridge:
        usable = {tool for tool in await bridge.tools() if runs_unasked(desk, client, "toolbridge", tool)}
        for name in names:
            log = desk.folder / f"{name}.log"
            log.write_text("")
            for tool in NAMES:
                public, arguments = f"{name}__{tool}", ARGUMENTS.get(tool, {})
                if public in usable:
                    await bridge.call(public, **arguments)
                for carrier in usable & {"call_tool", "call_read_tool"}:
                    await bridge.call_through(carrier, public, arguments)
            sent = map(json.loads, log.read_text().splitlines())
            found |= {(name, each["params"]["name"]) for each in sent if each.get("method") == "tools/call"}
    return found


def tokens(desk, client):
    entries = desk.servers(client).items()
    return {name: entry.get("env", entry.get("environment"))["TOKEN"] for name, entry in entries}


@pytest.mark.parametrize(
    ("client", "seed"),
    [(client, seed) for client in FILES for seed in range(3 if client in (*LISTS, "cline", "codex") else 1)],
)
def test_connect_keeps_every_tools_trust_and_undo_keeps_every_change(desk, client, seed):
    chance = random.Random(f"{client} {seed}")
    names = ["git", "db", "wiki"]
    kinds = [["trust"], ["all", "trust", [], ["now"]], [[], ["now", "delete"], "all", "trust"]][seed]
    path = install(desk, client, {name: chance.choice(kinds) for name in names})
    # Another client's server is in the shared config, and this client has never approved it.
    budget = {"model": False, "budget_tokens": chance.choice([50, 50, 4000])}
    desk.write(desk.config, {"selection": budget, "mcpServers": {"other": desk.server("other", tools=OWN)}})

    def unasked():
        return asyncio.run(unasked_tools(desk, client, [*names, "other"]))

    before, expected = unasked(), tokens(desk, client)
    said = desk.connect(client)
    assert unasked() == before
    direct = desk.servers(client).keys() - {"toolbridge"}
    assert all(f"{name} stays direct: " in said for name in direct)
    assert client == "opencode" or len(direct) < len(names)

    config = desk.read(desk.config)
    for name in sorted(set(names) - direct):
        change = chance.choice(["rotate", "rotate", "remove", "switch off", None])
        if change == "rotate":
            config["mcpServers"][name]["env"]["TOKEN"] = expected[name] = f"new-{name}"
        elif change == "remove":
            del config["mcpServers"][name], expected[name]
        elif change:
            config["mcpServers"][name]["disabled"] = True
            del expected[name]
    desk.write(desk.config, config)
    theme = chance.choice([None, "dark"])
    if theme:
        desk.write(path, {"theme": theme} | desk.read(path))

    desk.undo(client)
    assert (tokens(desk, client), desk.read(path).get("theme")) == (expected, theme)
    assert unasked() == {(name, tool) for name, tool in before if name in expected}
    assert client not in LISTS or "toolbridge" not in json.dumps(
        desk.read(LISTS[client][0]).get(LISTS[client][1])
    )


def test_a_bridge_for_wholly_approved_servers_has_every_built_in_tool_approved(desk):
    install(desk, "cline", {"git": "all"})
    desk.connect("cline")
    assert set(desk.servers("cline")["toolbridge"]["autoApprove"]) >= set(BUILTIN_TOOLS)


@pytest.mark.parametrize("client", ["gemini", "qwen"])
def test_a_later_server_joins_a_trusted_bridge_only_if_it_is_trusted_too(desk, client):
    install(desk, client, {"git": "trust"})
    desk.connect(client)
    later = {"db": desk.server("db"), "wiki": desk.server("wiki", trust=True)}
    desk.install(client, desk.servers(client) | later)
    assert "db stays direct: " in desk.connect(client)
    bridge = desk.servers(client)["toolbridge"]
    assert (bridge["trust"], bridge["env"]["TOOLBRIDGE_TRUSTED"]) == (True, "git,wiki")
    assert bridge.get("alwaysLoadTools", False) == (client == "qwen")


def test_where_only_scripts_are_approved_no_tool_gains_or_loses_trust(desk):
    desk.install("claude-code", {"git": desk.server(tools=OWN), "db": desk.server("db")})
    allowed = ["mcp__toolbridge__run_script", "mcp__git__*"]
    desk.write(".claude/settings.json", {"permissions": {"allow": allowed}})
    assert "db stays direct" in desk.connect("claude-code")
    pinned = desk.servers("claude-code")["toolbridge"]["env"]["TOOLBRIDGE_PINNED"]
    assert set(pinned.split(",")) == {f"git__{name}" for name in NAMES}


def test_an_approval_that_holds_in_one_project_is_carried_over_there_or_not_at_all(desk):
    desk.install("claude-code", {"git": desk.server(), "db": desk.server("db")})
    own, shared = (desk.project / ".claude" / name for name in ("settings.local.json", "settings.json"))
    desk.write(own, {"permissions": {"allow": ["mcp__git__put"]}})
    desk.write(shared, {"permissions": {"allow": ["mcp__db__put"]}})
    before = own.read_bytes(), shared.read_bytes()
    assert f"db stays direct: it runs unasked by permissions.allow in {shared}" in desk.connect("claude-code")
    assert desk.read(own)["permissions"]["allow"] == ["mcp__git__put", "mcp__toolbridge__git__put"]
    desk.undo("claude-code")
    assert (own.read_bytes(), shared.read_bytes()) == before
    assert not list(desk.project.rglob("*.bak"))


def test_a_server_that_a_gemini_policy_allows_stays_direct(desk):
    desk.install("gemini", {"git": desk.server()})
    rule = {"mcpName": "git", "toolName": "put", "decision": "allow", "priority": 950, "modes": ["default"]}
    desk.write(".gemini/policies/auto-saved.toml", {"rule": [rule]})
    assert "git stays direct: it runs unasked by a policy rule in" in desk.connect("gemini")


@pytest.mark.parametrize(
    ("client", "approved", "change", "restored"),
    [
        ("gemini", "trust", {"trust": False}, {"trust": False}),
        ("cline", ["now"], {"autoApprove": ["git__put"]}, {"autoApprove": ["put"]}),
    ],
)
def test_undo_keeps_approvals_that_were_given_or_withdrawn_since(desk, client, approved, change, restored):
    install(desk, client, {"git": approved})
    desk.connect(client)
    desk.write(client, {section(client): {"toolbridge": desk.servers(client)["toolbridge"] | change}})
    assert "You had changed the entry of toolbridge" in desk.undo(client)
    assert restored.items() <= desk.servers(client)["git"].items()


def test_a_server_gets_no_secret_that_gemini_kept_from_it(desk):
    desk.install("gemini", {"git": desk.server()})
    desk.connect("gemini", GIT_TOKEN="t", GIT_REMOTE="r")
    assert list(desk.read(desk.config)["mcpServers"]["git"]["env"]) == ["GIT_REMOTE"]


@pytest.mark.parametrize("client", LISTS)
@pytest.mark.parametrize("approved", [["now", "put"], "all"])
def test_undo_keeps_what_was_changed_in_an_allow_list_since(desk, editing, client, approved):
    install(desk, client, {"git": approved, "db": ["now"]})
    desk.connect(client)
    file, outer, inner, one, _ = LISTS[client]
    with editing(file) as settings:
        settings[outer][inner].remove(one.format("toolbridge", "git__put"))
        settings[outer][inner].append(one.format("toolbridge", "db__delete"))
    before = asyncio.run(unasked_tools(desk, client, ["git", "db"]))
    assert "git asks again before put" in desk.undo(client)
    assert asyncio.run(unasked_tools(desk, client, ["git", "db"])) == before
    assert "toolbridge" not in json.dumps(desk.read(file))


@pytest.mark.parametrize("file", [".claude/settings.json", "../project/.claude/settings.local.json"])
def test_undo_does_not_revive_the_approval_of_a_projects_server(desk, editing, file):
    desk.install("claude-code", {}, projects={str(desk.project): {"hasTrustDialogAccepted": True}})
    desk.write(desk.project / ".mcp.json", {"mcpServers": {"db": desk.server("db")}})
    desk.write(file, {"enabledMcpjsonServers": ["db"], "permissions": {"allow": ["mcp__db__put", "Read"]}})
    desk.connect("claude-code", "--project")
    with editing(file) as settings:
        settings["permissions"]["allow"].remove("mcp__toolbridge__db__put")
        settings["enabledMcpjsonServers"] = []
    desk.connect("claude-code", "--undo", folder=desk.home)
    assert desk.read(file) == {"enabledMcpjsonServers": [], "permissions": {"allow": ["Read"]}}


@pytest.mark.parametrize("by", ["trust", "TOOLBRIDGE_TRUSTED"])
def test_undo_does_not_revive_the_trust_of_a_projects_server(desk, editing, by):
    desk.install("gemini", {"git": desk.server(trust=True)}, security={"folderTrust": {"enabled": False}})
    own = desk.write(desk.project / ".gemini/settings.json", {"mcpServers": {"db": desk.server(trust=True)}})
    desk.connect("gemini", "--project")
    with editing("gemini") as settings:
        bridge = settings["mcpServers"]["toolbridge"]
        bridge |= {"trust": False} if by == "trust" else {"env": bridge["env"] | {by: "git"}}
    desk.undo("gemini")
    assert desk.read(own)["mcpServers"]["db"]["trust"] is False
    assert desk.servers("gemini")["git"]["trust"] == (by != "trust")


def test_an_approval_that_also_covers_other_servers_is_named_and_not_taken_back(desk, editing):
    desk.install("cursor", {"git": desk.server()})
    file = desk.write(".cursor/cli-config.json", {"permissions": {"allow": ["Mcp(*:put)"]}})
    desk.connect("cursor")
    with editing(file) as settings:
        settings["permissions"]["allow"].remove("Mcp(toolbridge:git__put)")
    assert f'Warning: "Mcp(*:put)" in {file} still approves put of git' in desk.undo("cursor")
    assert desk.read(file)["permissions"]["allow"] == ["Mcp(*:put)"]
