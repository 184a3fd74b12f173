"""A login that a release saved is still good."""

import json

import pytest

from support.mcp_clients import StdioClient, text_of
from support.programs import is_listening
from support.protected_server import ProtectedServer
from support.sidecar import eventually, toolbridge
from upgrades import stored


@pytest.fixture(params=stored.RELEASES)
def crm(request, tmp_path):
    """The server that was logged in to. It has forgotten the access token, which was good for an hour."""
    login = stored.load(request.param, "login")
    stored.restore_sqlite(login["database"], tmp_path / login["path"])
    # Another run of this file may have the port.
    eventually(lambda: not is_listening(login["port"]), timeout=120)
    with ProtectedServer(login["port"]) as server:
        server.clients, server.refresh_tokens = login["clients"], set(login["refresh_tokens"])
        yield server


def test_it_is_refreshed_without_the_user(crm, tmp_path):
    with StdioClient(tmp_path, {"mcpServers": {"crm": {"url": crm.url}}}) as client:
        client.greet()
        assert (text_of(client.call("crm__get_secret")), crm.grants) == ("swordfish", ["refresh_token"])


def test_logging_out_revokes_it(crm, tmp_path):
    (tmp_path / "toolbridge.json").write_text(json.dumps({"mcpServers": {"crm": {"url": crm.url}}}))
    run = toolbridge("login", "crm", "--logout", folder=tmp_path)
    assert (run.stdout, crm.refresh_tokens) == ("Logged out of crm.\n", set()), run.stderr
