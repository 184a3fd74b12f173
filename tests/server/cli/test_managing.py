"""`toolbridge add`, `remove`, `servers` and `completion`, and the short forms of `tools` and `call`."""

import json
import shutil
import subprocess
import sys

import pexpect
import pytest

from support.desk import Desk
from support.protected_server import ProtectedServer
from support.rig import SCRIPT
from support.sidecar import COMMAND, isolated_environment

RIG = ("--", sys.executable, "-S", SCRIPT)
TOKEN = "ghp_4fJ9s8d7f6g5h4j3k2l1"


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "toolbridge.json",
            '{\n  // mine\n  "mcpServers": {\n    "old": {"command": "x", "disabled": true} // off\n  }\n}\n',
        ),
        ("toolbridge.toml", '# mine\n[mcpServers.old]\ncommand = "x" # off\ndisabled = true\n'),
    ],
)
def test_a_server_is_added_listed_and_removed_and_the_comments_stay(desk, name, text):
    desk.config.unlink()
    path = desk.write(f".config/toolbridge/{name}", text)
    added = desk.run(
        "add", "rig", "--env", "MODE=a=b", "--env", f"API_TOKEN={TOKEN}", *RIG, "--page-size", "5"
    )
    assert "rig__delete" in added and "12 tools" in added and "API_TOKEN stands there" in added
    assert "mine" in path.read_text() and "off" in path.read_text()
    assert json.loads(desk.run("call", "rig__process"))["env"]["MODE"] == "a=b"
    rig, old = json.loads(desk.run("servers", "--json"))["servers"]
    assert (rig["name"], rig["state"], rig["tools"], old["state"]) == ("rig", "ready", 12, "off")
    assert f"{rig['tokens']} tokens" in added
    assert "has rig already" in desk.run("add", "rig", *RIG, code=2)
    desk.run("remove", "rig")
    assert path.read_text().strip() == text.strip()
    assert "has no server rig; it has old" in desk.run("remove", "rig", code=2)
    desk.run("remove", "old")
    assert "0 servers" in desk.run("servers")


def test_a_server_that_does_not_start_is_added_only_by_force(desk):
    failing = (
        "--",
        sys.executable,
        "-c",
        "import sys; sys.exit('no licence for ' + sys.argv[2])",
        "--token",
        TOKEN,
    )
    before = desk.files()
    refused = desk.run("add", "bad", *failing, code=1)
    assert "no licence for ***" in refused and TOKEN not in refused and desk.files() == before
    desk.run("add", "bad", "--force", *failing)
    listed = desk.run("servers")
    assert "down" in listed and TOKEN not in listed


def test_a_config_that_others_may_read_stays_so_until_it_gets_a_token(desk):
    desk.config.chmod(0o644)
    desk.run("add", "rig", *RIG)
    desk.run("remove", "rig")
    assert desk.config.stat().st_mode & 0o777 == 0o644
    desk.run("add", "rig", "--env", f"API_TOKEN={TOKEN}", *RIG)
    assert desk.config.stat().st_mode & 0o777 == 0o600


def test_a_relative_path_holds_from_any_folder(desk):
    shutil.copy(SCRIPT, desk.project / "server.py")
    desk.run("add", "mine", "--", sys.executable, "server.py")
    assert desk.run("call", "mine__now", folder=desk.home) == "noon\n"


def test_a_folder_given_by_its_bare_name_holds_from_any_folder(desk):
    desk.write(desk.project / "docs/mine.txt", "")
    desk.write(desk.project / "calc/unrelated.txt", "")
    desk.run("add", "notes", "--", "toolbridge-tools", "files", "docs")
    assert "mine.txt" in desk.run("call", "notes__list_files", folder=desk.home)
    desk.run("add", "calc", "--", "toolbridge-tools", "calc")
    assert "cwd" not in desk.read(desk.config)["mcpServers"]["calc"]


