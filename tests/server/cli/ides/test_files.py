"""`connect` finds the file that a client really reads, and leaves alone what would not work behind the bridge."""

import json
import subprocess

import pytest

from support.desk import FILES
from support.rig_server import TOOLS
from support.sidecar import COMMAND, isolated_environment

SHARED = ".cline/data/settings/cline_mcp_settings.json"


@pytest.mark.parametrize(
    ("live", "variable", "value"),
    [
        (SHARED, "CLINE_DIR", ""),
        ("data/settings/cline_mcp_settings.json", "CLINE_DATA_DIR", "data"),
        ("own.json", "CLINE_MCP_SETTINGS_PATH", "own.json"),
    ],
)
def test_clines_old_file_is_ignored_beside_the_one_that_it_reads(desk, live, variable, value):
    old = desk.install("cline", {"git": desk.server(env={"T": "old"}), "removed": desk.server("removed")})
    before = old.read_bytes()
    desk.write(live, {"mcpServers": {"git": desk.server()}})
    desk.connect("cline", **{variable: value and str(desk.home / value)})
    assert list(desk.read(live)["mcpServers"]) == ["toolbridge"]
    assert list(desk.read(desk.config)["mcpServers"]) == ["git"]
    assert old.read_bytes() == before


def test_undo_follows_the_entry_to_the_file_that_cline_has_since_copied_it_to(desk):
    old = desk.install("cline", {"git": desk.server()})
    desk.connect("cline")
    desk.write(SHARED, json.dumps(desk.read(old)))
    desk.undo("cline")
    assert desk.read(SHARED) == desk.read(old) == {"mcpServers": {"git": desk.server()}}


@pytest.mark.parametrize("folder", [".copilot", "elsewhere"])
def test_vs_codes_portable_file_is_connected_and_put_back(desk, folder):
    git = desk.server(type="local", tools=None, env={"K": "${MY_KEY}"}) | {"tools": ["now"]}
    path = desk.write(f"{folder}/mcp-config.json", {"mcpServers": {"git": git}})
    before, home = path.read_bytes(), {"COPILOT_HOME": "" if folder == ".copilot" else str(path.parent)}
    assert "git moves behind the bridge (1 tool)" in desk.connect("vscode", MY_KEY="k", **home)
    ((name, entry),) = desk.read(path)["mcpServers"].items()
    assert (name, entry["tools"], entry["env"]["MY_KEY"]) == ("toolbridge", ["*"], "${MY_KEY}")
    assert not (desk.home / FILES["vscode"]).exists()
    desk.undo("vscode", **home)
    assert path.read_bytes() == before


def test_finding_no_servers_is_said(desk):
    assert f"found no servers in {desk.home / FILES['vscode']}" in desk.connect("vscode")


def test_import_takes_qwen_codes_servers_and_a_projects_flat_file(desk):
    desk.install("qwen", {"git": desk.server()}, permissions={"deny": ["mcp__git__delete"]})
    slack = {"url": "https://a.example/mcp", "oauth": {"clientId": "1.2", "callbackPort": 3118}}
    desk.write(desk.project / ".mcp.json", {"slack": slack})
    desk.run("import")
    config = desk.read(desk.config)
    assert (list(config["mcpServers"]), config["policy"]) == (["git"], {"deny": ["git__delete"]})
    oauth = config["projects"][str(desk.project)]["mcpServers"]["slack"]["oauth"]
    assert oauth == {"client_id": "1.2", "redirect_uri": "http://localhost:3118/callback"}


@pytest.mark.parametrize(
    "meta", [{"ui": {"resourceUri": "ui://a"}}, {"ui/resourceUri": "ui://a"}, {"ui": {"visibility": ["app"]}}]
)
def test_an_mcp_app_stays_direct(desk, meta):
    desk.install("vscode", {"map": desk.server("map", tools=[TOOLS[0], TOOLS[1] | {"_meta": meta}])})
    assert "map stays direct: it is an MCP App" in desk.connect("vscode")


def test_with_standard_input_closed_it_says_how_to_go_on(desk):
    desk.install("cursor", {"git": desk.server()})
    before, environment = desk.files(), isolated_environment(desk.project, **desk.variables)
    command = ["sh", "-c", 'exec "$0" connect cursor <&-', COMMAND]
    ran = subprocess.run(command, cwd=desk.project, env=environment, capture_output=True, text=True)
    assert (ran.returncode, desk.files()) == (1, before)
    assert "Add --yes" in ran.stderr


@pytest.mark.parametrize("path", [r"C:\Data\me", r"C:\Users\me", r"C:\temp\new"])
def test_a_path_with_single_backslashes_is_refused_and_not_mangled(desk, path):
    desk.write(
        "cursor", '{"mcpServers": {"files": {"command": "x", "args": ["PATH"]}}}'.replace("PATH", path)
    )
    before = desk.files()
    assert "write each backslash twice" in desk.run("import", code=1)
    assert "write each backslash twice" in desk.run("connect", "cursor", "--yes", code=2)
    assert desk.files() == before


def test_a_single_backslash_does_not_stand_in_the_way_of_undo(desk):
    path = desk.install("cursor", {"git": desk.server()})
    desk.connect("cursor")
    path.write_text(path.read_text().replace("{", r'{"folder": "C:\Data",', 1))
    desk.undo("cursor")
    assert r'"C:\Data"' in path.read_text() and list(desk.servers("cursor")) == ["git"]


def test_a_prompt_that_the_client_saved_is_kept_as_it_is(desk):
    history = [{"display": "cut in an emoji \ud83d", "\udc00": 1}, {"display": "Q:\nwhy"}]
    path = desk.install("claude-code", {"git": desk.server()}, history=history, **{"\ud83d": 1})
    before = path.read_bytes()
    assert "git moves" in desk.run("connect", "claude-code", "--yes")
    assert json.loads(path.read_text())["history"] == history
    desk.undo("claude-code")
    assert path.read_bytes() == before


@pytest.mark.parametrize("text", ["// None yet.", "/* None\n yet. */\r\n"])
def test_a_file_with_only_comments_is_an_empty_one(desk, text):
    path = desk.write("vscode", text)
    desk.run("connect", "vscode", "--yes")
    assert path.read_bytes().startswith(text.encode()) and list(desk.servers("vscode")) == ["toolbridge"]
    desk.undo("vscode")
    assert path.read_bytes() == text.encode()
