import json

import pytest

from toolbridge.config import load_config


@pytest.fixture(autouse=True)
def away_from_home(tmp_path, monkeypatch):
    for name in ("UNSET", "TOOLBRIDGE_KEY", "TOOLBRIDGE_SKIP", "TOOLBRIDGE_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("T", "abc")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home/.config"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def save(tmp_path):
    def save(content, name="toolbridge.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def load(save):
    return lambda content, name="toolbridge.json": load_config(save(content, name))


@pytest.fixture
def entry(load):
    """Loads a file with one server, and gives its entry or what is wrong with it."""

    def entry(written, name="toolbridge.json", section="mcpServers"):
        config = load({section: {"a": written}}, name)
        return config.servers.get("a") or config.broken_servers.get("a")

    return entry
