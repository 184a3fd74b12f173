"""`toolbridge login`, against an authorisation server on loopback."""

import json

import pytest

from support.mcp_clients import HttpClient, StdioClient, text_of
from support.programs import free_port
from support.protected_server import BROWSER, ProtectedServer
from support.sidecar import eventually, toolbridge

ADVICE = "run `toolbridge login crm`"


@pytest.fixture
def crm():
    with ProtectedServer() as server:
        yield server


@pytest.fixture
def log_in(tmp_path, crm):
    def log_in(*arguments, **settings):
        config = tmp_path / "login.json"
        config.write_text(json.dumps({"mcpServers": {"crm": {"url": crm.url} | settings}}))
        return toolbridge("login", "crm", "--config", config, *arguments, folder=tmp_path, BROWSER=BROWSER)

    return log_in


@pytest.fixture
def call_after_restart(tmp_path, crm):
    def call(**settings):
        with StdioClient(tmp_path, {"mcpServers": {"crm": {"url": crm.url} | settings}}) as client:
            client.greet()
            answer = text_of(client.call("crm__get_secret"))
        assert "access-" not in client.log and "refresh-" not in client.log
        return answer

    return call


def test_a_login_is_private_and_is_refreshed_after_a_restart(crm, log_in, call_after_restart, tmp_path):
    assert ADVICE in call_after_restart()
    run = log_in()
    assert (run.returncode, run.stdout) == (0, "Logged in to crm, which has 1 tool.\n"), run.stderr
    [token] = crm.refresh_tokens
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert holders and all(path.stat().st_mode & 0o077 == 0 for path in holders)
    assert call_after_restart() == "swordfish"
    for _ in range(2):
        crm.access_tokens.clear()
        assert call_after_restart() == "swordfish"
    assert crm.grants == ["authorization_code", "refresh_token", "refresh_token"]


def test_a_running_bridge_takes_up_each_new_login(crm, log_in, start):
    bridge = start({"crm": {"url": crm.url}})
    client = HttpClient(bridge)
    assert ADVICE in bridge.log and ADVICE in client.greet()["instructions"]
    for _ in range(2):
        assert log_in().returncode == 0
        eventually(lambda: text_of(client.call("crm__get_secret")) == "swordfish", timeout=60)
        crm.access_tokens.clear()
        crm.refresh_tokens.clear()
        assert ADVICE in text_of(client.call("crm__get_secret"))


def test_logging_out_revokes_the_login(crm, log_in, call_after_restart):
    log_in()
    assert log_in("--logout").stdout == "Logged out of crm.\n"
    assert not crm.refresh_tokens and ADVICE in call_after_restart()


def test_a_client_that_was_registered_by_hand(crm, log_in, call_after_restart):
    crm.lets_clients_register = False
    refused = log_in()
    assert (refused.returncode, '"client_id"' in refused.stderr) == (1, True), refused.stderr
    oauth = {
        "client_id": "ours",
        "redirect_uri": f"http://127.0.0.1:{free_port()}/back",
        "scopes": ["crm.read"],
    }
    crm.clients["ours"] = [oauth["redirect_uri"]]
    assert log_in(oauth=oauth).returncode == 0
    crm.access_tokens.clear()
    assert (call_after_restart(oauth=oauth), crm.scopes_asked) == ("swordfish", ["crm.read"])


def test_a_published_entrys_callback_port_is_used(crm, log_in):
    port = free_port()
    crm.clients["theirs"] = [f"http://localhost:{port}/callback"]
    assert log_in(oauth={"clientId": "theirs", "callbackPort": port}).returncode == 0


def test_a_failed_login_says_why(crm, log_in):
    crm.user_agrees = False
    for settings, cause in [
        ({}, "access_denied"),
        ({"url": f"http://127.0.0.1:{free_port()}/mcp"}, "the login to crm failed"),
        ({"url": None, "command": "crm"}, "is a local command"),
        ({"headers": {"Authorization": "Bearer x"}}, "Authorization header"),
    ]:
        run = log_in(**settings)
        assert run.returncode and cause in run.stderr and "Traceback" not in run.stderr, run.stderr
