import os

import pytest

from support.desk import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch):
    # `connect` passes on the variables that are named after a server.
    for name in [name for name in os.environ if name.startswith(("GIT", "GH_", "SSH_", "DB_"))]:
        monkeypatch.delenv(name)
    return Desk(tmp_path)
