import socket
import subprocess
import sys

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

from tools.processes import connect, http_server

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture(scope="module")
def url():
    with http_server("calc") as url:
        yield url


def status(url, **headers):
    headers["Accept"] = "application/json, text/event-stream"
    return httpx2.post(url, json=LIST, headers=headers, trust_env=False).status_code


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_http_serves_old_and_new_clients_on_loopback(url, mode):
    assert url.startswith("http://127.0.0.1:")
    with connect(url, mode) as calc:
        assert calc.text("evaluate", expression="6 * 7") == "42"


def test_host_and_origin_are_checked(url):
    assert status(url, Host="localhost", Origin="http://localhost:6274") == 200
    assert status(url, Host="rebound.test") == 421
    assert status(url, Origin="http://page.test") == 403


def test_with_a_token_every_request_needs_it():
    with http_server("calc", env={"TOOLBRIDGE_TOOLS_TOKEN": "sesame"}) as url:
        assert status(url) == 401
        assert status(url, Authorization="Bearer barley") == 401
        assert status(url, Authorization="Bearer sesame", Host="calc:8000") == 200
        assert status(url, Authorization="Bearer sesame", Origin="http://page.test") == 403
        assert httpx2.get(url.replace("/mcp", "/healthz"), trust_env=False).text == "ok"
        authorised = httpx2.AsyncClient(headers={"Authorization": "Bearer sesame"}, trust_env=False)
        with connect(streamable_http_client(url, http_client=authorised)) as calc:
            assert calc.text("evaluate", expression="6 * 7") == "42"


def test_another_address_needs_a_token(refused_start, monkeypatch):
    monkeypatch.delenv("TOOLBRIDGE_TOOLS_TOKEN", raising=False)
    assert "Set TOOLBRIDGE_TOOLS_TOKEN" in refused_start("clock", "--http", 0, "--host", "0.0.0.0")


def test_a_port_in_use_is_explained(refused_start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refused_start("clock", "--http", taken.getsockname()[1])


def test_help_loads_no_server():
    command = [sys.executable, "-X", "importtime", "-m", "toolbridge_tools", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in shown.stdout for name in ("calc", "clock", "files", "sql", "fetch", "host"))
    assert "mcp" not in shown.stderr
