"""What a server says reaches the log, the console and callers without its credentials."""

import sys

from support.model import call
from support.rig import Rig
from support.sidecar import eventually, toolbridge

TALKER = "import json, os, sys; sys.exit(json.dumps([sys.argv[1:], *map(os.getenv, ('DB_PASSWORD', 'API', 'ROOT'))]))"
SECRETS = ("hunter2", "ted-value", "pat-value", "header-value", "inline-value")


def test_a_failed_start_shows_paths_and_no_secrets(start, tmp_path):
    talker = {
        "command": sys.executable,
        "args": ["-c", TALKER, "--pat", "pat-value", "--header", "X-Api: header-value"],
        "env": {"DB_PASSWORD": "hunter2", "API": 'quo"ted-value', "ROOT": "/srv/documents"},
    }
    servers = {"talker": talker, "missing": {"command": "no-such-server --api-key inline-value"}}
    bridge = start(servers, keys={"admin": {"key": "client-key", "admin": True}})
    doctor = toolbridge("doctor", folder=tmp_path).stdout
    for shown in (bridge.log, bridge.http.get("/console/api/servers").text, doctor):
        assert "/srv/documents" in shown
        assert "no-such-server" in shown
        assert [secret for secret in SECRETS if secret in shown] == []


def test_errors_hold_no_credential_and_a_crash_logs_no_arguments(start, tmp_path):
    entry = Rig(tmp_path, env={"API_TOKEN": "rig-credential"}).entry
    # The shell copies all that the server is sent to its stderr. That may be a socket, which `tee` cannot open.
    copy = 'while read -r line; do echo "$line" >&2; echo "$line"; done'
    echoing = ["-c", f'exec "$@" < <({copy})', "bash", entry["command"], *entry["args"]]
    bridge = start({"rig": entry | {"command": "bash", "args": echoing}})
    refusal = "rig-credential was refused"
    results = bridge.run(
        call("rig__reply", {"error": {"code": 1, "message": refusal}}),
        call("rig__reply", {"result": {"isError": True, "content": [{"type": "text", "text": refusal}]}}),
    )
    assert ["*** was refused" in result for result in results] == [True, True]
    bridge.run(call("rig__put", {"key": "diagnosis", "value": "private"}), call("rig__crash"))
    eventually(lambda: "rig is down" in bridge.log)
    assert "diagnosis" not in bridge.log
