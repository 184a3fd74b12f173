"""Each IDE's own MCP file as a config."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support.rig import Rig
from support.sidecar import toolbridge
from toolbridge.config import ServerEntry

U = "http://127.0.0.1:1/mcp"
CLINE = "cline_mcp_settings.json"
GEMINI = "home/.gemini/settings.json"
OPENCODE = "home/.config/opencode/opencode.json"
CODEX = "home/.codex/config.toml"


@pytest.mark.pure
def test_a_vs_code_file_with_a_mark_comments_and_trailing_commas_loads(load):
    text = '{/* team */ "inputs":[],"servers":{"a":{"type":"http","url":"U","headers":{"X-Note":"a//b"}},},}'
    config = load("\ufeff" + text.replace('"U"', f'"{U}"'), "mcp.json")
    assert config.servers == {"a": ServerEntry(url=U, type="http", headers={"X-Note": "a//b"})}


@pytest.mark.pure
@pytest.mark.parametrize(
    ("written", "transport"),
    [
        ({"serverUrl": U}, None),
        ({"httpUrl": U}, "http"),
        ({"url": U}, None),
        ({"url": U, "type": "http"}, "http"),
        ({"url": U, "type": "streamableHttp"}, "http"),
        ({"url": U, "type": "streamable-http"}, "http"),
        ({"url": U, "type": "sse"}, "sse"),
        ({"url": U, "type": "remote"}, None),
        ({"url": U, "transportType": "sse"}, "sse"),
        ({"transport": {"type": "streamableHttp", "url": U}}, "http"),
    ],
)
def test_every_spelling_of_a_remote_server_loads_and_a_stated_transport_holds(entry, written, transport):
    assert entry(written) == ServerEntry(url=U, type=transport)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("name", "header", "sent"),
    [
        ("p/.mcp.json", "Bearer ${T}", "Bearer abc"),
        ("p/.mcp.json", "${UNSET:-x}", "x"),
        ("home/.cursor/mcp.json", "Bearer ${env:T}", "Bearer abc"),
        ("mcp_config.json", "Bearer ${env:T}", "Bearer abc"),
        (CLINE, "Bearer ${env:T}", "Bearer abc"),
        (GEMINI, "Bearer $T ${T}", "Bearer abc abc"),
        (OPENCODE, "Bearer {env:T} ${T}", "Bearer abc ${T}"),
        ("unknown.json", "${T} ${env:T} {env:T} $T", "abc abc abc $T"),
        ("claude_desktop_config.json", "pa${T}", "pa${T}"),
    ],
)
def test_each_clients_variables_are_filled_in(entry, name, header, sent):
    assert entry({"url": U, "headers": {"Authorization": header}}, name).headers == {"Authorization": sent}


@pytest.mark.pure
@pytest.mark.parametrize(("header", "named"), [("${UNSET}", "UNSET"), ("${input:key}", "${input:key}")])
def test_a_variable_with_no_value_fails_that_server_alone(load, header, named):
    config = load({"servers": {"a": {"url": U, "headers": {"K": header}}, "b": {"url": U}}}, "mcp.json")
    assert list(config.servers) == ["b"]
    assert named in config.broken_servers["a"]


@pytest.mark.pure
def test_gemini_leaves_a_shells_own_variables_in_arguments(entry):
    loaded = entry({"command": "sh", "args": ["-c", "x=1; echo $x $T $1"]}, GEMINI)
    assert loaded.args == ("-c", "x=1; echo $x abc $1")


@pytest.mark.pure
@pytest.mark.parametrize(
    ("name", "written", "seconds"),
    [
        (CLINE, {"timeout": 60}, 60),
        (CLINE, {"timeout": 1800}, 1800),
        (GEMINI, {"timeout": 60000}, 60),
        (OPENCODE, {"timeout": 5000}, 5),
        (OPENCODE, {"timeout": {"execution": 7000}}, 7),
        ("p/.mcp.json", {"timeout": 90000}, 90),
        ("p/.mcp.json", {"timeout": 30}, 60),
        ("copy.json", {"timeout": 1800, "autoApprove": []}, 1800),
        ("copy.json", {"tool_timeout_sec": 45}, 45),
    ],
)
def test_a_time_out_is_read_in_its_clients_unit(entry, name, written, seconds):
    assert entry({"command": "x"} | written, name).call_timeout_s == seconds


@pytest.mark.pure
@pytest.mark.parametrize(("name", "seconds"), [(GEMINI, 120), (OPENCODE, 120), ("p/.mcp.json", 30)])
def test_a_time_out_covers_the_start_where_it_does_in_its_client(entry, name, seconds):
    assert entry({"command": "x", "timeout": 120000}, name).start_timeout_s == seconds


@pytest.mark.pure
@pytest.mark.parametrize("timeout", [45, 45000])
def test_the_unit_chosen_for_an_unknown_clients_time_out_is_shown(entry, caplog, timeout):
    assert entry({"command": "x", "timeout": timeout}, "copy.json").call_timeout_s == 45
    assert f"mcpServers.a.timeout: {timeout} is taken as 45 s" in caplog.text


@pytest.mark.pure
def test_a_codex_file_loads_with_its_named_variables_and_approval_modes(load):
    text = """
        model = "gpt"
        [projects."/somewhere"]
        trust_level = "trusted"
        [mcp_servers.a]
        command = "x"
        env = { FIXED = "1" }
        env_vars = ["T", "UNSET"]
        startup_timeout_ms = 20000
        tool_timeout_sec = 90
        disabled_tools = ["drop"]
        tools.push.approval_mode = "prompt"
        [mcp_servers.b]
        url = "http://h"
        env_http_headers = { X-Key = "T", X-None = "UNSET" }
        [mcp_servers.off]
        command = "x"
        enabled = false
    """
    config = load(text, CODEX)
    assert config.servers == {
        "a": ServerEntry(
            command="x",
            env={"FIXED": "1", "T": "abc"},
            start_timeout_s=20,
            call_timeout_s=90,
            exclude_tools=("drop",),
        ),
        "b": ServerEntry(url="http://h", headers={"X-Key": "abc"}),
    }
    assert config.policy.ask == ("a__push",)


@pytest.mark.parametrize(
    "credentials",
    ['[mcp_servers.a.http_headers]\nAuthorization = "Bearer abc"', 'bearer_token_env_var = "T"'],
)
def test_a_codex_token_is_sent_with_one_bearer_prefix(tmp_path, save, credentials):
    received = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.headers.get_all("Authorization"))
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        path = save(f'[mcp_servers.a]\nurl = "http://127.0.0.1:{server.server_port}"\n{credentials}', CODEX)
        listed = toolbridge("tools", "--config", path, folder=tmp_path)
        server.shutdown()
    assert {tuple(values) for values in received} == {("Bearer abc",)}
    assert "abc" not in listed.stderr.replace(str(tmp_path), "")


def test_only_a_tool_on_codexs_allow_list_can_be_listed_or_called(tmp_path, save):
    rig = Rig(tmp_path)
    lines = [
        f"{key} = {json.dumps(value)}" for key, value in (rig.entry | {"enabled_tools": ["now"]}).items()
    ]
    path = save("\n".join(["[mcp_servers.a]", *lines]), CODEX)
    listed = toolbridge("tools", "--json", "--config", path, folder=tmp_path)
    assert [tool["name"] for tool in json.loads(listed.stdout)["tools"]] == ["a__now"]
    assert toolbridge("call", "a__echo", "--config", path, folder=tmp_path).returncode == 1
    assert rig.ran() == []


@pytest.mark.pure
def test_an_opencode_file_loads_with_its_tool_switches(load, save):
    save("s3cret\n", "home/.config/opencode/token")
    local = {"type": "local", "command": ["npx", "-y", "x"], "environment": {"K": "{file:token}"}}
    document = {
        "mcp": {"git": local, "db": local, "off": local | {"enabled": False}, "servers": {"new": local}},
        "tools": {"git_push": False, "db*": False, "db_read": True, "bash": False},
        "permission": {"git_commit": "ask", "edit": "deny"},
    }
    config = load(document, OPENCODE)
    plain = {"type": "stdio", "command": "npx", "args": ("-y", "x"), "env": {"K": "s3cret"}}
    assert {name: dict(entry) for name, entry in config.servers.items()} == {
        "git": dict(ServerEntry(**plain, exclude_tools=("push",))),
        "db": dict(ServerEntry(**plain, include_tools=("read",))),
        "new": dict(ServerEntry(**plain)),
    }
    assert config.policy.ask == ("git__commit",)


@pytest.mark.pure
def test_a_gemini_file_loads_with_its_server_and_tool_lists(load):
    written = {"command": "x", "includeTools": ["get", "put(key)"], "excludeTools": ["drop"], "trust": True}
    document = {
        "mcpServers": {"a": written, "excluded": written, "unlisted": written},
        "mcp": {"allowed": ["a", "excluded"], "excluded": ["excluded"]},
        "tools": {"exclude": ["mcp_a_wipe"]},
    }
    assert load(document, GEMINI).servers == {
        "a": ServerEntry(command="x", include_tools=("get", "put"), exclude_tools=("drop", "wipe"))
    }


@pytest.mark.pure
@pytest.mark.parametrize("name", [CLINE, "mcp_config.json", "copy.json"])
def test_disabled_servers_and_tools_stay_off(load, name):
    servers = {"off": {"command": "x", "disabled": True}, "a": {"command": "x", "disabledTools": ["drop"]}}
    assert load({"mcpServers": servers}, name).servers == {
        "a": ServerEntry(command="x", exclude_tools=("drop",))
    }


@pytest.mark.pure
def test_claude_codes_file_gives_the_servers_of_the_current_project(tmp_path, load):
    here = {"mcpServers": {"local": {"command": "x"}}, "disabledMcpServers": ["off"]}
    projects = {str(tmp_path / "work"): here, "/elsewhere": {"mcpServers": {"other": {"command": "x"}}}}
    servers = {"user": {"command": "x"}, "off": {"command": "x"}}
    assert list(load({"mcpServers": servers, "projects": projects}, "home/.claude.json").servers) == [
        "user",
        "local",
    ]


@pytest.mark.pure
def test_vs_codes_settings_file_loads(load):
    document = {"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {"a": {"command": "x"}}}}
    assert list(load(document, "Code/User/settings.json").servers) == ["a"]


@pytest.mark.pure
@pytest.mark.parametrize(
    ("name", "section"), [("p/.vscode/mcp.json", "servers"), ("p/.cursor/mcp.json", "mcpServers")]
)
def test_a_project_file_counts_from_its_project(tmp_path, entry, save, name, section):
    save("K=v", "p/.env")
    written = {
        "command": "x",
        "args": ["${workspaceFolder}${/}src", "${workspaceFolderBasename}"],
        "envFile": ".env",
    }
    project = tmp_path / "p"
    assert entry(written, name, section) == ServerEntry(
        command="x", args=(str(project / "src"), "p"), env={"K": "v"}, cwd=project
    )


@pytest.mark.pure
def test_a_user_wide_file_counts_from_the_working_folder(tmp_path, entry):
    loaded = entry({"command": "x", "args": ["${workspaceFolder}"], "cwd": "sub"}, "home/.cursor/mcp.json")
    assert (loaded.args, loaded.cwd) == ((str(tmp_path / "work"),), tmp_path / "work/sub")


@pytest.mark.pure
@pytest.mark.parametrize(
    "written",
    [
        {"command": "/opt/bin/toolbridge", "args": ["stdio", "--config", "/x.json"]},
        {"command": "C:\\Tools\\toolbridge.exe", "args": ["stdio"]},
        {"command": "uvx", "args": ["toolbridge@1.0", "stdio"]},
        {"command": sys.executable, "args": ["-m", "toolbridge_server", "stdio"]},
        {"command": "sh", "args": ["-c", "exec toolbridge stdio"]},
        {"type": "local", "command": ["toolbridge", "stdio"]},
    ],
)
def test_the_bridge_is_never_one_of_its_own_servers(load, written):
    tools = {"command": "toolbridge-tools", "args": ["calc"]}
    config = load(
        {"mcpServers": {"any": written, "toolbridge": {"url": "http://localhost:8765/mcp"}, "calc": tools}}
    )
    assert (list(config.servers), config.broken_servers) == (["calc"], {})


@pytest.mark.pure
def test_a_copy_under_another_name_keeps_its_clients_rules_units_and_variables(load):
    servers = {"a": {"command": "x", "env": {"K": "$T"}}, "b": {"command": "x"}}
    gemini = {"mcpServers": servers, "mcp": {"excluded": ["b"]}, "tools": {"exclude": ["mcp_a_drop"]}}
    assert load(gemini, "copy.json").servers == {
        "a": ServerEntry(command="x", env={"K": "abc"}, exclude_tools=("drop",))
    }
    projects = {str(Path.cwd()): {"disabledMcpServers": ["b"]}}
    claude = {"numStartups": 1, "mcpServers": servers, "projects": projects}
    assert list(load(claude, "copy.json").servers) == ["a"]
    cline = {"mcpServers": {"a": {"command": "x", "alwaysAllow": [], "timeout": 3600}}}
    assert load(cline, "copy.json").servers["a"].call_timeout_s == 3600
