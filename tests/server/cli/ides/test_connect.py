"""`toolbridge connect` and its `--undo`."""

import json
import os
import re
import shlex
import stat
from pathlib import Path

import pytest

from support.desk import FILES, section
from support.protected_server import BROWSER, ProtectedServer

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("client", FILES)
async def test_a_client_is_connected_once_works_and_is_put_back(desk, client):
    servers = {"git": desk.server(env={"TOKEN": "s3cret"}), "заметки": desk.server("notes")}
    path = desk.install(client, servers, theme={"name": "тёмная"})
    original = path.read_bytes()

    said = desk.run("connect", client, "--yes")
    assert "git moves behind the bridge (12 tools)" in said
    assert "s3cret" not in said
    assert list(desk.servers(client)) == ["toolbridge"]
    assert desk.read(client)["theme"] == {"name": "тёмная"}
    (backup,) = path.parent.glob("*.bak")
    assert backup.read_bytes() == original
    assert {stat.S_IMODE(each.stat().st_mode) for each in (backup, desk.config)} == {0o600}

    before = desk.files()
    assert "connected already" in desk.connect(client)
    assert desk.files() == before

    async with desk.launch(client, cwd="/") as bridge:
        assert len([name for name in await bridge.tools() if "now" in name]) == 2
        assert (await bridge.process("git"))["env"]["TOKEN"] == "s3cret"

    desk.run("connect", client, "--undo")
    assert path.read_bytes() == original


@pytest.mark.parametrize(("answer", "code"), [("", 1), ("n\n", 1), ("y\n", 0)])
def test_the_change_is_shown_and_made_only_on_a_yes(desk, answer, code):
    desk.install("cursor", {"git": desk.server()})
    before = desk.files()
    said = desk.run("connect", "cursor", input=answer, code=code)
    assert said.index("- git moves") < said.index("+ toolbridge") < said.index("Make this change?")
    assert (desk.files() == before) == bool(code)


async def test_a_program_on_the_shells_path_is_found_from_a_desktop_app(desk):
    entry, launcher = desk.server(), desk.folder / "my bin/npx"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec "{entry["command"]}" "$@"\n')
    launcher.chmod(0o755)
    desk.install("claude-desktop", {"git": entry | {"command": "npx"}})
    desk.connect("claude-desktop", "--config", "own.json", PATH=f".:{launcher.parent}:/usr/bin")
    desk.connect("claude-desktop", PATH="/usr/bin")

    written = desk.servers("claude-desktop")["toolbridge"]
    assert Path(written["command"]).is_absolute()
    assert written["args"] == ["stdio", "--config", str(desk.project / "own.json")]
    assert written["env"]["PATH"] == f"{launcher.parent}:/usr/bin"
    async with desk.launch("claude-desktop", cwd="/") as bridge:
        assert await bridge.call("git__now") == "noon"


@pytest.mark.parametrize(
    ("client", "written"),
    [
        ("claude-code", {"env": {"KEY": "${MY_KEY}"}}),
        ("cursor", {"env": {"KEY": "${env:MY_KEY}"}}),
        ("gemini", {"env": {"KEY": "$MY_KEY"}}),
        ("opencode", {"env": {"KEY": "{env:MY_KEY}"}}),
        ("codex", {"env_vars": ["MY_KEY"]}),
    ],
)
async def test_a_variable_is_read_at_launch_and_its_value_is_written_nowhere(desk, client, written):
    desk.install(client, {"git": desk.server(**written)})
    desk.connect(client, MY_KEY="at-connect")
    assert not any(b"at-connect" in content for content in desk.files().values())
    async with desk.launch(client, MY_KEY="at-launch") as bridge:
        assert "at-launch" in (await bridge.process("git"))["env"].values()


async def test_a_server_keeps_the_variables_that_it_inherited_and_gets_no_others(desk):
    variables = dict.fromkeys(
        ["GITHUB_TOKEN", "FOR_DOCKER", "FOR_SHELL", "STRIPE_KEY", "OPENAI_API_KEY"], "v"
    )
    server = desk.server("github", "-e", "FOR_DOCKER", "echo $FOR_SHELL", "openai-mcp")
    desk.install("claude-code", {"github": server})
    desk.connect("claude-code", **variables)
    async with desk.launch("claude-code", **variables) as bridge:
        received = (await bridge.process("github"))["env"]
    assert received.keys() & variables == {"GITHUB_TOKEN", "FOR_DOCKER", "FOR_SHELL"}


