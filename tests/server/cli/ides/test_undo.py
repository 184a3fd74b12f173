"""`--undo` gives a client its servers as they now are behind the bridge."""

import pytest

from support.desk import spelled
from support.keyring_backend import keyring_at


@pytest.mark.parametrize(
    ("client", "placeholder"),
    [
        ("claude-code", "${KEY}"),
        ("cursor", "${env:KEY}"),
        ("qwen", "${KEY}"),
        ("opencode", "{env:KEY}"),
    ],
)
def test_changes_come_back_in_the_clients_spelling_and_the_next_connect_agrees(
    desk, editing, client, placeholder
):
    entry = desk.server(env={"TOKEN": "old", "GONE": "1"})
    desk.install(client, {"git": entry})
    desk.connect(client)
    changed = {"args": [*entry["args"], "--page-size", "5"], "env": {"TOKEN": "${KEY}", "NEW": "2"}}
    with editing(desk.config) as config:
        config["mcpServers"]["git"] |= changed

    assert "with your changes to args, env.TOKEN, env.GONE, env.NEW" in desk.undo(client)
    expected = entry | changed | {"env": {"TOKEN": placeholder, "NEW": "2"}}
    assert desk.servers(client) == {"git": spelled(client, expected)}
    desk.connect(client, KEY="k")
    assert list(desk.read(desk.config)["mcpServers"]) == ["git"]


def test_a_rotated_header_replaces_codexs_own_key_for_it(desk, editing, start, rig):
    url = f"{start({'rig': rig.entry}).url}/mcp"
    path = desk.write("codex", f'[mcp_servers.crm]\nurl = "{url}"  # Ours.\nbearer_token = "old"\n')
    desk.connect("codex")
    with editing(desk.config) as config:
        config["mcpServers"]["crm"]["headers"] = {"Authorization": "Bearer new"}
    desk.undo("codex")
    assert desk.servers("codex") == {"crm": {"url": url, "http_headers": {"Authorization": "Bearer new"}}}
    assert "# Ours." in path.read_text()


def test_what_cannot_go_back_is_named(desk, editing):
    desk.install("claude-desktop", {"git": desk.server(env={"TOKEN": "old"}), "db": desk.server("db")})
    desk.connect("claude-desktop")
    with editing(desk.config) as config:
        config["mcpServers"]["git"]["env"]["TOKEN"] = "${file:~/token}"
        config["mcpServers"]["wiki"] = config["mcpServers"].pop("db")
        config["policy"] = {"deny": ["git__delete"]}

    said = desk.undo("claude-desktop")
    assert "cannot take your changes to env.TOKEN" in said
    assert "db is not put back, since it was removed from" in said
    assert "server wiki was added" in said and "policy.deny git__delete was added" in said


def test_without_the_config_the_servers_go_back_as_they_were(desk):
    path = desk.install("cursor", {"git": desk.server()})
    before = path.read_bytes()
    desk.connect("cursor")
    desk.config.unlink()
    assert "go back as they were" in desk.undo("cursor")
    assert path.read_bytes() == before


def test_a_rule_that_was_written_for_the_bridges_name_of_a_tool_is_named(desk):
    desk.install("claude-code", {"git": desk.server()})
    desk.connect("claude-code")
    desk.write(".claude/settings.json", {"permissions": {"deny": ["mcp__toolbridge__git__delete"]}})
    assert 'Warning: the deny rule "mcp__toolbridge__git__delete" names' in desk.undo("claude-code")


def test_a_server_that_the_client_has_since_dropped_does_not_return_in_silence(desk):
    desk.install("cursor", {"git": desk.server(), "db": desk.server("db")})
    desk.connect("cursor")
    desk.undo("cursor")
    desk.install("cursor", {"git": desk.server()})
    assert "also gets these servers of your config: db." in desk.connect("cursor")


@pytest.mark.parametrize(
    ("client", "value", "is_carried"),
    [
        ("gemini", "pa$word", False),
        ("qwen", "pa$word", False),
        ("gemini", "5$ or $5", True),
        ("cursor", "pa$word", True),
        ("opencode", "{file:notes}", False),
        ("opencode", "$${env:HOME}", False),
        ("cursor", "$${HOME}", False),
        ("claude-code", "${pathSeparator}", False),
        ("cursor", "${CLAUDE_PROJECT_DIR}", False),
        ("cursor", "${workspaceFolderBasename}", True),
        ("cline", "${KEY}", False),
        ("qwen", "${KEY:-none}", False),
    ],
)
def test_a_value_comes_back_only_if_it_means_the_same_to_the_client(desk, editing, client, value, is_carried):
    desk.install(client, {"git": desk.server(env={"TOKEN": "old"})})
    desk.connect(client)
    with editing(desk.config) as config:
        config["mcpServers"]["git"]["env"]["TOKEN"] = value
    assert ("cannot take your changes to env.TOKEN" in desk.undo(client)) != is_carried
    expected = desk.server(env={"TOKEN": value if is_carried else "old"})
    assert desk.servers(client) == {"git": spelled(client, expected)}


@pytest.mark.parametrize(
    ("client", "key", "path", "expected"),
    [
        ("gemini", "cwd", "work", "{config}/work"),
        ("codex", "cwd", "~/work", "{home}/work"),
        ("gemini", "cwd", "${workspaceFolder}/work", "work"),
        ("vscode", "cwd", "${workspaceFolder}/work", "${{workspaceFolder}}/work"),
        ("vscode", "cwd", "work", "{config}/work"),
    ],
)
def test_a_path_comes_back_as_the_same_folder(desk, editing, client, key, path, expected):
    desk.install(client, {"git": desk.server()})
    desk.connect(client)
    with editing(desk.config) as config:
        config["mcpServers"]["git"][key] = path
    desk.undo(client)
    assert desk.servers(client)["git"][key] == expected.format(config=desk.config.parent, home=desk.home)


@pytest.mark.parametrize(
    ("client", "written", "change", "expected"),
    [
        ("gemini", {}, {"exclude_tools": ["del*", "gone"]}, {"excludeTools": ["delete", "gone"]}),
        ("codex", {}, {"include_tools": ["[gp]?t"]}, {"enabled_tools": ["get", "put"]}),
        ("gemini", {"excludeTools": ["delete"]}, {"exclude_tools": ["del*"]}, {"excludeTools": ["delete"]}),
        ("gemini", {"includeTools": ["now"]}, {"include_tools": ["*"]}, {}),
        # The tools that the first list left out are not known, so nothing could be said to stand for the pattern.
        (
            "gemini",
            {"includeTools": ["now"]},
            {"include_tools": ["*"], "exclude_tools": ["del*"]},
            {"includeTools": ["now"], "excludeTools": []},
        ),
    ],
)
def test_patterns_come_back_as_the_names_that_they_match(desk, editing, client, written, change, expected):
    desk.install(client, {"git": desk.server() | written})
    desk.connect(client)
    with editing(desk.config) as config:
        config["mcpServers"]["git"] |= change
    desk.undo(client)
    assert desk.servers(client)["git"] == desk.server() | expected


def test_a_token_from_the_keyring_that_the_client_would_misread_is_named(desk):
    desk.variables |= keyring_at(desk.folder / "keyring")
    desk.install("gemini", {"git": desk.server(env={"API_TOKEN": "first-T0ken-4711"})})
    name = desk.run("connect", "gemini", "--yes", "--keyring").split("Moved to your keyring: ")[1].split()[0]
    desk.run("secret", "set", name, input="second-pa$word-4711\n")
    assert f"takes a part of the token {name} for a variable" in desk.run("connect", "gemini", "--undo")
