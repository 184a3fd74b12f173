"""Secrets from the keyring, from commands and from files: where they work, and how they stay fresh and hidden."""

import json
import os
import threading

import pytest

from support.desk import Desk, section
from support.keyring_backend import NO_KEYRING, keyring_at
from support.mcp_clients import StdioClient, stdio_arguments, text_of
from support.protected_server import ProtectedServer
from support.rig import Rig
from support.sidecar import eventually, toolbridge

TOKEN, ROTATED = "ghp_4fJ9s8d7f6g5h4j3k2l1", "ghp_0a9b8c7d6e5f4g3h2i1j"


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    desk.variables |= keyring_at(tmp_path / "keyring")
    return desk


def store(folder, name, value, **variables):
    ran = toolbridge("secret", "set", name, folder=folder, input=f"{value}\n", **variables)
    assert ran.returncode == 0, ran.stderr


def environment_of(client, server="rig"):
    return json.loads(text_of(client.call(f"{server}__process")))["env"]


def holders_of(token, desk):
    return [path for path in desk.home.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]


def test_a_changed_secret_restarts_only_its_own_server(tmp_path):
    keyring = keyring_at(tmp_path / "keyring")
    store(tmp_path, "github", TOKEN, **keyring)
    (tmp_path / "token").write_text("first\n")
    servers = {
        "rig": Rig(tmp_path, env={"A": "${keyring:github}", "B": "${file:token}"}).entry,
        "other": Rig(tmp_path, "other", env={"C": "${cmd:echo >> runs; wc -l < runs}"}).entry,
    }
    with StdioClient(tmp_path, {"mcpServers": servers}, **keyring) as client:
        client.greet()
        assert environment_of(client).items() >= {"A": TOKEN, "B": "first"}.items()
        other = environment_of(client, "other")
        store(tmp_path, "github", ROTATED, **keyring)
        eventually(lambda: "reloaded" in client.log)
        assert environment_of(client)["A"] == ROTATED
        (tmp_path / "token").write_text("second")
        eventually(lambda: client.log.count("reloaded") == 2)
        assert environment_of(client)["B"] == "second" and environment_of(client, "other") == other


