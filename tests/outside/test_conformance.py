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

    def faults(folder):
        """What each scenario that does not pass cleanly has to say."""
        options = ["--url", f"{bridge.url}/mcp", "--requirements", revision, "--output-dir", folder]
        subprocess.run([modules / ".bin/conformance", "server", *options], check=False)
        found = {}
        for scenario in required:
            [report] = folder.glob(f"server-{scenario}-20*/checks.json")
            checks = json.loads(report.read_text())
            statuses = {check["status"] for check in checks}
            if "SUCCESS" not in statuses or statuses & {"FAILURE", "WARNING"}:
                found[scenario] = [check for check in checks if check["status"] != "SUCCESS"]
        return found

    assert len(required) == count
    # Some checks allow half a second, which a busy machine can miss. One whole run has to be clean.
    for attempt in range(3):
        if not (found := faults(tmp_path / f"run-{attempt}")):
            break
    assert found == {}
