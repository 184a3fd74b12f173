"""`connect` for a server that has been behind the bridge before."""

import pytest

from support.keyring_backend import keyring_at
from support.rig_server import TOOLS

pytestmark = pytest.mark.anyio

CLAUDE = ".claude/settings.json"


def add_again(desk, client, entry):
    desk.install(client, desk.servers(client) | {"git": entry})
    return desk.connect(client)


def deny(desk, *lines):
    desk.write(CLAUDE, {"permissions": {"deny": list(lines)}})


@pytest.mark.parametrize("is_undone", [False, True])
async def test_a_new_token_leaves_the_server_its_name_rules_and_settings(desk, editing, is_undone):
    desk.install("claude-code", {"git": desk.server(env={"TOKEN": "first"})})
    deny(desk, "mcp__git__delete")
    desk.connect("claude-code")
    with editing(desk.config) as config:
        config["policy"]["deny"].append("git__put")
        config["mcpServers"]["git"]["idle_timeout_s"] = 5
    if is_undone:
        desk.undo("claude-code")
    for token in ("s3cond", "th1rd"):
        said = add_again(desk, "claude-code", desk.server(env={"TOKEN": token}))
        assert "~ server git gets the client's env" in said and token not in said
    (entry,) = desk.read(desk.config)["mcpServers"].values()
    assert entry["idle_timeout_s"] == 5
    async with desk.launch("claude-code") as bridge:
        assert (await bridge.process("git"))["env"]["TOKEN"] == "th1rd"
        assert not await bridge.tools() & {"git__delete", "git__put"}
    desk.undo("claude-code")
    assert desk.servers("claude-code") == {"git": desk.server(env={"TOKEN": "th1rd"})}


def test_a_token_that_came_back_with_undo_can_be_changed_in_the_client(desk, editing):
    desk.install("cursor", {"git": desk.server(env={"TOKEN": "first"})})
    desk.connect("cursor")
    with editing(desk.config) as config:
        config["mcpServers"]["git"]["env"]["TOKEN"] = "second"
    desk.undo("cursor")
    add_again(desk, "cursor", desk.server(env={"TOKEN": "third"}))
    assert desk.read(desk.config)["mcpServers"] == {"git": desk.server(env={"TOKEN": "third"})}


@pytest.mark.parametrize("kept_for", ["another client", "the user's edit"])
async def test_a_second_version_of_a_server_has_the_rules_of_the_first(desk, editing, kept_for):
    for client in ("claude-code", "cursor") if kept_for == "another client" else ("claude-code",):
        desk.install(client, {"git": desk.server(env={"TOKEN": "first"})})
        desk.connect(client)
    with editing(desk.config) as config:
        config["policy"] = {"deny": ["git__del*", "g?t__get"], "ask_admin": ["git__process"]}
        config["projects"] = {str(desk.project): {"policy": {"deny": ["git__now"]}}}
        if kept_for == "the user's edit":
            config["mcpServers"]["git"]["env"]["TOKEN"] = "edited"
    deny(desk, "mcp__toolbridge__git__put")
    assert 'as "git-claude-code"' in add_again(desk, "claude-code", desk.server(env={"TOKEN": "new"}))
    after = desk.read(desk.config)
    assert after["mcpServers"]["git"] == config["mcpServers"]["git"]
    assert "git-claude-code__process" in after["policy"]["ask_admin"]
    async with desk.launch("claude-code") as bridge:
        offered = {name.partition("__")[2] for name in await bridge.tools()}
    assert {tool["name"] for tool in TOOLS} - offered == {"delete", "get", "now", "put"}


def test_a_rule_that_the_client_dropped_after_undo_goes_with_the_next_connect(desk):
    desk.write(desk.config, desk.read(desk.config) | {"policy": {"deny": ["git__get"]}})
    desk.install("claude-code", {"git": desk.server()})
    deny(desk, "mcp__git__delete", "mcp__git__get")
    desk.connect("claude-code")
    deny(desk, "mcp__git__put", "mcp__git__now")
    desk.connect("claude-code")
    desk.undo("claude-code")
    deny(desk, "mcp__git__now")
    said = desk.connect("claude-code")
    assert "- policy.deny git__delete" in said and "policy.deny git__get of your config also holds" in said
    assert desk.read(desk.config)["policy"] == {"deny": ["git__get", "git__now"]}
    deny(desk)
    assert "connected already" in desk.connect("claude-code")


