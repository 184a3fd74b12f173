"""The wheel and a git URL, each installed into an empty environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME
from packaging.requirements import Requirement

from support import sidecar
from support.chat import Chat
from support.model import call, calls
from support.programs import require

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
MOST_MB = 340


def uv(*arguments, **options):
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize(
    "platform",
    [
        "x86_64-manylinux_2_28",
        "aarch64-manylinux_2_28",
        "x86_64-apple-darwin",
        "aarch64-apple-darwin",
        "x86_64-pc-windows-msvc",
    ],
)
def test_every_dependency_has_a_wheel(platform, version):
    target = ["--python-platform", platform, "--python-version", version]
    macos_13 = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"}
    wanted = "\n".join(PROJECT["dependencies"])
    pins = uv("pip", "compile", "--only-binary", ":all:", *target, "-", input=wanted, env=macos_13)
    assert "wasmtime==" in pins
    assert ("onnxruntime==" in pins) == ("darwin" not in platform)


@pytest.mark.parametrize(
    ("machine", "darwin", "has_wheel"),
    [
        ("arm64", "22.6.0", False),
        ("arm64", "23.0.0", True),
        ("arm64", "25.1.0", True),
        ("x86_64", "24.6.0", False),
    ],
)
def test_a_mac_asks_for_onnxruntime_only_if_it_has_a_wheel(machine, darwin, has_wheel):
    """A resolver for another platform does not know its kernel, so the marker is put to the test by itself."""
    [marker] = [
        each.marker for each in map(Requirement, PROJECT["dependencies"]) if each.name == "onnxruntime"
    ]
    kernel = f"Darwin Kernel Version {darwin}: Wed Jul  5 22:22:05 PDT 2023; root:xnu-8796.141.3~6/RELEASE"
    mac = {"sys_platform": "darwin", "platform_machine": machine, "platform_version": kernel}
    assert marker.evaluate(mac) == has_wheel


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
    weight = sum(path.stat().st_size for path in environment.glob("lib/**/*") if path.is_file())
    # The limit is stated for one Python, since the same packages weigh a little more or less on another.
    assert version != OLDEST or weight <= MOST_MB << 20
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
    cache = tmp_path / "cache"
    variables = {"OPENAI_BASE_URL": model.url, "XDG_CACHE_HOME": str(cache), "HF_HOME": HF_HOME}
    with sidecar.Sidecar(examples, {"mcpServers": servers}, env=variables) as bridge:
        assert {name.partition("__")[0] for name in bridge.tool_names()} == set(bundled)
        assert Chat(bridge.client, stream=True).say("What is 6 times 7?").content == "42"
        assets = re.findall(r'(?:src|href)="([^"#:]+\.(?:js|css))"', bridge.http.get("/").text)
        assert {bridge.http.get(asset).status_code for asset in assets} == {200}
        # Before any script has asked for it.
        sidecar.eventually(lambda: list(cache.glob("toolbridge/sandbox/*.cwasm")), timeout=300)
        script = call("run_script", {"code": "print(calc__evaluate(expression='6*7'), 'by script')"})
        assert "42 by script" in bridge.run(script)[0]
    assert "Traceback" not in bridge.log
    assert len(list(environment.glob("lib/*/site-packages/toolbridge/sandbox/guest-*.wasm.zst"))) == 1
    assert not list(environment.glob("lib/*/site-packages/componentize_py"))
    assert len(list(environment.glob("lib/*/site-packages/toolbridge*/py.typed"))) == 3
