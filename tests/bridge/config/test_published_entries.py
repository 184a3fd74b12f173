"""Files and entries as vendors publish them, and as people mistype them."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from toolbridge.config import ServerEntry
from toolbridge.core.errors import ConfigError

pytestmark = pytest.mark.pure


def test_a_plug_ins_flat_file_gives_its_servers(load, tmp_path):
    flat = {
        "$schema": "x",
        "db": {"command": "${CLAUDE_PLUGIN_ROOT}/run"},
        "http": {"type": "http", "url": "https://a.example/mcp"},
    }
    servers = load(flat, "plugin/.mcp.json").servers
    assert (list(servers), servers["db"].command) == (["db", "http"], f"{tmp_path}/plugin/run")


@pytest.mark.parametrize("name", [".cursor/mcp.json", ".vscode/mcp.json", "mcp_config.json", "other.json"])
def test_a_flat_file_that_its_client_would_not_read_is_reported(load, name):
    with pytest.raises(ConfigError, match="db: looks like a server"):
        load({"db": {"serverUrl": "https://a.example/mcp"}}, name)


@pytest.mark.parametrize(
    ("name", "section", "redirect"),
    [
        (".mcp.json", "mcpServers", "http://localhost:3118/callback"),
        ("toolbridge.json", "mcpServers", "http://localhost:3118/callback"),
        ("opencode.json", "mcp", "http://127.0.0.1:3118/mcp/oauth/callback"),
    ],
)
def test_a_callback_port_is_the_redirect_uri_that_its_client_would_use(entry, name, section, redirect):
    slack = {"url": "https://a.example/mcp", "oauth": {"clientId": "1.2", "callbackPort": 3118}}
    assert entry(slack, name, section).oauth.redirect_uri == redirect
    slack["oauth"]["callbackPort"] = "soon"
    assert "oauth.callbackPort: must be a port number" in entry(slack, name, section)


@pytest.mark.parametrize(
    "ignored",
    [
        {"tools": [{"name": "scan"}]},
        {"tools": ["scan"]},
        {"tools": []},
        {"includeTools": [{"name": "scan"}]},
        {"timeout": "30s"},
        {"prefix": "scan_"},
        {"revision": 3},
    ],
)
def test_a_key_that_the_client_ignores_costs_neither_the_server_nor_a_tool(entry, ignored):
    assert entry({"command": "x"} | ignored, ".cursor/mcp.json").model_dump(exclude={"cwd"}) == ServerEntry(
        command="x"
    ).model_dump(exclude={"cwd"})


def test_a_list_of_tools_narrows_where_the_client_reads_it(entry):
    assert entry({"command": "x", "tools": ["scan"]}, ".copilot/mcp-config.json").include_tools == ("scan",)
    assert "includeTools" in entry({"command": "x", "includeTools": [{}]}, ".gemini/settings.json")


def test_qwen_codes_file_keeps_its_rules(load):
    servers = {"a": {"command": "x", "timeout": 5000}, "b-old": {"command": "x"}}
    rules = {
        "mcp": {"excluded": ["*-old"]},
        "permissions": {"deny": ["mcp__a__drop"], "ask": ["mcp__a__put"]},
    }
    config = load({"mcpServers": servers} | rules, "home/.qwen/settings.json")
    assert config.servers == {"a": ServerEntry(command="x", exclude_tools=("drop",), call_timeout_s=5)}
    assert config.policy.ask == ("a__put",)


GOOD = {"x": "x", '"a b"': "a b", "'c'": "c", '"two\nlines"': "two\nlines", "é # note": "é"}


@settings(derandomize=True, max_examples=60, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.lists(st.sampled_from([*GOOD, '"open', "'open"]), max_size=6), st.sampled_from(["\n", "\r\n\r\n"]))
def test_an_unclosed_quote_in_an_env_file_costs_only_its_own_line(entry, save, values, gap):
    save(gap.join(f"V{number}={value}" for number, value in enumerate(values)), ".env")
    expected = {f"V{number}": GOOD[value] for number, value in enumerate(values) if value in GOOD}
    assert entry({"command": "x", "env_file": ".env"}).env == expected


def test_a_bad_line_of_an_env_file_is_named_and_not_quoted(entry, save, caplog):
    path = save('A=1\n\nB="s3cret\nC="3"\n', ".env")
    entry({"command": "x", "env_file": ".env"})
    assert f"{path}: line 3 is left out" in caplog.text
    assert "s3cret" not in caplog.text
