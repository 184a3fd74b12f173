"""The wheel and a git URL, each installed into an empty environment outside the checkout."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support import sidecar
from support.chat import Chat
from support.model import call, calls
from support.programs import require

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
CLASSIFIERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", "\n".join(CLASSIFIERS))


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_an_installed_bridge_does_its_job(source, version, model, tmp_path, monkeypatch):
    environment = tmp_path / "environment"
    uv("venv", "--python", require(shutil.which(f"python{version}"), f"python{version}"), environment)
    uv("pip", "install", "--python", environment, source)
    monkeypatch.setattr(sidecar, "COMMAND", environment / "bin" / "toolbridge")
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (examples / "shop" / "shop.db").touch()
    bundled = {
        "calc": [],
        "clock": [],
        "fetch": [],
        "files": ["files/notes"],
        "host": ["weather/weather.py"],
        "sql": ["shop/shop.toml"],
    }
    servers = {
        name: {"command": str(environment / "bin" / "toolbridge-tools"), "args": [name, *arguments]}
        for name, arguments in bundled.items()
    }
    model.script(calls(call("calc__evaluate", {"expression": "6*7"})))
    with sidecar.Sidecar(examples, {"mcpServers": servers}, env={"OPENAI_BASE_URL": model.url}) as bridge:
        assert {name.partition("__")[0] for name in bridge.tool_names()} == set(bundled)
        assert Chat(bridge.client, stream=True).say("What is 6 times 7?").content == "42"
        assets = re.findall(r'(?:src|href)="([^"#:]+\.(?:js|css))"', bridge.http.get("/").text)
        assert {bridge.http.get(asset).status_code for asset in assets} == {200}
    assert "Traceback" not in bridge.log
    assert len(list(environment.glob("lib/*/site-packages/toolbridge/sandbox/guest-*.wasm"))) == 1
    assert not list(environment.glob("lib/*/site-packages/componentize_py"))
    assert len(list(environment.glob("lib/*/site-packages/toolbridge*/py.typed"))) == 3
