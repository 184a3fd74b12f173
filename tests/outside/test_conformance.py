"""The official conformance suite, through the bridge, with the server behind it on either revision."""

import json
import subprocess

import pytest
import yaml

from support.mcp_clients import NEW, OLD, full_server

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]

PACKAGE = "@modelcontextprotocol/conformance"


@pytest.mark.parametrize(("revision", "count", "behind"), [(NEW, 37, NEW), (OLD, 30, NEW), (OLD, 30, OLD)])
def test_every_required_scenario_passes(start, npm_package, tmp_path, revision, count, behind):
    modules = npm_package(f"{PACKAGE}@0.2.0-alpha.12", node=22)
    required = yaml.safe_load((modules / PACKAGE / "requirements" / f"{revision}.yaml").read_text())["server"]
    bridge = start({"full": full_server(behind, prefix=False)})
    arguments = [
        "server",
        "--url",
        f"{bridge.url}/mcp",
        "--requirements",
        revision,
        "--output-dir",
        "results",
    ]
    run = subprocess.run(
        [modules / ".bin/conformance", *arguments], cwd=tmp_path, capture_output=True, text=True
    )

    def faults(scenario):
        [report] = tmp_path.glob(f"results/server-{scenario}-20*/checks.json")
        checks = json.loads(report.read_text())
        assert any(check["status"] == "SUCCESS" for check in checks), checks
        return [check for check in checks if check["status"] in ("FAILURE", "WARNING")]

    assert len(required) == count
    assert {scenario: found for scenario in required if (found := faults(scenario))} == {}
    assert run.returncode == 0, run.stdout
