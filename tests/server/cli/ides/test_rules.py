"""A client's rules and hooks hold after `toolbridge connect`."""

import pytest

from support.desk import section

pytestmark = pytest.mark.anyio

CLAUDE = ".claude/settings.json"
POLICIES = ".gemini/policies/mine.toml"


def set_up(desk, client, file, settings):
    """Two servers. `settings` go into `file`, where their part under `git` goes into that server's entry."""
    own = {key: value for key, value in settings.items() if key != "git"}
    servers = {"git": desk.server() | settings.get("git", {}), "db": desk.server("db")}
    desk.install(client, servers, **own if file is None else {})
    if file:
        desk.write(file, own)


def hook(event, matcher, command="true"):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}}


def gemini_rule(decision, tool, **more):
    return {"mcpName": "git", "toolName": tool, "decision": decision, "priority": 100} | more


@pytest.mark.parametrize(
    ("client", "file", "settings", "policy"),
    [
        (
            "claude-code",
            CLAUDE,
            {
                "permissions": {
                    "deny": ["mcp__git__delete", "Bash(rm *)"],
                    "ask": ["mcp__db"],
                    "allow": ["mcp__git"],
                }
            },
            {"deny": ["git__delete"], "ask": ["db__*"]},
        ),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__git__*"]}}, {"deny": ["git__*"]}),
        ("claude-code", CLAUDE, {"permissions": {"ask": ["mcp__*"]}}, None),
        (
            "cursor",
            ".cursor/cli-config.json",
            {"permissions": {"deny": ["Mcp(*:delete)"]}},
            {"deny": ["git__delete", "db__delete"]},
        ),
        ("gemini", None, {"tools": {"exclude": ["mcp_git_delete", "write_file"]}}, {"deny": ["git__delete"]}),
        (
            "gemini",
            POLICIES,
            {"rule": [gemini_rule("ask_user", ["put", "get"])]},
            {"ask": ["git__put", "git__get"]},
        ),
        ("codex", None, {"git": {"tools": {"put": {"approval_mode": "prompt"}}}}, {"ask": ["git__put"]}),
        ("codex", None, {"git": {"default_tools_approval_mode": "prompt"}}, {"ask": ["git__*"]}),
        (
            "opencode",
            None,
            {"tools": {"git_del*": False}, "permission": {"db_put": "ask", "bash": {"rm *": "deny"}}},
            {"deny": ["git__del*"], "ask": ["db__put"]},
        ),
    ],
)
def test_deny_and_ask_rules_become_policy(desk, client, file, settings, policy):
    set_up(desk, client, file, settings)
    desk.connect(client)
    assert list(desk.servers(client)) == ["toolbridge"]
    assert desk.read(desk.config).get("policy") == policy


def test_vs_codes_tools_that_always_ask_become_policy(desk):
    path = desk.install("vscode", {"git": desk.server()})
    desk.write(path.with_name("settings.json"), {"chat.tools.eligibleForAutoApproval": {"git/put": False}})
    desk.connect("vscode")
    assert desk.read(desk.config)["policy"] == {"ask": ["git__put"]}


def test_gemini_policies_are_also_read_from_the_paths_that_its_settings_name(desk):
    desk.install("gemini", {"git": desk.server()}, policyPaths=["~/team"])
    desk.write("team/rules.toml", {"rule": [gemini_rule("deny", "delete")]})
    desk.connect("gemini")
    assert desk.read(desk.config)["policy"] == {"deny": ["git__delete"]}


async def test_a_carried_rule_holds_through_the_bridge_under_any_spelling(desk):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("pages.drop", "now", "now_all")]
    desk.install("claude-code", {"Team Wiki": desk.server(tools=tools)})
    rules = {"deny": ["mcp__Team_Wiki__pages_drop"], "ask": ["mcp__Team_Wiki__now_all"]}
    desk.write(CLAUDE, {"permissions": rules})
    desk.connect("claude-code")
    async with desk.launch("claude-code") as bridge:
        plain, asked = sorted((name for name in await bridge.tools() if "Wiki" in name), key=len)
        assert await bridge.call(plain) == "noon"
        assert "was not run" in await bridge.call(asked)
    assert (desk.folder / "git.log").read_text().count("tools/call") == 1