def test_a_rule_that_another_client_may_need_stays_and_is_named(desk):
    deny(desk, "mcp__git__delete")
    desk.write(".cursor/cli-config.json", {"permissions": {"deny": ["Mcp(git:delete)"]}})
    for client in ("claude-code", "cursor"):
        desk.install(client, {"git": desk.server()})
        desk.connect(client)
    desk.undo("claude-code")
    deny(desk)
    assert "policy.deny git__delete of your config also holds" in desk.connect("claude-code")
    assert desk.read(desk.config)["policy"] == {"deny": ["git__delete"]}


def test_the_rule_of_a_project_is_dropped_only_where_it_can_be_seen_to_be_gone(desk):
    desk.install("cursor", {"git": desk.server()})
    rules = desk.write(desk.project / ".cursor/cli.json", {"permissions": {"deny": ["Mcp(git:delete)"]}})
    desk.connect("cursor")
    desk.undo("cursor")
    desk.connect("cursor", folder=desk.home)
    assert "git__delete" in desk.config.read_text()
    rules.unlink()
    desk.connect("cursor")
    assert "git__delete" not in desk.config.read_text()


def test_a_rule_for_the_bridges_name_of_a_tool_holds_from_the_first_run(desk):
    desk.install("claude-code", {"git": desk.server()})
    deny(desk, "mcp__toolbridge__git__delete")
    desk.connect("claude-code")
    assert desk.read(desk.config)["policy"] == {"deny": ["git__delete"]}


def test_a_client_that_is_undone_no_longer_counts_as_connected(desk):
    for client in ("cursor", "codex"):
        desk.install(client, {client: desk.server(client)})
        assert "also holds in" not in desk.connect(client)
        desk.undo(client)
    assert "Nothing to undo: Codex is not connected." in desk.undo("codex")


def test_undo_does_not_deny_a_connection_that_it_has_no_record_of(desk):
    desk.install("cursor", {"git": desk.server()})
    desk.connect("cursor")
    (desk.home / ".local/state/toolbridge/connections/cursor.json").unlink()
    assert "but there is no record" in desk.connect("cursor", "--undo", code=2)


def test_undo_names_a_rule_that_was_lifted_in_the_config_alone(desk, editing):
    desk.install("claude-code", {"git": desk.server()})
    deny(desk, "mcp__git__delete")
    desk.connect("claude-code")
    with editing(desk.config) as config:
        del config["policy"]
    assert "policy.deny git__delete was removed from" in desk.undo("claude-code")


def test_a_new_token_leaves_the_others_in_the_keyring(desk):
    desk.variables |= keyring_at(desk.folder / "keyring")
    env = {"API_TOKEN": "first-T0ken-4711", "DB_PASSWORD": "Unchanged-0815"}
    desk.install("cursor", {"git": desk.server(env=env)})
    desk.run("connect", "cursor", "--yes", "--keyring")
    desk.run("connect", "cursor", "--undo")
    desk.install("cursor", {"git": desk.server(env=env | {"API_TOKEN": "second-T0ken-4712"})})
    desk.run("connect", "cursor", "--yes")
    (entry,) = desk.read(desk.config)["mcpServers"].values()
    assert entry["env"]["API_TOKEN"] == "second-T0ken-4712"
    assert entry["env"]["DB_PASSWORD"].startswith("${keyring:")


def test_a_new_header_leaves_the_login_settings_of_the_config(desk, start, rig):
    url, oauth = f"{start({'rig': rig.entry}).url}/mcp", {"client_id": "mine"}
    entry = {"url": url, "headers": {"X-Key": "first"}}
    desk.write(desk.config, desk.read(desk.config) | {"mcpServers": {"git": entry | {"oauth": oauth}}})
    desk.install("cursor", {"git": entry})
    desk.connect("cursor")
    add_again(desk, "cursor", changed := entry | {"headers": {"X-Key": "second"}})
    assert desk.read(desk.config)["mcpServers"] == {"git": changed | {"oauth": oauth}}