@pytest.mark.parametrize(
    ("client", "told_by"), [("cursor", "workspace"), ("vscode", "roots"), ("vscode", "cwd")]
)
async def test_the_workspace_is_the_folder_that_is_open_at_launch(desk, client, told_by):
    desk.install(client, {"files": desk.server("files", "${workspaceFolder}/src")})
    desk.connect(client)
    other = desk.folder / "другой project"
    other.mkdir()
    launch = {"cwd": desk.home} | {told_by: [other] if told_by == "roots" else other}
    async with desk.launch(client, **launch) as bridge:
        assert (await bridge.process("files"))["argv"][-1] == f"{other}/src"


@pytest.mark.parametrize("is_in_home", [True, False], ids=["an empty window", "a desktop app"])
async def test_with_no_folder_open_only_the_servers_that_need_one_are_left_out(desk, is_in_home):
    path = desk.install("vscode", {"files": desk.server("files", "${workspaceFolder}"), "git": desk.server()})
    desk.connect("vscode")
    assert "workspaceFolder" not in path.read_text()
    async with desk.launch(
        "vscode", **{"cwd": desk.home, "roots": []} if is_in_home else {"cwd": "/"}
    ) as bridge:
        assert await bridge.servers() == {"git"}


def test_a_server_that_would_not_work_through_the_bridge_stays_with_the_reason(desk):
    staying = {
        "gone": ({"command": "no-such-program"}, "does not list its tools through the bridge"),
        "mute": (
            desk.server("mute", "--mute", start_timeout_s=1),
            "does not list its tools through the bridge",
        ),
        "empty": (desk.server("empty", tools=[]), "its list is empty"),
        "asks": (desk.server(env={"K": "${input:key}"}), "only VS Code can fill in ${input:key}"),
        "unset": (desk.server(env={"K": "${env:UNSET}"}), "the variable UNSET is not set"),
        "boxed": (desk.server(sandboxEnabled=True), "sandboxEnabled: is not supported"),
        "off": (desk.server(disabled=True), "it is switched off"),
        "odd": ("text", "must be an object"),
    }
    entries = {name: entry for name, (entry, _) in staying.items()}
    desk.install("vscode", entries | {"git": desk.server()}, inputs=[{"id": "key"}])
    lines = desk.connect("vscode").splitlines()
    for name, (_, reason) in staying.items():
        assert any(line.startswith(f"{name} stays direct: ") and reason in line for line in lines), name
    assert {name: entry for name, entry in desk.servers("vscode").items() if name != "toolbridge"} == entries
    assert list(desk.read(desk.config)["mcpServers"]) == ["git"]


async def test_a_server_that_needs_a_login_moves_after_the_command_that_is_named(desk):
    with ProtectedServer() as crm:
        desk.install("cursor", {"crm": {"url": crm.url}})
        advice = re.search("crm stays direct: .* `toolbridge (login .*)`", desk.connect("cursor"))
        desk.run(*shlex.split(advice[1]), BROWSER=BROWSER)
        assert "crm moves behind the bridge" in desk.connect("cursor")
        async with desk.launch("cursor") as bridge:
            assert await bridge.call("crm__get_secret") == "swordfish"


@pytest.mark.parametrize(
    ("client", "key", "value"),
    [("cline", "timeout", 300), ("codex", "tool_timeout_sec", 300), ("gemini", "timeout", 9e5)],
)
def test_the_client_waits_for_the_bridge_longer_than_it_did_for_its_slowest_server(desk, client, key, value):
    desk.install(client, {"git": desk.server(**{key: value})})
    desk.connect(client)
    assert value < desk.servers(client)["toolbridge"][key] < value * 1.1


async def test_two_clients_share_what_is_the_same_and_keep_what_differs(desk):
    desk.install("cursor", {"git": desk.server(), "db": desk.server("db", env={"DB": "live"})})
    desk.install("codex", {"git": desk.server(), "db": desk.server("db", env={"DB": "test"})})
    desk.connect("cursor")
    said = desk.connect("codex")
    assert 'db moves behind the bridge as "db-codex"' in said
    assert "also holds in Cursor" in said
    assert list(desk.read(desk.config)["mcpServers"]) == ["git", "db", "db-codex"]
    assert "connected already" in desk.connect("codex")
    async with desk.launch("codex") as codex, desk.launch("cursor") as cursor:
        assert (await codex.servers(), await cursor.servers()) == ({"git", "db-codex"}, {"git", "db"})
        assert (await codex.process("db-codex"))["env"]["DB"] == "test"


async def test_a_server_that_is_added_again_with_other_settings_replaces_the_one_before(desk):
    desk.install("cursor", {"db": desk.server("db", env={"MODE": "write"})})
    desk.connect("cursor")
    desk.install("cursor", desk.servers("cursor") | {"db": desk.server("db", env={"MODE": "read"})})
    desk.connect("cursor")
    async with desk.launch("cursor") as bridge:
        assert await bridge.servers() == {"db"}
        assert (await bridge.process("db"))["env"]["MODE"] == "read"