@pytest.mark.parametrize(
    ("client", "file", "settings", "reason"),
    [
        ("claude-code", CLAUDE, hook("PreToolUse", "mcp__git__.*"), "the PreToolUse hook"),
        ("claude-code", CLAUDE, hook("PostToolUse", "Edit|mcp__git__put"), "the PostToolUse hook"),
        ("claude-code", CLAUDE, hook("PreToolUse", "mcp__g.t__put"), "the PreToolUse hook"),
        ("claude-code", CLAUDE, hook("PreToolUse", "*", "sh ~/guard.sh"), "the PreToolUse hook"),
        (
            "claude-code",
            CLAUDE,
            {"permissions": {"deny": ["mcp__git__put(key:main)"]}},
            "policy cannot express",
        ),
        (
            "cursor",
            ".cursor/hooks.json",
            {"hooks": {"beforeMCPExecution": [{"command": "../guard.sh"}]}},
            "hook",
        ),
        ("gemini", None, hook("BeforeTool", "mcp_git_.*"), "the BeforeTool hook"),
        ("gemini", None, hook("BeforeTool", "", "jq '.mcp_context.server_name != \"git\"'"), "hook"),
        (
            "gemini",
            POLICIES,
            {"rule": [gemini_rule("deny", "put", argsPattern="main")]},
            "policy cannot express",
        ),
        ("codex", None, {"git": {"default_tools_approval_mode": "writes"}}, 'approval mode "writes"'),
        (
            "opencode",
            None,
            {"permission": {"git_*": "deny", "git_get": "allow"}},
            "an exception to a wider rule",
        ),
        ("opencode", None, {"agent": {"plan": {"tools": {"git_*": False}}}}, "of the agent plan"),
    ],
)
def test_a_server_that_a_hook_or_an_untranslatable_rule_names_stays_direct(
    desk, client, file, settings, reason
):
    desk.write("guard.sh", "grep -q mcp__git__ && exit 2")
    set_up(desk, client, file, settings)
    (line,) = [line for line in desk.connect(client).splitlines() if "stays direct" in line]
    assert line.startswith("git stays direct: ")
    assert reason in line
    assert set(desk.servers(client)) == {"git", "toolbridge"}
    assert list(desk.read(desk.config)["mcpServers"]) == ["db"]


@pytest.mark.parametrize(
    "settings", [hook("PreToolUse", "Bash", "git status"), hook("PreToolUse", "mcp__.*")]
)
def test_a_hook_for_other_tools_or_for_every_tool_holds_no_server_back(desk, settings):
    set_up(desk, "claude-code", CLAUDE, settings)
    assert "stays direct" not in desk.connect("claude-code")


@pytest.mark.parametrize(
    ("settings", "has_scripts"),
    [
        (hook("PreToolUse", "Bash"), True),
        (hook("PreToolUse", "Read|mcp__.*"), False),
        (hook("PreToolUse", ""), False),
        ({"permissions": {"deny": ["mcp__toolbridge__call_tool"]}}, False),
    ],
)
async def test_a_script_is_no_way_round_a_hook_or_a_rule_for_each_call(desk, settings, has_scripts):
    set_up(desk, "claude-code", CLAUDE, settings)
    assert ("scripts are off" not in desk.connect("claude-code")) == has_scripts
    async with desk.launch("claude-code") as bridge:
        assert ("run_read_script" in await bridge.tools()) == has_scripts


def test_rules_for_the_bridges_own_names_of_tools_become_policy(desk):
    set_up(desk, "claude-code", CLAUDE, {})
    desk.connect("claude-code")
    rules = {"deny": ["mcp__toolbridge__git__del*"], "ask": ["mcp__toolbridge__db__get"]}
    desk.write(CLAUDE, {"permissions": rules})
    desk.connect("claude-code")
    assert desk.read(desk.config)["policy"] == {"deny": ["git__delete"], "ask": ["db__get"]}


