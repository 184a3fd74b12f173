"""`toolbridge import`."""

import json

import pytest

from support.desk import FILES


def test_the_servers_of_all_nine_clients_are_copied_once_and_work(desk):
    for client in FILES:
        desk.install(client, {f"of-{client}": desk.server(client), "git": desk.server()})
    before = desk.files()
    desk.run("import")
    after = desk.files()
    assert [path for path in after if after[path] != before.get(path)] == [desk.config]
    listed = json.loads(desk.run("tools", "--json"))["tools"]
    assert {tool["server"] for tool in listed} == {"git", *(f"of-{client}" for client in FILES)}

    assert "Nothing new" in desk.run("import")
    assert desk.config.read_bytes() == after[desk.config]


def test_entries_are_respelled_and_variables_stay_variables(desk):
    url = "http://127.0.0.1:1/mcp"
    desk.install(
        "gemini", {"a": {"httpUrl": url, "headers": {"K": "$T"}, "timeout": 9000, "excludeTools": ["x"]}}
    )
    desk.install("codex", {"b": {"url": url, "bearer_token_env_var": "T", "enabled_tools": ["read"]}})
    desk.install("opencode", {"c": {"command": "x", "args": ["y"], "env": {"K": "{file:key}"}}})
    desk.run("import", T="s3cret")
    assert desk.read(desk.config)["mcpServers"] == {
        "a": {
            "url": url,
            "type": "http",
            "headers": {"K": "${T}"},
            "exclude_tools": ["x"],
            "call_timeout_s": 9,
        },
        "b": {"url": url, "headers": {"Authorization": "Bearer ${T}"}, "include_tools": ["read"]},
        "c": {"command": "x", "args": ["y"], "env": {"K": f"${{file:{desk.home}/.config/opencode/key}}"}},
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "toolbridge.json",
            '// Mine.\n{"mcpServers": {"git": {"command": "mine"}}, "policy": {"deny": ["x"]}}',
        ),
        ("toolbridge.toml", '# Mine.\n[mcpServers.git]\ncommand = "mine"\n[policy]\ndeny = ["x"]\n'),
    ],
)
def test_what_the_config_has_is_kept(desk, name, text):
    desk.config.unlink()
    path = desk.write(desk.config.with_name(name), text)
    desk.install("opencode", {"git": {"command": "theirs"}}, tools={"git_push": False})
    assert 'git is copied as "git-opencode"' in desk.run("import")
    assert "Mine." in path.read_text()
    assert desk.read(path) == {
        "mcpServers": {
            "git": {"command": "mine"},
            "git-opencode": {"command": "theirs", "clients": ["opencode"]},
        },
        "policy": {"deny": ["x", "git-opencode__push"]},
    }


def test_an_unreadable_file_is_reported_with_its_line_and_the_others_are_copied(desk):
    broken = desk.write("cursor", '{\n  "mcpServers": {\n    "a" {}\n}}')
    desk.install("codex", {"git": {"command": "x"}})
    said = desk.run("import", code=1)
    assert f"{broken}: is not valid JSON" in said
    assert "line 3" in said
    assert list(desk.read(desk.config)["mcpServers"]) == ["git"]


def test_the_bridge_and_switched_off_servers_are_not_copied(desk):
    bridge = {"command": "/bin/toolbridge", "args": ["stdio"]}
    desk.install(
        "cline", {"tools": bridge, "off": {"command": "x", "disabled": True}, "on": {"command": "x"}}
    )
    assert "off is left out: it is switched off" in desk.run("import", "cline")
    assert list(desk.read(desk.config)["mcpServers"]) == ["on"]


def test_a_projects_servers_are_copied_for_that_project(desk):
    desk.write(desk.project / ".vscode/mcp.json", {"servers": {"db": {"command": "x"}}})
    desk.run("import")
    config = desk.read(desk.config)
    assert "mcpServers" not in config
    assert config["projects"] == {str(desk.project): {"mcpServers": {"db": {"command": "x", "clients": []}}}}


@pytest.mark.anyio
async def test_a_copy_gives_a_connected_client_no_way_round_its_hooks_or_its_trust(desk):
    desk.connect("claude-code")
    desk.install("claude-code", desk.servers("claude-code") | {"git": desk.server(), "db": desk.server("db")})
    desk.write(".claude/settings.json", {"hooks": {"PreToolUse": [{"matcher": "mcp__git__.*"}]}})
    desk.write(desk.project / ".mcp.json", {"mcpServers": {"cloned": desk.server("cloned")}})
    assert "Check its policy: the PreToolUse hook" in desk.run("import")
    async with desk.launch("claude-code") as bridge:
        assert await bridge.servers() == {"db"}

    settings = desk.read(".claude/settings.json")
    desk.write(".claude/settings.json", settings | {"enabledMcpjsonServers": ["cloned"]})
    desk.connect("claude-code", "--project")
    async with desk.launch("claude-code") as bridge:
        assert await bridge.servers() == {"db", "cloned"}


def test_a_dry_run_writes_nothing(desk):
    assert "No MCP servers found" in desk.run("import")
    desk.install("cursor", {"git": {"command": "x"}})
    before = desk.files()
    assert "+ server git" in desk.run("import", "--dry-run")
    assert desk.files() == before