async def test_a_client_with_no_file_gets_one_and_undo_removes_it(desk):
    desk.config.unlink()
    desk.connect("opencode")
    async with desk.launch("opencode") as bridge:
        assert await bridge.servers() == {"calc", "clock"}
    desk.run("connect", "opencode", "--undo")
    assert not (desk.home / FILES["opencode"]).exists()


@pytest.mark.parametrize("client", ["cursor", "codex"])
def test_undo_restores_the_entries_and_keeps_later_changes(desk, client):
    original = {"git": desk.server(), "db": desk.server("db")}
    desk.install(client, original, theme="light")
    desk.connect(client)
    desk.install(client, desk.servers(client) | {"later": desk.server("later")}, theme="light")
    desk.connect(client)
    mine = {"db": {"command": "other"}, "new": {"command": "new"}}
    desk.install(client, desk.servers(client) | mine, theme="dark")

    assert "db is in" in desk.run("connect", client, "--undo")
    restored = original | mine | {"later": desk.server("later")}
    assert desk.read(client) == {"theme": "dark", section(client): restored}
    assert "Nothing to undo" in desk.run("connect", client, "--undo")


def test_comments_line_ends_a_mark_a_mode_and_a_link_all_survive(desk):
    lines = [
        "\ufeff// Mine.",
        "{",
        '\t"servers": {',
        f'\t\t"git": {json.dumps(desk.server())},',
        "\t}, // End.",
        "}",
    ]
    real = desk.write("dotfiles/mcp.json", "\r\n".join(lines))
    real.chmod(0o640)
    link = desk.write("vscode", "")
    link.unlink()
    link.symlink_to(real)
    desk.connect("vscode")
    text = real.read_bytes().decode()
    assert text.startswith("\r\n".join([*lines[:3], '\t\t"toolbridge": {', '\t\t\t"type"']))
    assert text.endswith("\r\n".join(lines[-2:]))
    assert (text.count("\n"), link.is_symlink()) == (text.count("\r\n"), True)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_what_a_running_client_saves_in_the_meantime_is_kept(desk):
    entry, path = desk.server(), desk.home / FILES["claude-code"]
    script = 'sed -i.old s/light/dark/ "$0"; exec "$@"'
    saving = {"command": "sh", "args": ["-c", script, str(path), entry["command"], *entry["args"]]}
    path.write_text(f'{{"theme": "light", "mcpServers": {json.dumps({"git": saving})}}}')
    desk.connect("claude-code")
    assert (desk.read(path)["theme"], list(desk.servers("claude-code"))) == ("dark", ["toolbridge"])


@pytest.mark.parametrize(
    ("client", "broken", "text", "said"),
    [
        ("cursor", "cursor", '{\n  "mcpServers": {\n    "a" {}\n}}', "line 3"),
        ("codex", "codex", 'model = "x"\n[mcp_servers.a\n', "line 2"),
        ("cursor", "cursor", '{"mcpServers": []}', "mcpServers: must be an object"),
        ("claude-code", ".claude/settings.json", '{\n"permissions": oops}', "line 2"),
        ("cursor", ".config/toolbridge/toolbridge.json", '{\n"loop": oops}', "line 2"),
        ("cursor", ".config/toolbridge/toolbridge.json", '{"loop": {"max_round": 1}}', "loop.max_round"),
        ("cursor", "cursor", '{"mcpServers": {"toolbridge": {"command": "x"}}}', "rename or remove it"),
        (
            "cline",
            "cline",
            '{"mcpServers": {"toolbridge": {"command": "toolbridge", "args": ["stdio"], "disabled": true}}}',
            "switch it on first",
        ),
    ],
)
def test_a_file_that_cannot_be_used_is_reported_and_nothing_is_touched(desk, client, broken, text, said):
    desk.install(client, {"git": desk.server()})
    path, before = desk.write(broken, text), desk.files()
    printed = desk.connect(client, code=2)
    assert f"{path}: " in printed
    assert said in printed
    assert desk.files() == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_refused_before_anything_is_written(desk):
    desk.install("cursor", {"git": desk.server()}).chmod(0o444)
    before = desk.files()
    assert "is read-only" in desk.connect("cursor", code=2)
    assert desk.files() == before


def test_an_unknown_client_gets_the_list_of_names(desk):
    assert "use one of claude-desktop, claude-code" in desk.connect("emacs", code=2)


def test_a_servers_name_can_neither_drive_nor_break_the_terminal(desk):
    desk.install("cursor", {"я\x1b[2J\nDone.": {}})
    said = desk.run("connect", "cursor", "--yes", PYTHONIOENCODING="ascii")
    assert "\\u044f\\u001b[2J\\nDone. stays direct" in said
