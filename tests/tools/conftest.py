"""Real tool servers, a real PostgreSQL and real MCP clients, behind blocking calls."""

import subprocess

import pytest

from support.programs import postgres_server
from tools.processes import COMMAND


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
