"""An IDE that a release connected still starts the bridge, and can still be disconnected."""

import sys
from pathlib import Path

import pytest

from support.desk import Desk
from support.rig import SCRIPT
from support.sidecar import COMMAND
from upgrades import stored

pytestmark = pytest.mark.parametrize("client", ["cursor", "codex"])


@pytest.fixture(params=stored.RELEASES)
def connection(request):
    return stored.load(request.param, "connect")


@pytest.fixture
def desk(connection, tmp_path):
    desk = Desk(tmp_path)
    places = {"<folder>": str(tmp_path), "<bin>": str(Path(COMMAND).parent)}
    stored.restore_files(connection["before"], tmp_path / "before", places)
    stored.restore_files(connection["after"], tmp_path, places)
    return desk


@pytest.mark.anyio
async def test_the_entry_still_serves_the_moved_server(desk, client):
    script = desk.folder / "git-server"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{SCRIPT}"\n')
    script.chmod(0o700)
    async with desk.launch(client) as bridge:
        assert await bridge.call("git__now") == "noon"


def test_undo_gives_the_file_back_byte_for_byte(desk, connection, client):
    name = connection["clients"][client]
    desk.run("connect", client, "--undo")
    assert (desk.folder / name).read_bytes() == (desk.folder / "before" / name).read_bytes()


def test_undo_keeps_what_the_user_has_changed_since(desk, connection, client):
    file = desk.folder / connection["clients"][client]
    comment = "# later\n" if file.suffix == ".toml" else "// later\n"
    file.write_bytes(comment.encode() + file.read_bytes())
    desk.run("connect", client, "--undo")
    servers = desk.servers(client)
    assert servers["git"] == {"command": str(desk.folder / "git-server"), "args": ["--quiet"]}
    assert "toolbridge" not in servers and file.read_text("utf-8").startswith(comment)


def test_undo_has_a_token_that_was_set_behind_the_bridge_since(desk, client):
    config = desk.read(desk.config)
    config["mcpServers"]["git"]["env"] = {"TOKEN": "new"}
    desk.write(desk.config, config)
    desk.run("connect", client, "--undo")
    assert desk.servers(client)["git"]["env"] == {"TOKEN": "new"}