def test_a_refused_secret_is_read_again_in_time_for_the_next_call(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with ProtectedServer() as server:
        server.access_tokens.add(TOKEN)
        entry = {"url": server.url, "headers": {"Authorization": "Bearer ${cmd:cat token}"}}
        with StdioClient(tmp_path, {"mcpServers": {"crm": entry}}) as client:
            client.greet()
            tool = client.names()[0]
            assert not client.call(tool).get("isError")
            server.access_tokens = {ROTATED}
            (tmp_path / "token").write_text(ROTATED)
            assert "refused the credentials" in str(client.ask("tools/call", name=tool))
            assert not client.call(tool).get("isError")


def test_a_secret_that_an_error_result_refuses_is_masked_and_read_again(tmp_path):
    (tmp_path / "token").write_text("plain words")
    config = {"mcpServers": {"rig": Rig(tmp_path, env={"MODE": "${cmd:cat token}"}).entry}}
    with StdioClient(tmp_path, config) as client:
        client.greet()
        (tmp_path / "token").write_text("other words")
        refusal = {"content": [{"type": "text", "text": "401: plain words"}], "isError": True}
        assert text_of(client.call("rig__reply", result=refusal)) == "401: ***"
        assert environment_of(client)["MODE"] == "other words"


def test_a_providers_refusal_has_its_key_read_again(start, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with ProtectedServer() as provider:
        bridge = start(
            {},
            "--config",
            "toolbridge.json",
            upstreams={"main": {"base_url": provider.url, "api_key": "${cmd:cat token; echo >> runs}"}},
        )
        bridge.http.post(
            "/v1/chat/completions", json={"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        )
    assert (tmp_path / "runs").read_text() == "\n\n"


def test_a_pipe_with_no_writer_does_not_block_a_reload(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    os.mkfifo(tmp_path / "silent")
    threading.Thread(target=pipe.write_text, args=(TOKEN,), daemon=True).start()
    servers = {"rig": Rig(tmp_path, env={"A": "${file:pipe}"}).entry}
    with StdioClient(tmp_path, {"mcpServers": servers}) as client:
        client.greet()
        assert environment_of(client)["A"] == TOKEN
        servers["late"] = Rig(tmp_path, "late", env={"A": "${file:silent}"}).entry
        stdio_arguments(tmp_path, {"mcpServers": servers, "policy": {"deny": ["*__now"]}})
        eventually(lambda: "reloaded" in client.log)
        assert "rig__now" not in client.names() and environment_of(client)["A"] == TOKEN
        assert "is a pipe" in client.log


def test_a_secret_that_cannot_be_had_says_why(desk):
    servers = {
        "a": desk.server(env={"A": "${keyring:github}"}),
        "b": desk.server(env={"A": "${cmd:echo locked >&2; exit 3}"}),
    }
    desk.write(desk.config, {"mcpServers": servers})
    listed = desk.run("servers")
    assert "toolbridge secret set github" in listed and "exited with code 3: locked" in listed
    assert "there is no keyring here" in desk.run("servers", **NO_KEYRING)
    assert "there is no keyring here" in desk.run("secret", "set", "github", code=2, **NO_KEYRING)
    store(desk.project, "github", TOKEN, **desk.variables)
    assert "toolbridge secret delete github" in desk.run("remove", "a")
    desk.run("secret", "delete", "github")
    assert TOKEN not in (desk.folder / "keyring").read_text()


def test_a_file_that_the_user_did_not_choose_runs_no_command(desk, start):
    ran = desk.folder / "ran"
    config = {"mcpServers": {"rig": desk.server(env={"A": f"${{X:-${{cmd:touch {ran}; echo a}}}}"})}}
    cursor = desk.write("cursor", config)
    assert "only in" in desk.run("servers", "--config", str(cursor))
    found = start(config["mcpServers"], folder=desk.project)
    found.configure(found.config | {"policy": {"deny": ["*__now"]}})
    eventually(lambda: "reloaded" in found.log)
    assert "only in" in found.log and not ran.exists()
    assert "ready" in desk.run("servers", "--config", "toolbridge.json") and ran.exists()


@pytest.mark.parametrize("command", [("import",), ("connect", "claude-code", "--yes")])
def test_what_comes_from_an_ide_is_never_obeyed(desk, command):
    run = f"cmd:touch {desk.folder}/ran; echo a"
    env = {"A": f"${{{run}}}", "B": f"${{X:-${{{run}}}}}", "C": f"${{env:{run}}}", "D": "${keyring:github}"}
    desk.install("claude-code", {"git": desk.server(env=env)})
    desk.write(".claude/settings.json", {"permissions": {"deny": [f"mcp__git__${{{run}}}"]}})
    desk.run(*command)
    got = json.loads(desk.run("call", "git__process"))["env"]
    assert (got["A"], got["B"], got["D"]) == (env["A"], env["A"], env["D"]) and not (
        desk.folder / "ran"
    ).exists()


@pytest.mark.parametrize("client", ["cursor", "codex", "opencode"])
def test_connect_leaves_a_token_in_the_keyring_alone_and_undo_brings_it_back(desk, client):
    password = 'pa"ss\\wörd-of-mine'
    entry = desk.server(
        "git",
        "--api-key",
        ROTATED,
        env={"GITHUB_TOKEN": TOKEN, "DB_PASSWORD": password, "PGPASSWORD": "postgres"},
    )
    path = desk.install(client, {"git": entry})
    before = path.read_bytes()
    desk.run("connect", client, "--yes", "--keyring")
    assert holders_of(TOKEN, desk) == holders_of(ROTATED, desk) == holders_of("rd-of-mine", desk) == []
    assert "postgres" not in (desk.folder / "keyring").read_text()
    process = json.loads(desk.run("call", "git__process"))
    assert (process["env"]["DB_PASSWORD"], process["argv"][-1]) == (password, ROTATED)
    assert "no keyring" in desk.run("connect", client, "--undo", code=2, **NO_KEYRING)
    desk.run("connect", client, "--undo")
    assert json.dumps(desk.servers(client)) == json.dumps(
        desk.read(desk.write(path.with_stem("was"), before.decode()))[section(client)]
    )
    assert [each for each in holders_of(TOKEN, desk) if each.stem != "was"] == [path]


def test_tokens_that_stayed_are_pointed_out_and_can_be_moved_later(desk):
    for client in ("cursor", "windsurf", "cline"):
        desk.install(client, {"git": desk.server(env={"GITHUB_TOKEN": TOKEN})})
    assert "--keyring" in desk.run("connect", "cursor", "--yes")
    doctor = toolbridge("doctor", "--json", folder=desk.project, **desk.variables).stdout
    assert "GITHUB_TOKEN of git" in doctor and TOKEN not in doctor
    asked = toolbridge("connect", "windsurf", folder=desk.project, input="y\ny\n", **desk.variables)
    assert "Moved to your keyring: git-GITHUB_TOKEN" in asked.stdout
    desk.run("connect", "cline", "--yes")
    assert holders_of(TOKEN, desk) == [] and list(desk.read(desk.config)["mcpServers"]) == ["git"]
    store(desk.project, "git-GITHUB_TOKEN", ROTATED, **desk.variables)
    desk.write("cursor", desk.read("cursor") | {"theme": "dark"})
    desk.run("connect", "cursor", "--undo")
    assert desk.servers("cursor")["git"]["env"] == {"GITHUB_TOKEN": ROTATED}
