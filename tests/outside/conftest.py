"""Outside programs for the tests marked `outside`, installed once into the user's cache folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs
import pytest

CACHE = platformdirs.user_cache_path("toolbridge-tests", appauthor=False) / "npm"


def _need_node(major):
    found = shutil.which("node") and shutil.which("npm")
    version = subprocess.check_output(["node", "--version"], text=True) if found else "v0"
    if int(version[1:].split(".")[0]) < major:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"needs Node {major} or later on PATH"
        )


@pytest.fixture(scope="session")
def npm_package():
    """`npm_package("name@1.2.3")` is the `node_modules` folder that holds it. Its commands are in `.bin`."""

    def install(package, *beside, node=20):
        _need_node(node)
        home = CACHE / "_".join([package, *beside]).replace("/", "+")
        if not home.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            # Renamed when whole, so that neither an interrupted nor a parallel run sees half a package.
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                staged = Path(scratch) / "package"
                quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
                subprocess.run(["npm", "install", "--prefix", staged, *quiet, package, *beside], check=True)
                if not home.exists():
                    staged.rename(home)
        return home / "node_modules"

    return install


@pytest.fixture(scope="session")
def python_with():
    """`python_with("name==1.2.3")` is an interpreter that has that package, and not toolbridge."""

    def install(*packages):
        home = CACHE.with_name("python") / "_".join(packages)
        if not (installed := home / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin" / "pip", "install", "--quiet", *packages], check=True)
            installed.touch()
        return home / "bin" / "python"

    return install