@pytest.mark.parametrize("words", [("connect", "cursor"), ("call", "a__delete", "key=k"), ("run", "tidy.py")])
def test_ctrl_c_at_a_question_ends_the_command(desk, words):
    desk.write(desk.config, {"selection": {"model": False}, "mcpServers": {"a": desk.server("a")}})
    desk.write(desk.project / "tidy.py", "a__delete(key='k')")
    before = desk.install("cursor", {"git": desk.server()}).read_bytes()
    env = isolated_environment(desk.project, **desk.variables)
    with pexpect.spawn(COMMAND, list(words), cwd=desk.project, env=env, encoding="utf-8") as terminal:
        terminal.expect_exact("[y/N] ", timeout=180)
        terminal.sendintr()
        assert "Traceback" not in terminal.read()
        assert terminal.wait() == 130
    assert (desk.home / ".cursor/mcp.json").read_bytes() == before


@pytest.mark.parametrize("command", ["log", "usage"])
def test_an_empty_period_is_not_taken_for_one_without_calls(desk, command):
    assert "start of that day" in desk.run(command, "--since", "2026-12-29", "--until", "2026-12-29", code=2)


def test_a_url_gets_its_headers_or_is_added_for_a_login(desk):
    with ProtectedServer() as server:
        server.access_tokens.add(TOKEN)
        assert "crm__" in desk.run(
            "add", "crm", server.url, "--header", "Authorization: Bearer ${CRM}", CRM=TOKEN
        )
        assert "toolbridge login other" in desk.run("add", "other", server.url)
    servers = json.loads(desk.config.read_text())["mcpServers"]
    assert servers["crm"]["headers"] == {"Authorization": "Bearer ${CRM}"} and "other" in servers


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("https://crm.example/mcp",), "add NAME URL"),
        (("rig",), "its command"),
        (("rig", "--env", "MODE", *RIG), "NAME=value"),
        (("a__b", *RIG), "cannot name a server"),
        (("rig", "--", "toolbridge", "stdio"), "toolbridge itself"),
    ],
)
def test_a_wrong_add_says_what_to_write(desk, words, cause):
    assert cause in desk.run("add", *words, code=2)


def test_tools_takes_a_bare_request_and_call_takes_pairs(desk):
    desk.write(
        desk.config,
        {"selection": {"model": False}, "mcpServers": {"a": desk.server("a"), "b": desk.server("b")}},
    )
    ranked = json.loads(desk.run("tools", "tell", "the", "time", "--server", "b", "--json"))["tools"]
    assert ranked[0]["name"] == "b__now" and {tool["server"] for tool in ranked} == {"b"}
    assert "the config has a, b" in desk.run("tools", "--server", "c", code=2)
    echoed = desk.run("call", "a__echo", "n=-5", "ok=true", "ids=[1]", "zip=01234", "body=x = {1}")
    assert json.loads(echoed) == {"n": -5, "ok": True, "ids": [1], "zip": "01234", "body": "x = {1}"}
    assert json.loads(desk.run("call", "a__echo", '{"body": "a=b"}')) == {"body": "a=b"}
    assert json.loads(desk.run("call", "a__now", "--json"))["content"][0]["text"] == "noon"
    assert json.loads(desk.run("call", "a__add", "x=many", "--json", code=1))["isError"]
    assert "key=value" in desk.run("call", "a__echo", "body=two", "words", code=2)


def test_bash_completes_commands_and_options(desk):
    def completed(*words):
        line = f"COMP_WORDS=(toolbridge {' '.join(words)}); COMP_CWORD={len(words)}"
        line += "; _toolbridge; echo ${COMPREPLY[@]}"
        return subprocess.run(
            ["bash"], input=f"{script}\n{line}", capture_output=True, text=True
        ).stdout.split()

    script = desk.run("completion", "bash")
    assert completed("rem") == ["remove"] and completed("add", "--reg") == ["--registry"]


def test_an_api_is_listed_without_its_secrets_and_removed(desk):
    desk.write(desk.config.with_name("api.json"), {"openapi": "3.1.0", "paths": {"/p": {"get": {}}}})
    entry = {
        "openapi": "api.json",
        "base_url": f"https://api.example/{TOKEN}/v1",
        "headers": {"X-Key": TOKEN},
    }
    desk.write(desk.config, {"mcpServers": {"api": entry}})
    (row,) = json.loads(desk.run("servers", "--json"))["servers"]
    line = f"toolbridge-tools openapi {desk.config.with_name('api.json')} --base-url=api.example"
    assert (row["state"], row["tools"], row["target"]) == ("ready", 1, line)
    desk.run("remove", "api")
    assert desk.read(desk.config) == {"mcpServers": {}}
