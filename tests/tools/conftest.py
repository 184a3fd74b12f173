"""Real tool servers, a real PostgreSQL and real MCP clients, behind blocking calls."""

import subprocess

import pytest

from support.programs import postgres_server
from tools.processes import COMMAND
from tools.rest_api import serving


@pytest.fixture
def refused_start():
    """Start a server that must not start, and give what it told the user."""

    def start(*arguments):
        ended = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert ended.returncode != 0
        assert ended.stdout == ""
        return ended.stderr

    return start


@pytest.fixture(scope="session")
def postgres_url():
    with postgres_server() as url:
        yield url


@pytest.fixture(scope="module")
def shared_api():
    with serving() as api:
        yield api


@pytest.fixture
def api(shared_api):
    shared_api.pages.clear()
    shared_api.requests.clear()
    return shared_api