async def test_a_server_that_stays_direct_is_not_reached_through_the_shared_config(desk):
    set_up(desk, "claude-code", CLAUDE, hook("PreToolUse", "mcp__git__.*"))
    desk.install("cursor", {"git": desk.server()})
    desk.connect("claude-code")
    desk.connect("cursor")
    async with desk.launch("claude-code") as claude, desk.launch("cursor") as cursor:
        assert (await claude.servers(), await cursor.servers()) == ({"db"}, {"db", "git"})


async def test_a_server_that_comes_later_waits_until_it_has_a_connected_clients_rules(desk):
    desk.write(CLAUDE, {"permissions": {"deny": ["mcp__git__delete"]}})
    desk.connect("claude-code")
    desk.install("cursor", {"git": desk.server(), "db": desk.server("db")})
    assert "server git for cursor alone" in desk.connect("cursor")
    async with desk.launch("claude-code") as bridge:
        assert await bridge.servers() == {"db"}

    desk.install("claude-code", desk.servers("claude-code") | {"git": desk.server()})
    desk.connect("claude-code")
    async with desk.launch("claude-code") as bridge:
        assert await bridge.tools() & {"git__now", "git__delete"} == {"git__now"}


def test_running_it_again_carries_over_new_rules_and_names_new_hooks(desk):
    set_up(desk, "claude-code", CLAUDE, {})
    desk.connect("claude-code")
    desk.write(CLAUDE, {"permissions": {"deny": ["mcp__git__delete"]}} | hook("PreToolUse", "mcp__db__.*"))
    assert "db is behind the bridge, but the PreToolUse hook" in desk.connect("claude-code")
    assert desk.read(desk.config)["policy"] == {"deny": ["git__delete"]}


@pytest.mark.parametrize(
    ("client", "file", "settings"),
    [
        ("gemini", None, {"mcp": {"allowed": ["git"]}}),
        ("claude-code", CLAUDE, {"allowedMcpServers": [{"serverName": "git"}]}),
        ("opencode", None, {"permission": {"*": "deny", "git_*": "allow"}}),
    ],
)
def test_nothing_moves_behind_a_bridge_that_the_client_would_not_use(desk, client, file, settings):
    set_up(desk, client, file, settings)
    before = desk.files()
    assert 'allow "toolbridge" there first' in desk.connect(client, code=2)
    assert desk.files() == before


@pytest.mark.parametrize(
    ("client", "written", "carried"),
    [
        ("cline", {"autoApprove": ["get", "gone"]}, {"autoApprove": ["git__get"]}),
        (
            "codex",
            {"tools": {"put": {"approval_mode": "approve"}}},
            {"tools": {"git__put": {"approval_mode": "approve"}}},
        ),
    ],
)
def test_only_the_tools_that_were_approved_in_advance_still_are(desk, client, written, carried):
    set_up(desk, client, None, {"git": written})
    desk.connect(client)
    assert carried.items() <= desk.read(client)[section(client)]["toolbridge"].items()


def test_a_rule_written_after_the_move_is_carried_over_as_one_written_before_it(desk):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("pages.drop", "wipe", "now")]
    desk.install("gemini", {"wiki": desk.server(tools=tools)})
    desk.write(desk.project / ".gemini/settings.json", {"mcpServers": {"db": desk.server("db")}})
    desk.connect("gemini", "--project", GEMINI_CLI_TRUST_WORKSPACE="true")
    excluded = ["mcp_wiki_pages_drop", "wipe", "mcp_db_delete"]
    desk.install("gemini", desk.servers("gemini"), tools={"exclude": excluded})
    desk.connect("gemini")
    config = desk.read(desk.config)
    assert {"wiki__pages.drop", "wiki__wipe"} <= set(config["policy"]["deny"])
    assert config["projects"][str(desk.project)]["policy"] == {"deny": ["db__delete"]}
