"""The Kubernetes example, against the schemas of Kubernetes itself."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.outside

MANIFEST = Path(__file__).parents[2] / "examples" / "kubernetes" / "sidecar.yaml"


def validate(path):
    command = [Path(sys.executable).with_name("uvx"), "kubernetes-validate==1.37.0", "--strict", path]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_manifest_passes_a_check_that_a_misspelt_one_fails(tmp_path):
    checked = validate(MANIFEST)
    assert (checked.returncode, checked.stdout.count("passed for resource")) == (0, 3), (
        checked.stdout + checked.stderr
    )
    misspelt = tmp_path / "sidecar.yaml"
    misspelt.write_text(MANIFEST.read_text().replace("startupProbe", "startProbe"))
    assert validate(misspelt).returncode != 0
