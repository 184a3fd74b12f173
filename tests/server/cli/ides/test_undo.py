"""`--undo` gives a client its servers as they now are behind the bridge."""

import pytest

from support.desk import spelled


def change_config(desk, change):
    config = desk.read(desk.config)
    change(config)
    desk.write(desk.config, config)


@pytest.mark.parametrize(
    ("client", "placeholder"),
    [
        ("claude-code", "${KEY}"),
        ("cursor", "${env:KEY}"),
        ("qwen", "${KEY}"),
        ("opencode", "{env:KEY}"),
    ],
)
def test_changes_come_back_in_the_clients_spelling_and_the_next_connect_agrees(desk, client, placeholder):
    entry = desk.server(env={"TOKEN": "old", "GONE": "1"})
    desk.install(client, {"git": entry})
    desk.connect(client)
    changed = {"args": [*entry["args"], "--page-size", "5"], "env": {"TOKEN": "${KEY}", "NEW": "2"}}
    change_config(desk, lambda config: config["mcpServers"]["git"].update(changed))

    assert "with your changes to args, env.TOKEN, env.GONE, env.NEW" in desk.undo(client)
    expected = entry | changed | {"env": {"TOKEN": placeholder, "NEW": "2"}}
    assert desk.servers(client) == {"git": spelled(client, expected)}
    desk.connect(client, KEY="k")
    assert list(desk.read(desk.config)["mcpServers"]) == ["git"]


def test_a_rotated_header_replaces_codexs_own_key_for_it(desk, start, rig):
    url = f"{start({'rig': rig.entry}).url}/mcp"
    path = desk.write("codex", f'[mcp_servers.crm]\nurl = "{url}"  # Ours.\nbearer_token = "old"\n')
    desk.connect("codex")
    change_config(
        desk, lambda config: config["mcpServers"]["crm"].update(headers={"Authorization": "Bearer new"})
    )
    desk.undo("codex")
    assert desk.servers("codex") == {"crm": {"url": url, "http_headers": {"Authorization": "Bearer new"}}}
    assert "# Ours." in path.read_text()


def test_what_cannot_go_back_is_named(desk):
    desk.install("claude-desktop", {"git": desk.server(env={"TOKEN": "old"}), "db": desk.server("db")})
    desk.connect("claude-desktop")

    def change(config):
        config["mcpServers"]["git"]["env"]["TOKEN"] = "${file:~/token}"
        config["mcpServers"]["wiki"] = config["mcpServers"].pop("db")
        config["policy"] = {"deny": ["git__delete"]}

    change_config(desk, change)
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
