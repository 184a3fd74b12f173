import os
from contextlib import contextmanager

import pytest

from support.desk import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch):
    # `connect` passes on the variables that are named after a server.
    for name in [name for name in os.environ if name.startswith(("GIT", "GH_", "SSH_", "DB_"))]:
        monkeypatch.delenv(name)
    return Desk(tmp_path)


@pytest.fixture
def editing(desk):
    """Gives a file's data, and saves it as it is left."""

    @contextmanager
    def editing(name):
        data = desk.read(name)
        yield data
        desk.write(name, data)

    return editing
